"""A Redis that cannot be reached."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from bulkheads import (
    Bulkhead,
    BulkheadNotFoundError,
    BulkheadRejectedError,
    BulkheadUnavailableError,
    Limits,
    LocalBulkhead,
)
from bulkheads.pool.admin import ABSENT, Change
from tests.faults.scene import LEASE, SLACK, STYLES, finish_in_order, stays
from tests.support.proxy import FaultProxy
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

ANSWERED_WITHIN = 2


@pytest.fixture(params=["refuses connections", "never answers"])
def go_down(request, redis_server, proxy):
    """Makes Redis unreachable through the proxy, and returns what brings it back."""

    def go_down():
        if request.param == "never answers":
            redis_server.freeze()
            return redis_server.thaw
        proxy.refuse()
        proxy.cut()
        return proxy.heal

    return go_down


def answer_time(caller):
    wait_until(lambda: not caller.waiting)
    return (caller.began or caller.ended) - caller.asked


def wait_counted(bulkhead):
    def is_counted():
        with suppress(BulkheadUnavailableError), bulkhead.permit() as permit:
            return permit.counted

    wait_until(is_counted, interval=0.05)


@pytest.mark.parametrize("was_connected", [True, False])
def test_when_unavailable_answers_the_first_arrivals_soon_and_later_ones_at_once(
    scene, proxy, go_down, was_connected
):
    scene.create(10, lease=60)
    policies = ("reject", "allow", LocalBulkhead(2))
    bulkheads = rejecting, allowing, falling_back = [
        scene.connect(proxy.url, when_unavailable=policy) for policy in policies
    ]
    for bulkhead in bulkheads if was_connected else ():
        wait_counted(bulkhead)
    come_back = go_down()

    first = [scene.call(bulkhead, style) for bulkhead in bulkheads for style in STYLES]
    assert max(map(answer_time, first)) < ANSWERED_WITHIN + SLACK
    assert [type(caller.error) for caller in first[:2]] == [BulkheadUnavailableError] * 2
    assert [caller.permit.counted for caller in first[2:4] if caller.began] == [False, False]
    assert policies[2].status().in_use == 2

    later = []
    for _ in range(8):
        time.sleep(0.25)  # over more than one attempt to reconnect
        rejected, allowed, over_local_limit = (
            scene.call(each) for each in (rejecting, allowing, falling_back)
        )
        later += map(answer_time, (rejected, allowed, over_local_limit))
        assert isinstance(rejected.error, BulkheadUnavailableError)
        assert isinstance(over_local_limit.error, BulkheadRejectedError)
        allowed.finish()
    assert max(later) < 1

    come_back()
    for caller in first[2:]:
        caller.finish()
    assert policies[2].status().in_use == 0
    for bulkhead in bulkheads:
        wait_counted(bulkhead)
    scene.wait_use(0)


def test_holders_carry_on_and_waiters_keep_their_places_but_still_time_out(scene, proxy, go_down):
    scene.create(1, 5, lease=60)
    first, second = (scene.connect(proxy.url, when_unavailable="allow") for _ in range(2))
    holder = scene.hold(first)
    waiters = [scene.queue(each) for each in (second, first, second)]
    hasty = scene.queue(first, timeout=3)
    come_back = go_down()
    assert isinstance(hasty.wait_error(), BulkheadRejectedError)
    assert 3 <= hasty.ended - hasty.asked < 3 + SLACK
    stays(lambda: all(waiter.waiting for waiter in waiters), 1)
    come_back()
    finish_in_order(holder, *waiters)
    assert not holder.permit.lost


def test_a_process_that_last_saw_observe_mode_lets_calls_run(scene, proxy, go_down):
    scene.create(1, mode="Observe")
    observing, enforcing = scene.connect(proxy.url), scene.connect(proxy.url)
    scene.hold(observing).finish()
    scene.hold(enforcing).finish()
    scene.pools.resize("pool", mode="Enforce")
    scene.hold(enforcing).finish()
    go_down()
    allowed, refused = [scene.call(observing) for _ in range(3)], scene.call(enforcing)
    assert not any(caller.wait_running().permit.counted for caller in allowed)
    assert isinstance(refused.wait_error(), BulkheadUnavailableError)


def test_an_unknown_or_deleted_bulkhead_never_lets_a_call_through(scene, style):
    scene.create(1, mode="Observe")
    deleted = scene.connect(when_unavailable="allow")
    scene.hold(deleted).finish()
    scene.pools.delete("pool")
    unknown = [scene.connect(name="no/such", when_unavailable=each) for each in ("allow", LocalBulkhead(1))]
    for bulkhead in (deleted, *unknown) * 2:
        assert isinstance(scene.call(bulkhead, style).wait_error(), BulkheadNotFoundError)


def test_status_calls_that_wait_together_for_a_silent_redis_all_fail_soon(scene, redis_server):
    scene.create(1)
    bulkhead = scene.connect()
    bulkhead.status()
    redis_server.freeze()
    began = time.monotonic()
    with ThreadPoolExecutor(8) as threads:
        errors = [asked.exception() for asked in [threads.submit(bulkhead.status) for _ in range(8)]]
    assert time.monotonic() - began < ANSWERED_WITHIN + SLACK
    assert all(isinstance(error, BulkheadUnavailableError) for error in errors)
    redis_server.thaw()
    assert bulkhead.status().in_use == 0


def test_a_block_that_ends_in_an_outage_gives_its_own_result_and_its_slot_comes_free(
    stage, scene_at, tmp_path
):
    slow_loading = ["key-load-delay 1000", "loading-process-events-interval-bytes 1024"]
    server = stage(RedisServer(tmp_path / "redis", config=slow_loading))
    server.call("DEBUG", "POPULATE", 2000)
    scene = scene_at(server.url)
    scene.create(2, lease=60)
    bulkhead = scene.connect()

    @bulkhead.guard
    def crash_redis():
        server.snapshot()
        server.kill()
        return "result"

    async def fail_around_it():
        async with bulkhead.permit():
            result = await asyncio.to_thread(crash_redis)
            raise LookupError(result, time.monotonic())

    with pytest.raises(LookupError, match="result") as raised:
        asyncio.run(fail_around_it())
    assert time.monotonic() - raised.value.args[1] < ANSWERED_WITHIN + SLACK

    with ThreadPoolExecutor(1) as starter:
        starter.submit(server.start, from_snapshot=True)
        wait_until(lambda: "loading" in str(scene.call(bulkhead).wait_error()).lower(), interval=0.1)
    scene.wait_use(0)


def test_blocks_return_in_time_when_redis_stops_answering(scene, redis_server):
    scene.create(20, lease=60)
    bulkhead = scene.connect()
    holders = [scene.hold(bulkhead) for _ in range(20)]
    redis_server.freeze()
    began = time.monotonic()
    for holder in holders:
        holder.finish()
    assert time.monotonic() - began < ANSWERED_WITHIN + SLACK
    redis_server.thaw()
    scene.wait_use(0)


@pytest.mark.parametrize("operator_checks", [True, False])
@pytest.mark.long
def test_after_everybody_was_cut_off_holders_are_counted_before_waiters_that_return_first(
    scene, redis_server, proxy, operator_checks
):
    scene.create(2, 5)
    with FaultProxy(redis_server) as holders_proxy:
        holders = [scene.hold(scene.connect(holders_proxy.url)) for _ in range(2)]
        waiters = [scene.queue(scene.connect(proxy.url)) for _ in range(3)]
        for each in (proxy, holders_proxy):
            each.refuse()
            each.cut()
        stays(lambda: not operator_checks or scene.status, 2 * LEASE)
        proxy.heal()
        wait_until(lambda: scene.status.recovering)
        stays(lambda: scene.witness.peak == 2, 0.7)
        holders_proxy.heal()
        wait_until(lambda: not scene.status.recovering)
        assert scene.use == (2, 3)
        finish_in_order(holders[0], *waiters)
        holders[1].finish()
    assert scene.witness.peak == 2


@pytest.mark.long
def test_300_callers_wait_for_two_leases_on_a_redis_that_takes_30_clients(scene, redis_server):
    redis_server.call("CONFIG", "SET", "maxclients", 30)
    scene.create(1, 300)
    bulkhead = scene.connect()
    holder = scene.hold(bulkhead)
    waiters = [scene.call(bulkhead) for _ in range(300)]
    scene.wait_use(1, 300)
    stays(lambda: all(waiter.waiting for waiter in waiters), 2 * LEASE + 0.5)

    redis_server.call("CONFIG", "SET", "maxclients", 1)
    error = scene.call(scene.connect()).wait_error()
    assert isinstance(error, BulkheadUnavailableError)
    assert not error.misconfigured

    for caller in (*waiters, holder):
        caller.let_end()
    for waiter in waiters:
        waiter.finish()
    assert scene.witness.peak == 1


def test_a_long_line_to_a_busy_redis_that_keeps_answering_is_not_an_outage(scene, redis_server):
    names = [f"{scene.name}-{number}" for number in range(1000)]
    scene.pools.admin.write_all([Change(name, Limits(1), revision=ABSENT, intent="new") for name in names])

    async def call(name):
        async with Bulkhead(name, client=scene.pools.client).permit():
            return time.monotonic()

    async def call_all():
        return await asyncio.gather(*map(call, names))

    began = time.monotonic()
    with ThreadPoolExecutor() as threads, redis_server.client() as hog:
        calls = threads.submit(asyncio.run, call_all())
        # Redis reads about 16 kB from each connection in turn, so it sleeps between two reads of the line.
        sleeps = hog.pipeline(transaction=False)
        for _ in range(12):
            sleeps.execute_command("DEBUG", "SLEEP", 0.2).exists(bytes(16 * 1024))
        sleeps.execute()
        assert max(calls.result()) - began > 2
