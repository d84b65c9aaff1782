"""Replicas, restarts and other installations."""

import json

import pytest

from bulkheads import BulkheadNotFoundError, BulkheadRejectedError, Limits
from bulkheads.pool.admin import ABSENT, Change
from bulkheads.pool.state import Origin
from tests.support import rest
from tests.support.waiting import wait_until

WRITES = "bulkheads_operator_status_writes_total"


def test_two_replicas_write_each_change_once_and_nothing_when_idle(site):
    replicas = [site.start_operator(), site.start_operator()]
    for replica in replicas:
        replica.wait_ready()
    site.apply(maxParallelization=1)
    for size in (2, 3, 4):
        site.patch(maxParallelization=size)
    version = site.resource()["metadata"]["resourceVersion"]

    replicas[0].wait_checks(4)
    assert site.resource()["metadata"]["resourceVersion"] == version
    assert sum(replica.metric(WRITES) for replica in replicas) == 4
    site.wait_events("Created", "Resized", "Resized", "Resized")

    replicas[0].process.kill()
    site.patch(maxParallelization=5)
    assert site.payments.status().max_parallelization == 5


@pytest.mark.long
def test_a_replica_that_cannot_reach_redis_does_not_fight_one_that_can(site, proxy):
    cut_off = site.start_operator(url=proxy.url).wait_ready()
    site.start_operator().wait_ready()
    site.apply(maxParallelization=1)

    proxy.refuse()
    proxy.cut()
    site.wait_events("Created", "RedisUnavailable", "Recovered")
    version = site.resource()["metadata"]["resourceVersion"]
    cut_off.wait_checks(4)
    assert site.resource()["metadata"]["resourceVersion"] == version
    site.wait_enforced()


def test_a_holder_stays_counted_through_a_restart_and_a_lagging_replica(site, operator):
    site.apply(maxParallelization=1)
    permit = site.payments.acquire()
    operator.process.restart()
    lagging = site.start_operator()
    lagging.wait_checks(2)

    lagging.process.freeze()
    site.patch(maxParallelization=9)
    site.patch(maxParallelization=8)
    site.kubectl("delete", "bh/payments")
    site.apply(maxParallelization=1)
    revision = site.pool().revision
    lagging.process.thaw()
    lagging.wait_checks(3)

    assert (site.pool().revision, site.pool().origin.uid) == (revision, site.resource()["metadata"]["uid"])
    with pytest.raises(BulkheadRejectedError):
        site.payments.acquire()
    assert not permit.lost


def test_a_deletion_leaves_a_tombstone_even_if_redis_had_lost_the_pool(site, proxy):
    operator = site.start_operator(url=proxy.url)
    site.apply(maxParallelization=1)
    site.payments.acquire().release()
    proxy.refuse()
    proxy.cut()
    site.redis.call("FLUSHALL")
    site.kubectl("delete", "bh/payments")
    wait_until(lambda: operator.metric("bulkhead_ready") is None, interval=0.1)

    proxy.heal()
    assert wait_until(site.pool).deleted
    with pytest.raises(BulkheadNotFoundError):
        site.payments.acquire()


def test_the_sweep_takes_only_this_installations_strays_in_its_namespaces(site):
    cluster = rest.request(site.api_server, "GET", "/api/v1/namespaces/kube-system")["metadata"]["uid"]
    stray = f"{site.namespace}/stray"
    owners = {
        stray: f"ours@{cluster}",
        "unwatched/stray": f"ours@{cluster}",
        f"{site.namespace}/other-installation": f"theirs@{cluster}",
        f"{site.namespace}/other-cluster": "ours@another-cluster",
        f"{site.namespace}/by-hand": "",
    }
    for name, owner in owners.items():
        site.admin.write(Change(name, Limits(1), Origin(owner, "uid", 1), ABSENT, "new"))

    operator = site.start_operator("--installation=ours")
    wait_until(lambda: site.admin.inspect(stray).deleted, 45)
    operator.wait_checks(2)
    assert [name for name in owners if site.admin.inspect(name).deleted] == [stray]


def test_another_owners_pool_is_named_and_left_alone_until_it_is_taken_over(site, operator):
    former = "default@the-old-cluster"
    site.admin.write(Change(site.payments.name, Limits(7), Origin(former, "uid", 3), ABSENT, "new"))
    site.admin.write(Change(f"{site.namespace}/by-hand", Limits(7), revision=ABSENT, intent="new"))
    permit = site.payments.acquire()

    site.apply("by-hand", maxParallelization=2)
    assert site.pool("by-hand").status.limits == Limits(2)

    site.apply(maxParallelization=2, wait=False)
    assert former in site.wait_condition("Ready", "ForeignPool")["message"]
    site.kubectl("delete", "bh/payments")
    site.apply(maxParallelization=1, wait=False)
    site.wait_condition("Ready", "ForeignPool")
    assert site.payments.status().limits == Limits(7)
    assert site.resource()["status"]["observedGeneration"] == -1

    operator.process.kill()
    site.start_operator(env={"BULKHEADS_TAKE_OVER_FROM": former})
    site.wait_enforced()
    assert (site.payments.status().limits, site.payments.status().in_use) == (Limits(1), 1)
    assert not permit.lost


def test_a_status_that_someone_else_changed_is_set_right_and_their_condition_kept(site, operator):
    site.apply(maxParallelization=1)
    theirs = site.wait_condition("Ready", "Enforced") | {"type": "Audited"}
    patch = json.dumps({"status": {"inUse": 42, "conditions": [theirs]}})
    site.kubectl("patch", "bh/payments", "--subresource=status", "--type=merge", "--patch", patch)
    site.wait_enforced()
    assert theirs in site.wait_status(inUse=0)["conditions"]


def test_a_watched_namespace_that_is_gone_stops_neither_the_others_nor_a_deletion(site):
    namespaces = {"BULKHEADS_WATCH_NAMESPACES": f"gone, {site.namespace}"}
    operator = site.start_operator(kubeconfig=site.account_without_pods(), env=namespaces)
    site.apply(maxParallelization=1)
    site.patch(maxParallelization=2)
    wait_until(lambda: '"gone"' in operator.process.log())

    # As when a namespace is deleted: the watch outlives the Role, and reports the deletion.
    site.kubectl("delete", "rolebinding", site.namespace)
    site.kubectl("delete", "bh/payments")
    wait_until(lambda: site.pool().deleted)
