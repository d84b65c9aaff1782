"""A pod that this cluster had, and has deleted, is proof once its process is silent.

Every lease here is an hour, so only the operator can have freed a slot.
"""

import time
import uuid
from types import SimpleNamespace

import pytest

from bulkheads_operator.bounded_set import BoundedSet
from bulkheads_operator.decisions.history import version_after_refusal
from bulkheads_operator.sandbox.ports import HOST
from tests.operator_.pods import create_pod, delete_pod, hold_in_pod, kubelet_mounts
from tests.support.proxy import FaultProxy
from tests.support.waiting import wait_until

PROMISED_SECONDS = 5
NO_WATCH = "may not watch pods"


def holders(site):
    return {claim.identity.pod for claim in site.admin.claims(site.payments.name)}


def wait_for_holders(site, *pods, timeout=15):
    wait_until(lambda: holders(site) == set(pods), timeout, lambda: holders(site), interval=0.05)


def wait_until_silent(site, count):
    wait_until(lambda: sum(process.silent for process in site.pool().processes) >= count, interval=0.05)


def test_a_deleted_pods_slots_are_back_within_5_s_and_nobody_elses(site):
    replicas = [site.start_operator(), site.start_operator()]
    site.apply(maxParallelization=7, lease="1h")
    uids = {name: create_pod(site, name) for name in ("web", "db-0", "renamed", "frozen", "alive")}
    hold_in_pod(site, "frozen", uids["frozen"]).freeze()
    hold_in_pod(site, "alive", uids["alive"])
    hold_in_pod(site, "abroad", uuid.uuid4()).freeze()
    # Another cluster has a pod of the same namespace and name.
    hold_in_pod(site, "web", uuid.uuid4()).freeze()
    for hostname, pod in {"db-0": "db-0", "some-node": "renamed", "web": "web"}.items():
        hold_in_pod(site, hostname, uids[pod]).freeze()
        delete_pod(site, pod)
    deleted = time.monotonic()
    create_pod(site, "db-0")
    delete_pod(site, "alive")

    wait_until(lambda: site.pool().status.in_use == 4, interval=0.05)
    assert time.monotonic() - deleted < PROMISED_SECONDS
    for replica in replicas:
        replica.wait_checks(2)
    claims = site.admin.claims(site.payments.name)
    assert sorted(claim.identity.pod for claim in claims) == ["abroad", "alive", "frozen", "web"]
    assert uids["web"] not in {claim.identity.pod_uid for claim in claims}
    assert site.pool().reclaimed["container_ended"] == 3
    assert sum(replica.process.log().count("was deleted") for replica in replicas) == 3


@pytest.mark.long
def test_a_deleted_pod_is_found_behind_more_silent_processes_than_a_check_lists(site, operator):
    site.apply(maxParallelization=300, lease="1h")
    frozen, deleted = (
        site.start_holder(name, kubelet_mounts(site, create_pod(site, name))).acquire_apart(110)
        for name in ("frozen", "deleted")
    )
    frozen.freeze()
    wait_until_silent(site, 100)
    deleted.freeze()
    delete_pod(site, "deleted")
    wait_for_holders(site, "frozen", timeout=PROMISED_SECONDS)


@pytest.mark.parametrize("watches_all", [False, True])
@pytest.mark.long
def test_a_pod_of_another_namespace_is_proof_if_that_one_is_watched(site, watches_all):
    watched, other = f"{site.namespace}-watched", f"{site.namespace}-other"
    scope = "" if watches_all else f"{site.namespace},{watched}"
    operator = site.start_operator(env={"BULKHEADS_WATCH_NAMESPACES": scope})
    site.apply(maxParallelization=2, lease="1h")
    for name, namespace in {"other": other, "watched": watched}.items():
        site.kubectl("create", "namespace", namespace)
        hold_in_pod(site, name, create_pod(site, name, namespace), namespace).freeze()
        delete_pod(site, name, namespace)

    wait_until(lambda: "watched" not in holders(site), interval=0.05)
    operator.wait_checks(1)
    assert holders(site) == (set() if watches_all else {"other"})


@pytest.mark.long
def test_a_pod_that_was_deleted_while_no_operator_ran_is_proof(site, operator):
    site.apply(maxParallelization=1, lease="1h")
    operator.process.stop()
    hold_in_pod(site, "web", create_pod(site, "web")).freeze()
    delete_pod(site, "web")
    site.start_operator().wait_ready()
    wait_for_holders(site, timeout=PROMISED_SECONDS)


@pytest.mark.long
def test_a_pod_that_came_and_went_while_the_watch_was_broken_is_proof(site):
    with FaultProxy(SimpleNamespace(host=HOST, port=site.api_server.port)) as proxy:
        kubeconfig = site.directory / "through-proxy"
        direct = site.api_server.kubeconfig.read_text()
        kubeconfig.write_text(direct.replace(site.api_server.url, f"https://{proxy.host}:{proxy.port}"))
        operator = site.start_operator(kubeconfig=kubeconfig)
        site.apply(maxParallelization=1, lease="1h")

        proxy.refuse()
        proxy.cut()
        hold_in_pod(site, "web", create_pod(site, "web")).freeze()
        delete_pod(site, "web")
        proxy.heal()
        wait_for_holders(site, timeout=PROMISED_SECONDS)
        assert "Cannot watch pods" in operator.process.log()


@pytest.mark.long
def test_without_the_right_to_watch_pods_it_says_so_once_and_trusts_only_what_it_looked_up(site):
    kubeconfig = site.account_without_pods()
    site.allow_on_pods("get")
    operator = site.start_operator(kubeconfig=kubeconfig)
    site.apply(maxParallelization=3, lease="1h")
    unseen = hold_in_pod(site, "unseen", create_pod(site, "unseen"))
    delete_pod(site, "unseen")
    unseen.freeze()
    for name in ("seen", "replaced"):
        hold_in_pod(site, name, create_pod(site, name)).freeze()
    wait_until_silent(site, 3)
    operator.wait_checks(2)

    for name in ("seen", "replaced"):
        delete_pod(site, name)
    create_pod(site, "replaced")
    wait_for_holders(site, "unseen")
    assert operator.process.log().count(NO_WATCH) == 1
    assert operator.metric("bulkheads_operator_errors_total", source="kubernetes") == 0

    site.allow_on_pods("watch")
    wait_for_holders(site)


def test_a_refused_watch_starts_again_from_the_oldest_version_with_a_growing_margin():
    refusal = "the API server answered 410: too old resource version: 1 (500)"
    assert [version_after_refusal(refusal, earlier) for earlier in range(4)] == ["500", "501", "503", "507"]
    assert version_after_refusal("The resourceVersion for the provided watch is too old.", 0) == ""


def test_only_the_latest_uids_are_kept():
    uids = BoundedSet(2)
    for uid in "abbc":
        uids.add(uid)
    assert [uid for uid in "abc" if uid in uids] == ["b", "c"]
