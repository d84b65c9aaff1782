"""A Redis that is out of memory. From version 8 on, it then refuses subscriptions too."""

import pytest

from tests.faults.scene import finish_in_order
from tests.support.waiting import wait_until


@pytest.fixture
def full(scene, redis_server):
    scene.create(1, 5)
    redis_server.call("CONFIG", "SET", "maxmemory", 1)
    return scene


def test_a_process_that_connects_meanwhile_is_served(full):
    holder = full.hold(full.connect())
    finish_in_order(holder, full.queue(full.connect()))


def test_after_a_restart_into_it_holders_are_counted_and_every_waiter_runs(scene, redis_server):
    """In any order: a waiter with no subscription cannot be called, so the first to ask is served."""
    scene.create(1, 5, lease=30)
    holder, *waiters = scene.hold(scene.connect()), *(scene.queue(scene.connect()) for _ in range(3))
    redis_server.kill()
    with (redis_server.directory / "redis.conf").open("a") as config:
        config.write("maxmemory 1\n")
    redis_server.start()
    scene.restore()
    scene.wait_use(1, 3)
    for waiter in waiters:
        waiter.let_end()
    holder.finish()
    for waiter in waiters:
        waiter.finish()
    assert scene.witness.peak == 1


def test_a_process_subscribes_once_there_is_room_again(full, redis_server):
    full.hold(full.connect())
    assert redis_server.call("PUBSUB", "SHARDCHANNELS") == []
    redis_server.call("CONFIG", "SET", "maxmemory", 0)
    wait_until(lambda: redis_server.call("PUBSUB", "SHARDCHANNELS"))
