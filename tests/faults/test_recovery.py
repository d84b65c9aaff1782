"""A Redis that forgets: holders are counted again before anybody new, and waiters keep their order."""

import json
import time

import pytest

from bulkheads import BulkheadRejectedError
from bulkheads.pool.scripts import keys_of
from bulkheads_operator.sandbox import operator_process
from tests.faults.crowd import RESUMES_WITHIN, Crowd
from tests.faults.scene import LEASE, SLACK, finish_in_order, stays
from tests.support.programs import REDIS_7, VALKEY
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

FAULTS = {
    "restart empty": lambda server, state, index: server.restart(),
    "flush": lambda server, state, index: server.call("FLUSHALL"),
    "flush scripts": lambda server, state, index: server.call("SCRIPT", "FLUSH"),
    "delete the state": lambda server, state, index: server.call("DEL", state),
    "delete the index": lambda server, state, index: server.call("DEL", index),
    "out of memory": lambda server, state, index: server.call("CONFIG", "SET", "maxmemory", 1),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_holders_and_waiters_survive(scene, redis_server, fault):
    crowd = Crowd(scene).gather()
    FAULTS[fault](redis_server, *keys_of(scene.name))
    crowd.check()


@pytest.mark.parametrize("build", [REDIS_7, VALKEY], ids=str)
def test_they_survive_a_restart_into_a_full_memory_on_other_servers(stage, scene_at, tmp_path, build):
    server = stage(RedisServer(tmp_path / "redis", build=build))
    crowd = Crowd(scene_at(server.url)).gather()
    server.restart()
    server.call("CONFIG", "SET", "maxmemory", 1)
    crowd.check()


def test_they_survive_a_restart_from_a_snapshot_of_other_holders_and_waiters(scene, redis_server):
    crowd = Crowd(scene)
    first, second, third = crowd.bulkheads
    past = [scene.hold(third, weight=3), scene.queue(first, weight=3), scene.queue(second, key="old")]
    redis_server.snapshot()
    finish_in_order(*past)
    crowd.gather()
    redis_server.restart(from_snapshot=True)
    crowd.check()


def test_a_snapshot_with_free_slots_admits_nobody_before_a_slow_holder_reports(scene, redis_server, proxy):
    scene.create(1, 1)
    redis_server.snapshot()
    holder = scene.hold(scene.connect(proxy.url))
    proxy.refuse()
    redis_server.restart(from_snapshot=True)
    bulkhead = scene.connect()
    arrival = scene.queue(bulkhead)
    held = scene.call(bulkhead)
    proxy.heal()
    wait_until(lambda: not scene.status.recovering)
    assert isinstance(held.wait_error(), BulkheadRejectedError)
    assert scene.use == (1, 1)
    finish_in_order(holder, arrival)


def test_a_permit_that_a_snapshot_brings_back_from_the_past_ends_within_a_lease(scene, redis_server):
    scene.create(1, 1)
    past = scene.hold(scene.connect())
    redis_server.snapshot()
    past.finish()
    scene.wait_use(0)
    redis_server.restart(from_snapshot=True)
    arrival = scene.hold(scene.connect())
    assert arrival.began - arrival.asked < LEASE + SLACK


def test_a_lost_index_is_repaired_though_nobody_waits(scene, redis_server):
    scene.create(1, 1, lease=30)
    bulkhead = scene.connect()
    holder = scene.hold(bulkhead)
    redis_server.call("DEL", keys_of(scene.name)[1])
    waiter = scene.call(scene.connect())
    stays(lambda: waiter.waiting, 4)
    finish_in_order(holder, waiter)


def test_a_lost_pool_is_unavailable_and_never_unlimited_until_it_is_restored(scene, redis_server):
    scene.create(1, 2)
    bulkhead = scene.connect()
    holder, waiter = scene.hold(bulkhead), scene.queue(bulkhead)
    redis_server.call("FLUSHALL")
    end = time.monotonic() + LEASE + 1
    while time.monotonic() < end:
        assert "operator" in scene.call(bulkhead).wait_error().cause
        time.sleep(0.5)
    assert waiter.waiting
    scene.restore()
    scene.wait_use(1, 1)
    finish_in_order(holder, waiter)


def test_more_holders_and_waiters_than_one_batch_are_all_counted_again(scene, redis_server):
    scene.create(600, 600, lease=30)
    bulkhead = scene.connect()
    permits = [bulkhead.acquire() for _ in range(600)]
    waiters = [scene.call(bulkhead, "task") for _ in range(300)]
    scene.wait_use(600, 300)
    for waiter in waiters:
        waiter.wait_placed().let_end()
    redis_server.restart()
    scene.restore()
    wait_until(lambda: not scene.status.recovering)
    assert scene.use == (600, 300)
    permits.pop().release()
    waiters[-1].finish()
    assert sorted(waiters, key=lambda waiter: waiter.began) == waiters
    assert scene.witness.peak == 1
    for permit in permits:
        permit.release()
    scene.wait_use(0)


def test_the_operator_restores_a_lost_pool_and_bulkheads_work_while_it_is_down(
    scene, redis_server, api_server, namespace, stage, tmp_path
):
    def apply(size):
        resource = {
            "apiVersion": "bulkheads.dev/v1",
            "kind": "Bulkhead",
            "metadata": {"name": "pool", "namespace": namespace},
            "spec": {"maxParallelization": size, "maxQueueing": 5},
        }
        api_server.kubectl("apply", "--filename=-", stdin=json.dumps(resource))

    operator = stage(operator_process(tmp_path / "operator", api_server.kubeconfig, redis_server.url))
    apply(2)
    scene.pools.namespace = namespace
    first, second = (scene.connect(name=f"{namespace}/pool") for _ in range(2))
    first.wait_ready(60)
    holders = [scene.hold(first), scene.hold(second)]
    waiters = [scene.queue(each) for each in (first, second, first, second, first)]

    for lose in (redis_server.restart, lambda: redis_server.call("FLUSHALL")):
        lose()
        back = time.monotonic()
        holders.pop(0).finish()
        holders.append(waiters.pop(0).wait_running())
        assert holders[-1].began - back < RESUMES_WITHIN + SLACK
        assert scene.use == (2, len(waiters))

    operator.kill()
    apply(3)
    holders.pop(0).finish()
    waiters[0].wait_running()
    assert (scene.use, scene.witness.peak) == ((2, 2), 2)
    operator.start()
    waiters[1].wait_running(60)
    assert waiters[2].waiting
