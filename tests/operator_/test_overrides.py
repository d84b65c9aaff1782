"""A BulkheadOverride replaces a Bulkhead's limits for a while, and ends by itself."""

import json
import time
from dataclasses import replace

import pytest

from bulkheads import BulkheadRejectedError, Limits
from bulkheads.pool.admin import Change, Verdict
from bulkheads_operator.decisions.formats import rfc3339
from bulkheads_operator.sandbox import OVERRIDE_CRD, ApiServer
from tests.faults.scene import SLACK
from tests.operator_.deployment import Site
from tests.operator_.overrides import Overrides, columns, override_manifest
from tests.support.matrices import first_only
from tests.support.waiting import wait_until


@pytest.fixture
def overrides(site):
    """They go with the test, so no later operator meets them."""
    yield Overrides(site)
    site.request("DELETE", "bulkheadoverride")


def allow_on_overrides(site, verbs):
    """Give the account of `account_without_pods` these rights."""
    rule = (f"--verb={verbs}", "--resource=bulkheadoverrides,bulkheadoverrides/status")
    site.kubectl("create", "role", "overrides", *rule)
    account = f"--serviceaccount={site.namespace}:operator"
    site.kubectl("create", "rolebinding", "overrides", "--role=overrides", account)


def test_a_cut_shows_everywhere_leaves_the_bulkhead_alone_and_ends_when_deleted(site, overrides):
    replicas = [site.start_operator(), site.start_operator()]
    site.apply(maxParallelization=10, maxQueueing=5)
    before = site.resource()
    overrides.create(maxParallelization=2, duration="30m", reason="the provider\nis degraded\x1b[2J")
    site.kubectl("wait", "--for=condition=InForce", "bho/incident")

    held = [site.payments.acquire(timeout=0) for _ in range(2)]
    waiter = site.enqueue()
    until = rfc3339(overrides.created_at() + 1800)
    shown = {"LIMIT": "10", "CURRENT-LIMIT": "2", "OVERRIDE": "incident", "UNTIL": until, "READY": "True"}
    assert shown.items() <= columns(site.kubectl("get", "bh")).items()
    shown = {"BULKHEAD": "payments", "LIMIT": "2", "IN-FORCE": "True", "STATE": "Active", "UNTIL": until}
    assert shown.items() <= columns(site.kubectl("get", "bho")).items()
    for replica in replicas:
        wait_until(lambda: replica.metric("bulkhead_overridden") == 1, interval=0.1)  # noqa: B023
        assert replica.metric("bulkhead_max_parallelization") == 2

    site.kubectl("delete", "bho/incident")
    held.append(waiter.result(15))
    site.wait_status(currentLimit=10, override=None)
    after = site.resource()
    assert (after["spec"], after["metadata"]["generation"]) == (before["spec"], 1)
    assert "annotations" not in after["metadata"]
    events = site.wait_events("Created", "OverrideStarted", "Started", "OverrideEnded")
    assert events["OverrideStarted"]["message"] == (
        f"The override incident sets maxParallelization: 2 until {until} (the provider is degraded?[2J)"
    )
    assert events["Started"]["involvedObject"]["kind"] == "BulkheadOverride"
    assert "maxParallelization: 10" in events["OverrideEnded"]["message"]


@pytest.mark.long
def test_it_ends_to_the_second_though_another_operator_began_it(site, overrides, operator):
    site.apply(maxParallelization=1, maxQueueing=1)
    overrides.create(maxParallelization=0)
    overrides.wait_state("Active")
    waiter = site.enqueue()
    site.wait_events("Created", "OverrideStarted", "Started")
    operator.process.kill()
    site.start_operator().wait_checks(1)

    duration = int(time.time() - overrides.created_at()) + 4
    overrides.patch(duration=f"{duration}s")
    waiter.result(15)
    assert 0 <= time.time() - (overrides.created_at() + duration) < 1
    overrides.wait_state("Ended")
    site.wait_events(
        "Created", "OverrideStarted", "Started", "OverrideUpdated", "Updated", "OverrideEnded", "Ended"
    )

    overrides.patch(duration="1h")
    overrides.wait_state("Active")
    assert site.pool().status.max_parallelization == 0


