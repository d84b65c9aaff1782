"""Rates and pauses, across processes and while things fail."""

import time

import pytest

from bulkheads import PerKey, Rate, Reason
from bulkheads.pool.scripts import keys_of
from tests.faults.scene import finish_in_order
from tests.support.waiting import wait_until

HOUR = 3600
TOKENS = [Rate("tokens", 100, HOUR, burst=100)]

WAIT_FIRST = """
from bulkheads import Bulkhead

with Bulkhead("pool").permit():
    pass
"""


def wait_recovered(scene):
    wait_until(lambda: not scene.status.recovering)


@pytest.mark.parametrize("loss", ["flush", "restart from a snapshot"])
@pytest.mark.parametrize("whose", ["the pool's", "a key's"])
def test_what_was_spent_before_a_loss_is_not_spent_again(scene, redis_server, loss, whose):
    scene.create(5, 5, **{"rates": TOKENS} if whose == "the pool's" else {"per_key": PerKey(rates=TOKENS)})
    redis_server.snapshot()
    bulkhead = scene.connect()
    holder = scene.hold(bulkhead, key="a", cost={"tokens": 100})

    redis_server.call("FLUSHALL") if loss == "flush" else redis_server.restart(from_snapshot=True)
    scene.restore()
    scene.wait_use(1)
    wait_recovered(scene)
    holder.permit.settle({"tokens": 0})
    holder.finish()

    error = scene.call(bulkhead, key="a", timeout=0).wait_error()
    assert error.reason in (Reason.RATE, Reason.KEY_RATE)
    assert error.retry_after > 0.9 * HOUR


def test_waiters_behind_a_rate_keep_their_order_and_costs_through_a_loss(scene, redis_server):
    scene.create(1, 5, rates=TOKENS)
    one, other = scene.connect(), scene.connect()
    scene.hold(one, cost={"tokens": 100}).finish()
    waiters = [scene.queue(each, cost={"tokens": 30}) for each in (other, one, other)]

    redis_server.restart()
    scene.restore()
    scene.wait_use(0, 3)
    scene.pools.resize("pool", rates=[Rate("tokens", 100, 0.5)])

    finish_in_order(*waiters)
    assert scene.pools.inspect("pool").rates_spent == {"tokens": 90}


def test_a_pause_reaches_other_processes_and_outlives_a_loss(scene, redis_server):
    scene.create(5)
    holder = scene.hold(scene.connect())
    holder.permit.overloaded(50)
    holder.finish()
    assert scene.call(scene.connect()).wait_error().reason is Reason.PAUSED

    redis_server.restart()
    scene.restore()

    assert 0 < wait_until(lambda: scene.status.paused_for) < 50


def test_a_pause_that_was_asked_for_in_an_outage_begins_when_redis_is_back(scene, proxy):
    scene.create(5)
    far = scene.connect(proxy.url, when_unavailable="allow")
    scene.hold(far).finish()
    proxy.refuse()
    proxy.cut()
    scene.hold(far).permit.overloaded(50)

    proxy.heal()

    assert 0 < wait_until(lambda: scene.status.paused_for) < 50


@pytest.mark.parametrize("lost", ["the request", "the reply"])
def test_a_settlement_counts_once_though_a_message_is_lost(scene, proxy, lost):
    scene.create(5, rates=TOKENS, lease=30)
    far = scene.connect(proxy.url)
    holder = scene.hold(far, cost={"tokens": 50})
    scene.hold(far, cost={"tokens": 50})
    holder.permit.settle({"tokens": 20})

    proxy.hold_requests() if lost == "the request" else proxy.drop_replies()
    holder.finish()
    if lost == "the reply":
        scene.wait_use(1)
    proxy.cut()
    proxy.heal()

    scene.hold(far, cost={"tokens": 0}).finish()
    scene.wait_use(1)
    assert scene.status.rates_used == {"tokens": 70}


@pytest.mark.parametrize("fate", ["kill", "freeze"])
def test_another_process_keeps_time_when_that_of_the_first_waiter_is_gone(scene, fate):
    scene.create(5, 5, rates=[Rate("calls", 1, HOUR)], lease=30)
    bulkhead = scene.connect()
    scene.hold(bulkhead).finish()
    doomed = scene.run(WAIT_FIRST)
    scene.wait_use(0, 1)
    waiter = scene.queue(bulkhead)
    getattr(doomed, fate)()

    scene.pools.resize("pool", rates=[Rate("calls", 1, 1)])

    waiter.wait_running()


def test_a_waiter_behind_a_rate_does_not_poll(scene, redis_server):
    def scripts_run():
        return redis_server.info("commandstats")["cmdstat_evalsha"]["calls"]

    scene.create(5, 5, rates=[Rate("calls", 1, 0.5)])
    bulkhead = scene.connect()
    scene.hold(bulkhead).finish()
    before, began = scripts_run(), time.monotonic()

    scene.hold(bulkhead)

    # A release, an arrival, the call at its time, and a renewal each second.
    assert scripts_run() - before <= 4 + time.monotonic() - began


def test_a_key_leaves_nothing_in_redis_once_its_rates_have_rested_and_its_pause_has_ended(
    scene, redis_server
):
    def stored():
        scene.pools.inspect("pool")
        state, index = keys_of(scene.name)
        fields = [field for field in redis_server.call("HKEYS", state) if field.startswith("k:")]
        return fields + redis_server.call("ZRANGE", index, "(r", "(s", "BYLEX")

    scene.create(5, 5, order="FairShare", per_key=PerKey(rates=[Rate("calls", 5, 0.5)]))
    bulkhead = scene.connect()
    for key in range(600):
        with bulkhead.permit(key=key) as permit:
            if key % 100 == 0:
                permit.overloaded(0.5, scope="key")
    with bulkhead.permit(key="last"):
        assert "k:last" in stored()

    wait_until(lambda: not stored())
