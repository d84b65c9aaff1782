"""Healthy work keeps its permit, and a holder that loses one is told."""

import asyncio
import math
import time

import pytest

from bulkheads import current_permit
from tests.faults.scene import LEASE, SLACK, finish_in_order, stays, warnings_in
from tests.support.waiting import wait_until


@pytest.mark.long
def test_a_holder_that_blocks_its_loop_for_ten_leases_keeps_its_permit_and_waiters_their_order(scene):
    scene.create(1, 5)
    bulkhead, other = scene.connect(), scene.connect()

    async def block_the_loop():
        async with bulkhead.permit() as permit:
            waiters = [scene.queue(each, timeout=math.inf) for each in (other, bulkhead, other)]
            time.sleep(10 * LEASE)  # noqa: ASYNC251 - the fault itself
            assert not permit.lost
            assert all(waiter.waiting for waiter in waiters)
            return waiters

    finish_in_order(*asyncio.run(block_the_loop()))


@pytest.mark.parametrize("by", ["SIGSTOP", "the GIL"])
def test_a_frozen_holder_is_told_is_counted_again_and_frees_only_its_own_slot(scene, by):
    scene.create(1, 5, while_draining="Queue")
    bulkhead = scene.connect()
    frozen = scene.run(f"""
        import ctypes
        from bulkheads import Bulkhead

        with Bulkhead("pool", on_lost=lambda permit: say("on_lost")).permit() as permit:
            say("holding")
            cue("go")
            if {by == "the GIL"}:
                ctypes.PyDLL(None).sleep({2 * LEASE})
            say("lost", permit.lost)
            cue("release")
    """)
    frozen.hear("holding")
    second = scene.queue(bulkhead)
    frozen.freeze() if by == "SIGSTOP" else frozen.cue("go")
    second.wait_running()
    third = scene.queue(bulkhead)
    if by == "SIGSTOP":
        stays(lambda: third.waiting, LEASE)
        frozen.cue("go")
        frozen.thaw()
    assert frozen.hear("lost") is True
    frozen.hear("on_lost")
    scene.wait_use(2, 1)

    # Whichever of the two ends first, the other keeps the third out.
    def end_frozen():
        frozen.cue("release")
        frozen.wait_exit()

    end_one, end_other = (end_frozen, second.finish) if by == "SIGSTOP" else (second.finish, end_frozen)
    end_one()
    scene.wait_use(1, 1)
    assert third.waiting
    end_other()
    third.wait_running()
    assert not second.permit.lost
    assert frozen.log().count("was lost") == 1


def test_a_holder_that_is_cut_off_reads_lost_before_its_slot_is_given_away(scene, proxy, caplog):
    scene.create(2, 5)
    told = []
    bulkhead = scene.connect(proxy.url, on_lost=told.append)
    worker, cancellable = scene.hold(bulkhead, "thread"), scene.hold(bulkhead, "task", cancel_on_lost=True)
    proxy.black_hole()
    with scene.connect().permit():
        assert worker.permit.lost
        assert isinstance(cancellable.wait_error(), asyncio.CancelledError)
        wait_until(lambda: len(told) == 2)
        assert len(warnings_in(caplog, "was lost")) == 2
        assert worker.ended is None
        proxy.heal()
        scene.wait_use(2)
        assert worker.permit.lost
        worker.finish()
        scene.wait_use(1)
    assert set(told) == {worker.permit, cancellable.permit}


@pytest.mark.parametrize("fault", ["refuse", "black_hole"])
def test_a_short_outage_loses_nothing_and_is_logged_once(scene, proxy, caplog, fault):
    scene.create(1, 1)
    bulkhead = scene.connect(proxy.url)
    holder, waiter = scene.hold(bulkhead), scene.queue(bulkhead)
    getattr(proxy, fault)()
    proxy.cut()
    stays(lambda: not holder.permit.lost, LEASE / 3)
    wait_until(lambda: warnings_in(caplog))
    proxy.heal()
    stays(lambda: not holder.permit.lost and waiter.waiting, LEASE - 1)
    finish_in_order(holder, waiter)
    (warning,) = warnings_in(caplog)
    assert "Redis" in warning


