"""The bundled Redis's limits, and changes of its values under running callers."""

import json

import pytest
import trustme

from tests.e2e.bundled_redis import IDLE, BundledRedis
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(900)

# As OpenShift assigns them: a user that the image does not know, in the group 0.
ARBITRARY_IDS = {"runAsUser": 1000680000, "runAsGroup": 0, "fsGroup": 1000680000}


@pytest.fixture(scope="module")
def site(empty_site):
    deploy(empty_site)
    empty_site.reports.add_pod("tenant", IDLE)
    return empty_site


def deploy(site, **values):
    redis = values | {"podSecurityContext": ARBITRARY_IDS}
    site.deploy(site.shop, site.reports, redis=redis, podSecurityContext=ARBITRARY_IDS)
    BundledRedis(site).wait_until_whole(values.get("replicas", 1))


def wait_for_url(namespace, scheme):
    def current():
        template = "--output=go-template={{.data.BULKHEADS_REDIS_URL | base64decode}}"
        return namespace.kubectl("get", "secret/bulkheads-redis", template).partition("://")[0]

    wait_until(lambda: current() == scheme, 60, f"a {scheme} URL", interval=0.5)


def test_a_namespace_that_floods_redis_or_runs_an_endless_script_costs_others_no_call(site, steady_caller):
    witness = steady_caller(site.shop)
    with witness.watch("A flood and an endless script") as seen:
        assert "OOM" in site.reports.ask("tenant", "abuse", "flood")["error"]
        steady_caller(site.shop)  # A pod that starts while Redis is full is served too.
        site.reports.ask("tenant", "abuse", "clean up")
        outcome = site.reports.ask("tenant", "abuse", "endless script")
    print(f"The script ran for {outcome['seconds']:.1f} s")
    assert "killed" in outcome["error"]
    assert outcome["seconds"] <= 10
    assert not seen.refusals
    assert BundledRedis(site).restarts() == 0


def test_an_endless_script_that_has_written_is_ended_within_10_s(site, steady_caller):
    with steady_caller(site.shop, when_unavailable="wait").watch("A script that has written") as seen:
        outcome = site.reports.ask("tenant", "abuse", "endless script that writes")
    print(f"The script ran for {outcome['seconds']:.1f} s")
    assert outcome["seconds"] <= 10
    assert not seen.refusals


def test_one_pod_becomes_three_and_one_again_under_callers_that_keep_their_urls(site, steady_caller):
    early = steady_caller(site.shop)
    with early.watch("From one to three") as seen:
        deploy(site, replicas=3)
    assert not seen.refusals
    assert seen.pause <= 5

    wait_for_url(site.shop, "redis+sentinel")
    late = steady_caller(site.shop, when_unavailable="wait")
    with early.watch("From three to one, with the URL of one"), late.watch("And of three") as seen:
        deploy(site)
    assert not seen.refusals


def test_with_tls_clients_and_the_operator_verify_redis_through_a_hand_over(site, steady_caller):
    authority = trustme.CA()
    names = (f"bulkheads-redis{suffix}.{site.system.name}.svc" for suffix in ("", "-0", "-1", "-2"))
    leaf = authority.issue_cert(*names)
    pems = {"tls.crt": leaf.cert_chain_pems[0], "tls.key": leaf.private_key_pem, "ca.crt": authority.cert_pem}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "certificate"}}
    secret["stringData"] = {name: pem.bytes().decode() for name, pem in pems.items()}
    site.system.kubectl("create", "--filename=-", stdin=json.dumps(secret))

    deploy(site, replicas=3, tls={"existingSecret": "certificate"})
    wait_for_url(site.shop, "rediss+sentinel")
    redis = BundledRedis(site)
    assert redis.cli(redis.primary(), "config", "get", "port").split() == ["port", "0"]
    with steady_caller(site.shop).watch("Deleting the primary, with TLS") as seen:
        site.system.kubectl("delete", "pod", redis.primary())
        redis.wait_until_whole()
    assert not seen.refusals
    assert seen.pause <= 5


def test_a_rollout_of_three_pods_finishes_although_it_turns_tls_off(site, steady_caller):
    deploy(site, replicas=3)
    wait_for_url(site.shop, "redis+sentinel")
    with steady_caller(site.shop).watch("Without TLS again") as seen:
        pass
    assert not seen.refusals