@pytest.mark.parametrize("seconds_left", first_only({"older": 10, "incident": 6}, {"incident": 6}))
@pytest.mark.long
def test_it_ends_on_time_with_no_operator_but_not_before_an_older_one(
    site, overrides, operator, seconds_left
):
    site.apply(maxParallelization=1, maxQueueing=1)
    for name in seconds_left:
        overrides.create(name, maxParallelization=0)
        overrides.wait_state("Active", name)
    waiter, ends = site.enqueue(), []
    for name, seconds in reversed(seconds_left.items()):
        created = overrides.created_at(name)
        duration = int(time.time() - created) + seconds
        overrides.patch(name, duration=f"{duration}s")
        ends.append(created + duration)
    overrides.wait_state("Active")
    operator.wait_checks(2)
    operator.process.kill()

    with waiter.result(20):
        assert 0 <= time.time() - max(ends) < 1 + SLACK
    assert site.payments.status().max_parallelization == 1
    site.start_operator()
    overrides.wait_state("Ended")
    assert "PoolRepaired" not in [event["reason"] for event in site.events()]


@pytest.mark.long
def test_an_extension_that_the_watch_missed_is_found_before_the_old_end(site, overrides):
    kubeconfig = site.account_without_pods()
    allow_on_overrides(site, "get,list,patch")
    site.apply(maxParallelization=1, maxQueueing=1, wait=False)
    # It would end before the operator's second list.
    overrides.create(maxParallelization=0, duration="10s")
    site.start_operator(kubeconfig=kubeconfig)
    overrides.wait_state("Active")
    waiter = site.enqueue()
    overrides.patch(duration="1h")
    wait_until(lambda: time.time() > overrides.created_at() + 10.5, interval=0.1)
    assert not waiter.done()
    overrides.wait_state("Active")


def test_one_that_ran_out_while_no_operator_ran_never_applies(site, overrides):
    site.apply(maxParallelization=3, wait=False)
    overrides.create(maxParallelization=0, duration="1s")
    wait_until(lambda: time.time() > overrides.created_at() + 1)
    site.start_operator()
    overrides.wait_state("Ended")
    site.wait_status(currentLimit=3)
    site.wait_events("Created", "Ended")


def test_the_newest_alone_applies_even_within_a_second_and_the_older_then_returns(site, overrides, operator):
    site.apply(maxParallelization=10, maxQueueing=5)
    older, newer = override_manifest("z", maxParallelization=2), override_manifest("a", maxQueueing=1)
    middle = override_manifest("m", mode="Observe")
    items = {"apiVersion": "v1", "kind": "List", "items": [older, middle, newer]}
    site.kubectl("create", "--filename=-", stdin=json.dumps(items))
    overrides.wait_state("Active", "a")
    assert "override a" in overrides.wait_state("Superseded", "m")["message"]
    overrides.patch("z", maxParallelization=3)
    overrides.wait_state("Superseded", "z")
    assert site.pool().status.limits == Limits(10, 1)

    site.kubectl("delete", "bho/a")
    overrides.wait_state("Active", "m")
    assert site.pool().status.limits == Limits(10, 5, mode="Observe")
    site.kubectl("delete", "bho/m")
    overrides.wait_state("Active", "z")
    assert site.pool().status.limits == Limits(3, 5)
    assert site.resource()["status"]["override"].keys() == {"name", "uid", "until", "maxParallelization"}