@pytest.mark.parametrize("ending", ["revoke", "maxHold"])
def test_a_permit_that_is_taken_back_frees_its_slot_and_its_holder_is_told(scene, caplog, ending):
    scene.create(2, 5, max_hold=2 if ending == "maxHold" else None)
    told = []
    bulkhead = scene.connect(on_lost=told.append)
    worker, cancellable = scene.hold(bulkhead, "thread"), scene.hold(bulkhead, "task", cancel_on_lost=True)
    heir = scene.call(scene.connect(), weight=2)
    if ending == "revoke":
        assert scene.revoke_oldest()
        assert scene.revoke_oldest()
    heir.wait_running()
    if ending == "maxHold":
        assert 2 <= heir.began - cancellable.asked < 2 + SLACK
    assert ending in str(cancellable.wait_error())
    assert isinstance(cancellable.error, asyncio.CancelledError)
    wait_until(lambda: len(told) == 2)
    assert len(warnings_in(caplog, ending)) == 2
    assert worker.permit.lost
    worker.finish()
    assert scene.use == (2, 0)


def test_max_hold_frees_the_slot_of_a_frozen_holder_long_before_its_lease_ends(scene):
    scene.create(1, 1, max_hold=1, lease=60)
    frozen = scene.run("""
        import os, signal
        from bulkheads import Bulkhead

        with Bulkhead("pool").permit() as permit:
            say("holding")
            os.kill(os.getpid(), signal.SIGSTOP)
            say("lost", permit.lost)
    """)
    frozen.hear("holding")
    scene.hold(scene.connect())
    frozen.thaw()
    assert frozen.hear("lost") is True


def test_a_permit_revoked_while_its_holder_is_cut_off_does_not_come_back(scene, proxy):
    scene.create(1, 1, lease=60)
    holder = scene.hold(scene.connect(proxy.url))
    proxy.black_hole()
    assert scene.revoke_oldest()
    scene.hold(scene.connect())
    proxy.heal()
    proxy.cut()
    wait_until(lambda: holder.permit.lost)
    stays(lambda: scene.use == (1, 0), 1.2)


def test_a_guarded_function_sees_the_loss_of_its_own_permit(scene):
    scene.create(1)

    @scene.connect().guard
    def work():
        assert not current_permit().lost
        scene.revoke_oldest()
        return wait_until(lambda: current_permit().lost)

    assert work()
    assert scene.use == (0, 0)


def test_clocks_that_are_wrong_or_step_change_neither_leases_nor_order_nor_timeouts(scene):
    scene.create(1, 5)
    source = """
        import threading, time

        real_time, real_monotonic, skew = time.time, time.monotonic, [{skew}]
        time.time = lambda: real_time() + skew[0]
        time.time_ns = lambda: int(time.time() * 1e9)
        time.monotonic = lambda: real_monotonic() + 7200 + {skew}
        from bulkheads import Bulkhead, BulkheadTimeoutError

        with Bulkhead("pool").permit() as permit:
            say("holding")
            cue("release")
            say("lost", permit.lost)
        cue("wait")
        threading.Timer(0.2, lambda: skew.insert(0, -skew[0])).start()
        began = real_monotonic()
        try:
            Bulkhead("pool").acquire(timeout=1)
        except BulkheadTimeoutError:
            say("waited", real_monotonic() - began)
    """
    programs = []
    for queued, skew in enumerate((-3600, 3600, -3600)):
        programs.append(scene.run(source.format(skew=skew)))
        scene.wait_use(1, queued, timeout=30)
    last = scene.queue(scene.connect())
    stays(lambda: scene.use == (1, 3), LEASE + 0.5)
    for position, program in enumerate(programs):
        program.hear("holding")
        assert not any(later.said for later in programs[position + 1 :])
        program.cue("release")
        assert program.hear("lost") is False
    last.wait_running()
    for program in programs:
        program.cue("wait")
    assert all(1 <= program.hear("waited") < 1 + SLACK for program in programs)
