"""However a call ends, its slot comes back, and only once."""

import asyncio
import gc
import itertools
import queue
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anyio
import pytest

from bulkheads import BulkheadRejectedError, BulkheadTimeoutError
from tests.faults.scene import LEASE, SLACK, stays, warnings_in
from tests.support.interrupts import may_run_handlers
from tests.support.waiting import collect_garbage, wait_until, wait_until_async

HOLDER_ON_ANOTHER_HOST = """
    import socket
    from bulkheads import Bulkhead

    socket.gethostname = lambda: "elsewhere"
    with Bulkhead("pool").permit():
        say("holding")
        cue("never")
"""


def test_a_killed_holders_slot_is_back_after_a_lease_with_no_operator(scene):
    scene.create(2)
    bulkhead = scene.connect()
    survivor = scene.hold(bulkhead)
    victim = scene.run(HOLDER_ON_ANOTHER_HOST)
    victim.hear("holding")
    victim.kill()
    killed = time.monotonic()

    def arrive():
        with suppress(BulkheadRejectedError):
            return bulkhead.acquire()

    with wait_until(arrive, interval=0.05):
        assert LEASE - 1 - SLACK < time.monotonic() - killed < LEASE + SLACK
        assert scene.use == (2, 0)
    assert not survivor.permit.lost


def test_a_killed_process_gets_no_grants_after_three_missed_renewals(scene):
    scene.create(1, 5, lease=60)
    bulkhead = scene.connect()
    holder = scene.hold(bulkhead)
    victim = scene.run("""
        from bulkheads import Bulkhead
        Bulkhead("pool").acquire()
    """)
    scene.wait_use(1, 1, timeout=30)
    waiter = scene.queue(bulkhead)
    victim.kill()
    stays(lambda: waiter.waiting, 3.6)
    holder.finish()
    waiter.wait_running()
    assert scene.use == (1, 0)


@types.coroutine
def pausing(coroutine, on_pause):
    """Run a coroutine, and call `on_pause` each time that it suspends."""
    resume, value = coroutine.send, None
    while True:
        try:
            awaited = resume(value)
        except StopIteration:
            return
        on_pause()
        try:
            resume, value = coroutine.send, (yield awaited)
        except BaseException as error:
            resume, value = coroutine.throw, error


@pytest.mark.parametrize("how", ["once", "twice", "anyio"])
@pytest.mark.parametrize("must_wait", [False, True])
def test_a_task_cancelled_at_any_await_leaves_nothing_held_or_queued(scene, proxy, how, must_wait):
    scene.create(2, 5, lease=60)
    bulkhead, rival = scene.connect(proxy.url), scene.connect()
    # With a second permit in the process, releases are batched, so they await too.
    scene.hold(bulkhead)
    proxy.delay(replies=0.02)

    async def attempt(pause, delay):
        loop, pauses, scope, landed = asyncio.get_running_loop(), itertools.count(), anyio.CancelScope(), []

        def cancel():
            if task.done():
                return
            landed.append(True)
            scope.cancel() if how == "anyio" else task.cancel()
            if how == "twice":
                loop.call_soon(task.cancel)

        def on_pause():
            if next(pauses) == pause:
                loop.call_later(delay, cancel) if delay else cancel()

        async def work():
            with scope:
                async with bulkhead.permit():
                    await asyncio.sleep(0.005)
                await asyncio.sleep(0.005)

        async def run():
            await pausing(work(), on_pause)

        blocker = await rival.acquire_async() if must_wait else None
        task = asyncio.create_task(run())
        if blocker:
            loop.call_later(0.03, blocker.release)
        await asyncio.wait([task])
        assert bool(landed) == (scope.cancelled_caught or task.cancelled())
        # `task` is still referenced here, so it is not the collector that frees the slot.
        await wait_until_async(lambda: scene.use == (1, 0), message=f"pause {pause}, {delay} s")
        return bool(landed)

    async def sweep():
        pause = 0
        while any([await attempt(pause, delay) for delay in (0, 0.001, 0.02, 0.04, 0.05)]):
            pause += 1
        return pause

    assert asyncio.run(sweep()) >= 3


def test_waiters_that_time_out_around_a_release_never_run_and_strand_nobody(scene):
    scene.create(1, 10)
    bulkheads = [scene.connect(), scene.connect()]
    for _ in range(3):
        holder = scene.hold(bulkheads[0])
        release_at = time.monotonic() + 0.7
        hasty = [
            scene.call(bulkheads[index % 2], timeout=max(release_at + offset / 1000 - time.monotonic(), 0))
            for index, offset in enumerate((-200, -5, -2, -1, 0, 0, 1, 2))
        ]
        patient = scene.call(bulkheads[1])
        for caller in (*hasty, patient):
            caller.let_end()
        time.sleep(max(release_at - time.monotonic(), 0))
        holder.finish()
        assert patient.wait_running().began - holder.ended < SLACK
        wait_until(lambda hasty=hasty: all(caller.ended for caller in hasty))
        assert all(isinstance(caller.error, BulkheadTimeoutError) != bool(caller.began) for caller in hasty)
        assert hasty[0].began is None
        scene.wait_use(0)
    assert scene.witness.peak == 1