def test_it_holds_from_its_bulkheads_first_moment_through_edits_and_a_lost_pool(site, overrides, operator):
    overrides.create(bulkhead="paymnets", maxParallelization=1)
    assert "no Bulkhead paymnets" in overrides.wait_state("BulkheadNotFound")["message"]
    assert site.wait_events("BulkheadNotFound")["BulkheadNotFound"]["type"] == "Warning"
    overrides.patch(bulkhead="payments")
    site.apply(maxParallelization=10, wait=False)
    assert wait_until(site.pool, 30, interval=0.001).status.limits == Limits(1)
    permit = site.payments.acquire()

    site.patch(maxParallelization=20, maxQueueing=1)
    site.wait_status(maxParallelization=20, currentLimit=1)
    assert site.pool().status.limits == Limits(1, 1)

    # What the fast path of a replica that has not heard of the override would write.
    unaware = replace(site.pool().origin, generation=3, override="")
    assert site.admin.write(Change(site.payments.name, Limits(30), unaware)) is Verdict.CONFLICT

    site.redis.call("FLUSHALL")
    assert wait_until(site.pool, 30, interval=0.001).status.limits == Limits(1, 1)
    site.payments.wait_ready(30)
    with pytest.raises(BulkheadRejectedError):
        site.payments.acquire(timeout=0)
    assert not permit.lost
    assert "PoolRepaired" not in {event["reason"] for event in site.events()}


@pytest.mark.long
def test_a_role_from_before_overrides_still_serves_bulkheads_and_gains_them_with_the_right(site, overrides):
    operator = site.start_operator(kubeconfig=site.account_without_pods())
    site.apply(maxParallelization=5)
    site.patch(maxParallelization=6)
    assert operator.process.log().count("cannot read BulkheadOverrides") == 1

    allow_on_overrides(site, "get,list,watch,patch")
    overrides.create(maxParallelization=1)
    overrides.wait_state("Active")


@pytest.mark.long
def test_a_crd_that_comes_late_is_watched_and_an_override_ends_while_the_api_server_hangs(
    redis_server, tmp_path
):
    with ApiServer(tmp_path / "api") as api, Site(api, "default", redis_server, tmp_path) as site:
        overrides = Overrides(site)
        api.kubectl("delete", "--filename", OVERRIDE_CRD)
        operator = site.start_operator()
        site.apply(maxParallelization=1, maxQueueing=1)
        api.kubectl("create", "--filename", OVERRIDE_CRD)
        wait_until(lambda: "can now read BulkheadOverrides" in operator.process.log(), 30, interval=0.1)

        # The next list is 10 s away, so only a watch can be in time.
        overrides.create(maxParallelization=0, duration="7s")
        overrides.wait_state("Active")
        waiter, until = site.enqueue(), overrides.created_at() + 7
        api.process.freeze()
        assert time.time() < until
        waiter.result(15)
        assert 0 <= time.time() - until < 1


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({}, "must set maxParallelization, maxQueueing or mode"),
        ({"maxParallelization": -1}, "spec.maxParallelization"),
        ({"maxQueueing": 1_000_001}, "spec.maxQueueing"),
        ({"mode": "Off"}, "spec.mode: Unsupported value"),
        ({"mode": "Observe", "lease": "1m"}, 'unknown field "spec.lease"'),
        ({"mode": "Observe", "duration": None}, "spec.duration: Required"),
        *[
            ({"mode": "Observe", "duration": text}, "duration must be a duration from 1s to 720h")
            for text in ("0", "999ms", "720h1s", "1d", "30")
        ],
        ({"mode": "Observe", "bulkhead": "shop/payments"}, "in the override's own namespace"),
        ({"mode": "Observe", "bulkhead": "a" * 254}, "spec.bulkhead: Too long"),
        ({"mode": "Observe", "reason": "a" * 1025}, "spec.reason: Too long"),
    ],
)
def test_a_bad_override_is_refused_by_name(api_server, spec, complaint):
    command = ("create", "--dry-run=server", "--filename=-")
    result = api_server.kubectl(*command, stdin=json.dumps(override_manifest(**spec)), check=False)
    assert result.returncode != 0
    assert complaint in result.stderr
