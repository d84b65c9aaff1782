"""The decisions that a real cluster is slow to provoke, and the spec's agreement with the CRD."""

import json
from dataclasses import replace
from typing import get_args

import pytest
import yaml

from bulkheads import KeyOverride, Limits, PerKey, spec
from bulkheads.pool.admin import ABSENT, Change, PoolAdmin
from bulkheads.pool.identity import Identity
from bulkheads.pool.scripts import keys_of
from bulkheads.pool.state import Process
from bulkheads_operator.decisions.events import events_for
from bulkheads_operator.decisions.formats import condition, fit_message
from bulkheads_operator.decisions.holders import MAX_HOLDERS
from bulkheads_operator.decisions.plan import Owner, plan_enforcement
from bulkheads_operator.decisions.resource import Resource
from bulkheads_operator.decisions.status import Finding, assess, desired_status
from bulkheads_operator.sandbox import CRD

SCHEMA = yaml.safe_load(CRD.read_text())["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
FIELDS = SCHEMA["spec"]["properties"]
OWNER = Owner("ours")
NOW = "2027-01-01T00:00:00Z"


def resource(observed=-1, **fields):
    metadata = {
        "namespace": "shop",
        "name": "payments",
        "uid": "uid",
        "generation": 1,
        "resourceVersion": "5",
    }
    status = {"observedGeneration": observed}
    return Resource.from_body(
        {"metadata": metadata, "spec": {"maxParallelization": 1} | fields, "status": status}
    )


def test_the_specs_fields_defaults_and_bounds_are_the_crds():
    assert FIELDS.keys() == spec.limits._FIELDS.keys()
    defaults = {name: field["default"] for name, field in FIELDS.items() if "default" in field}
    assert Limits.from_spec({"maxParallelization": 1} | defaults) == Limits(1)
    assert FIELDS.keys() - defaults.keys() == {"maxParallelization", "maxHold", "perKey", "rates", "adaptive"}

    per_key = FIELDS["perKey"]["properties"]
    override = per_key["overrides"]["items"]["properties"]
    assert per_key.keys() == spec.keys._PER_KEY_FIELDS.keys()
    assert override.keys() == spec.keys._OVERRIDE_FIELDS.keys()
    assert FIELDS["rates"]["items"]["properties"].keys() == spec.rates._FIELDS.keys()
    sizes = [
        fields[name]
        for fields in (FIELDS, per_key, override)
        for name in ("maxParallelization", "maxQueueing")
    ]
    assert {(size["minimum"], size["maximum"]) for size in sizes} == {(0, spec.MAX_SIZE)}
    for name, (least, most) in spec.DURATION_BOUNDS.items():
        (validation,) = FIELDS[name]["x-kubernetes-validations"]
        assert f">= duration('{least}') && duration(self) <= duration('{most}')" in validation["rule"]
        assert FIELDS[name]["maxLength"] == spec.MAX_DURATION_LENGTH
    assert tuple(FIELDS["mode"]["enum"]) == get_args(spec.Mode)
    assert tuple(FIELDS["order"]["enum"]) == get_args(spec.Order)
    assert tuple(FIELDS["whileDraining"]["enum"]) == get_args(spec.WhileDraining)


@pytest.mark.parametrize(
    ("observed", "seen", "intent"), [(-1, False, "new"), (1, False, "restore"), (-1, True, "restore")]
)
def test_only_a_pool_that_never_existed_skips_the_recovery(observed, seen, intent):
    change = plan_enforcement(OWNER, resource(observed), None, pool_was_seen=seen)
    assert (change.intent, change.revision) == (intent, ABSENT)


def test_a_spec_from_a_newer_crd_is_enforced_if_it_can_be_read_and_named_if_not():
    assert resource(futureField=1).limits == Limits(1)
    unreadable = resource(mode="Future")
    assert plan_enforcement(OWNER, unreadable, None, pool_was_seen=False) is None
    status = desired_status(assess(OWNER, unreadable, None, None), NOW)
    assert (status["observedGeneration"], condition(status, "Ready")["reason"]) == (-1, "InvalidSpec")
    assert "Future" in condition(status, "Ready")["message"]


def message_of_edit(earlier, **fields):
    edited = replace(resource(observed=1, **fields), generation=2)
    status = {"observedGeneration": 2, "maxParallelization": 1, "maxQueueing": 0}
    (event,) = events_for(edited, status | {"conditions": [{"type": "Ready", "status": "True"}]}, earlier)
    return fit_message(event.message)


def test_an_edit_is_told_as_a_change_only_from_the_generation_that_was_in_force():
    assert message_of_edit(resource(), maxHold="90s") == "Changed maxHold from none to 1m30s"
    in_full = "Generation 2 is in force, with maxParallelization: 1, maxQueueing: 0, mode: Enforce, lease: 5s"
    for other in (None, replace(resource(), generation=0), replace(resource(), uid="other")):
        assert message_of_edit(other, lease="5s") == in_full


@pytest.mark.parametrize("earlier", [None, resource()], ids=["unknown", "known"])
def test_the_event_of_the_largest_spec_is_bounded_and_its_keys_stay_text(earlier):
    overrides = [{"key": f"\x1b{number}".ljust(512, "\U0001f600")} for number in range(spec.MAX_OVERRIDES)]
    message = message_of_edit(earlier, perKey={"overrides": overrides})
    assert message.isprintable()
    assert "and 997 more" in message
    rates = [{"name": str(number) * 63, "limit": 10**12, "per": "1h"} for number in range(spec.MAX_RATES)]
    message = message_of_edit(earlier, rates=rates, perKey={"rates": rates, "overrides": overrides})
    assert len(message.encode()) <= 1024


@pytest.fixture
def pool_of(redis_server):
    def written(bulkhead):
        with PoolAdmin(redis_server.url) as admin:
            admin.write(Change(bulkhead.name, bulkhead.limits, OWNER.origin_of(bulkhead), ABSENT, "new"))
            return admin.inspect(bulkhead.name)

    return written


@pytest.mark.parametrize("duration", ["5.0005s", "5s1ns", "1m0.1234567s", "0.33333h", "1h"])
def test_a_pool_that_was_just_written_needs_no_repair(pool_of, duration):
    rates = [{"name": "tokens", "limit": 10**12, "per": duration, "burst": 10**12 - 1}]
    bulkhead = resource(
        queueTimeout=duration,
        lease=duration,
        maxHold=duration,
        maxPause=duration,
        rates=rates,
        perKey={"maxParallelization": 0, "overrides": [{"key": "\0/\u00e9\U0001f600", "rates": rates}]},
    )
    assert plan_enforcement(OWNER, bulkhead, pool_of(bulkhead), pool_was_seen=True) is None


def test_overrides_that_were_read_before_hide_no_edit_and_no_altered_spec(pools, shared_redis):
    pools.create("llm", 1, per_key=PerKey(1, overrides=[KeyOverride("a", share=2)]))
    first = pools.inspect("llm").status.limits
    assert pools.inspect("llm").status.limits is first
    edited = PerKey(1, overrides=[KeyOverride("a", share=3)])
    with PoolAdmin(shared_redis.url) as other:
        pool = other.inspect(f"{pools.namespace}/llm")
        other.write(Change(pool.status.name, Limits(1, per_key=edited), revision=pool.revision))
    assert pools.inspect("llm").status.limits.per_key == edited != first.per_key

    state = keys_of(pool.status.name)[0]
    altered = json.loads(shared_redis.call("HGET", state, "spec")) | {"keyMaxParallelization": 9}
    shared_redis.call("HSET", state, "spec", json.dumps(altered))
    assert pools.inspect("llm").status.limits.per_key == replace(edited, max_parallelization=9)


def test_holders_are_summed_by_pod_largest_first_and_fit_the_crd_whatever_they_call_themselves(pool_of):
    uses = [("web", 50), ("web", 50), ("\x1b[2J\ud800" + "x" * 300, 99), ("waiting", 0)]
    uses += [(f"small-{index}", 1) for index in range(30)]
    processes = [Process("session", Identity(pod=pod, namespace="shop"), slots, 0) for pod, slots in uses]
    finding = Finding(resource(), replace(pool_of(resource()), processes=processes))
    holders = desired_status(finding, NOW)["holders"]
    assert len(holders) == MAX_HOLDERS == SCHEMA["status"]["properties"]["holders"]["maxItems"]
    assert holders[0] == {"pod": "web", "namespace": "shop", "inUse": 100}
    assert holders[1]["pod"] == "?[2J?".ljust(253, "x")