def test_a_signal_handlers_exception_takes_a_waiting_thread_out_of_the_queue(scene):
    scene.create(1, 5, lease=60)
    holder = scene.hold(scene.connect())
    program = scene.run("""
        import signal
        from bulkheads import Bulkhead

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with Bulkhead("pool").permit():
                say("ran")
        except KeyboardInterrupt:
            say("interrupted")
            cue("end")
    """)
    scene.wait_use(1, 1, timeout=30)
    program.send_signal(2)
    program.hear("interrupted")
    scene.wait_use(1, 0)
    holder.finish()
    scene.wait_use(0)
    assert "ran" not in program.said


def test_an_interrupt_at_any_step_of_a_block_leaves_no_permit_to_be_renewed(scene):
    scene.create(2, lease=60)
    bulkhead = scene.connect()
    bystander = scene.hold(bulkhead)

    def is_interrupted_at(step):
        steps = itertools.count()

        def interrupt(frame, event, argument):
            if may_run_handlers(event, argument) and next(steps) == step:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            with bulkhead.permit():
                pass
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
        return False

    for step in itertools.count():
        with bulkhead.permit():
            pass
        scene.wait_use(1)
        if not is_interrupted_at(step):
            break
        wait_until(lambda: scene.use == (1, 0) or gc.collect() < 0, message=f"the release after step {step}")
    assert step > 30
    assert not bystander.permit.lost


def test_a_dropped_permit_is_released_with_a_warning_that_says_where_it_was_taken(scene, caplog, style):
    scene.create(1, lease=60)
    bulkhead = scene.connect()

    async def take():
        return await bulkhead.acquire_async()

    cycle = [bulkhead.acquire() if style == "thread" else asyncio.run(take())]
    line = sys._getframe().f_lineno - 1 if style == "thread" else take.__code__.co_firstlineno + 1
    cycle.append(cycle)
    assert scene.use == (1, 0)
    del cycle
    collect_garbage()
    scene.wait_use(0)
    (warning,) = wait_until(lambda: warnings_in(caplog, scene.name))
    assert "dropped" in warning
    assert f"{__file__}:{line}" in warning


def test_a_task_whose_loop_was_closed_under_it_gives_up_its_permit_and_its_place(scene):
    scene.create(1, 1, lease=60)
    bulkhead = scene.connect()

    async def work():
        async with bulkhead.permit():
            await asyncio.Event().wait()

    loop = asyncio.new_event_loop()
    tasks = [loop.create_task(work()) for _ in range(2)]
    loop.run_until_complete(wait_until_async(lambda: scene.use == (1, 1)))
    loop.close()
    del tasks
    wait_until(lambda: gc.collect() >= 0 and scene.use == (0, 0), interval=0.2)


def test_two_releases_and_a_revoke_at_once_admit_one_waiter(scene):
    scene.create(1, 5)
    bulkhead, other = scene.connect(), scene.connect()
    for _ in range(10):
        permit = bulkhead.acquire()
        claim = scene.pools.claims("pool")[0].id
        first, second = scene.queue(other), scene.queue(bulkhead)
        together = threading.Barrier(3)
        endings = (permit.release, permit.release, lambda c=claim: scene.pools.revoke("pool", c))
        with ThreadPoolExecutor(3) as threads:
            list(threads.map(lambda end, together=together: (together.wait(), end()), endings))
        first.wait_running()
        assert scene.use == (1, 1)
        first.finish()
        second.finish()
    assert scene.witness.peak == 1


def test_a_thread_that_hands_its_permits_to_workers_waits_and_is_not_refused_as_nested(scene):
    scene.create(2, 1)
    bulkhead, handed = scene.connect(), queue.SimpleQueue()
    with ThreadPoolExecutor(1) as dispatcher:
        dispatching = dispatcher.submit(lambda: [handed.put(bulkhead.acquire()) for _ in range(3)])
        scene.wait_use(2, 1)
        for _ in range(3):
            handed.get(timeout=15).release()
        dispatching.result()
    scene.wait_use(0)


def test_a_dead_holder_costs_a_quiet_pool_one_recovery_and_not_one_for_each_call(scene):
    scene.create(5)
    victim = scene.run(HOLDER_ON_ANOTHER_HOST)
    victim.hear("holding")
    victim.kill()
    bulkhead = scene.connect()

    # The silence is the fault: any look at the pool would do its upkeep.
    time.sleep(LEASE)
    with pytest.raises(BulkheadTimeoutError):
        bulkhead.acquire(timeout=0)
    assert scene.status.recovering
    time.sleep(LEASE)
    with bulkhead.permit(timeout=0):
        assert scene.use == (1, 0)


def test_a_log_handler_never_runs_on_the_thread_that_collects_a_dropped_permit(scene, caplog):
    scene.create(1)
    scene.connect().acquire()
    (record,) = wait_until(lambda: [each for each in caplog.records if "dropped" in each.getMessage()])
    assert record.threadName == "bulkheads-notify"
