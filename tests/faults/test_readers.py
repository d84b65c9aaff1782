"""A caller that waits alone reads Redis's replies itself: a lone thread, or an event loop."""

import asyncio
import os
import threading
from contextlib import suppress
from functools import partial

import pytest
import uvloop

from bulkheads import BulkheadRejectedError, BulkheadTimeoutError
from bulkheads.engine import gate
from bulkheads.engine.ledger import Ledger
from tests.faults.scene import LEASE, finish_in_order, stays
from tests.support.interrupts import interrupted, throw
from tests.support.waiting import collect_garbage, wait_until, wait_until_async


@pytest.fixture(params=[asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
def runner(request):
    with asyncio.Runner(loop_factory=request.param) as runner:
        yield runner


def reader_of(bulkhead):
    return bulkhead._client._backend._engine.readers.loop_reader


async def hold_until_reading(bulkhead):
    """A loop begins to read at a wait, once it has been the only caller for a moment."""
    while True:
        permit = await bulkhead.acquire_async()
        if reader_of(bulkhead):
            return permit
        await permit.release_async()


def note_readers(monkeypatch):
    readers, on_reply = set(), Ledger.on_reply

    def note_reader(*arguments):
        readers.add(threading.current_thread())
        on_reply(*arguments)

    monkeypatch.setattr(Ledger, "on_reply", note_reader)
    return readers


def open_descriptors():
    return len(os.listdir("/dev/fd"))


def test_a_lone_thread_reads_its_own_grants(scene, monkeypatch):
    scene.create(1)
    bulkhead, readers = scene.connect(), note_readers(monkeypatch)
    wait_until(lambda: bulkhead.acquire().release() or threading.current_thread() in readers)


def test_a_thread_that_reads_is_woken_by_its_timeout_and_leaves_the_reading_to_later_waiters(scene):
    scene.create(1, 5)
    bulkhead, holder = scene.connect(), scene.hold(scene.connect())
    first, second = scene.queue(bulkhead, "thread", timeout=1), scene.queue(bulkhead, "thread")
    assert isinstance(first.wait_error(), BulkheadTimeoutError)
    finish_in_order(holder, second)


def test_a_lone_holder_hears_of_a_revocation_though_nobody_waits(scene):
    scene.create(1)
    bulkhead = scene.connect()
    for _ in range(50):
        bulkhead.acquire().release()
    with bulkhead.permit() as permit:
        assert scene.revoke_oldest()
        wait_until(lambda: permit.lost)


def test_a_loop_reads_its_own_grants(scene, runner, monkeypatch):
    scene.create(1, 1)
    bulkhead = scene.connect()

    async def main():
        permit, readers = await hold_until_reading(bulkhead), note_readers(monkeypatch)
        for _ in range(200):
            await permit.release_async()
            permit = await bulkhead.acquire_async()
        permit.release()
        return readers

    assert threading.current_thread() in runner.run(main())


def test_a_reading_loop_that_stands_still_for_a_lease_keeps_its_permit(scene, runner):
    scene.create(1)
    bulkhead = scene.connect()
    permit = runner.run(hold_until_reading(bulkhead))

    stays(lambda: not permit.lost, LEASE + 1)

    assert not reader_of(bulkhead)
    assert scene.use == (1, 0)
    permit.release()


def test_a_blocking_call_in_a_reading_loop_hands_the_reading_back(scene, runner):
    scene.create(2)
    bulkhead = scene.connect()

    async def main():
        with await hold_until_reading(bulkhead), bulkhead.permit():
            assert not reader_of(bulkhead)
            assert scene.use == (2, 0)

    runner.run(main())


def test_a_thread_that_calls_after_a_reading_loop_is_gone_hands_the_reading_back(scene):
    scene.create(2)
    bulkhead = scene.connect()
    with asyncio.run(hold_until_reading(bulkhead)), bulkhead.permit():
        assert not reader_of(bulkhead)


def test_no_loop_reads_while_a_thread_waits(scene, runner):
    scene.create(1, 2)
    bulkhead = scene.connect()
    holder = scene.hold(scene.connect())
    waiter = scene.queue(bulkhead, "thread")

    async def main():
        call = asyncio.create_task(bulkhead.acquire_async())
        await asyncio.to_thread(stays, lambda: not reader_of(bulkhead), 1)
        holder.finish()
        waiter.finish()
        (await call).release()

    runner.run(main())


def test_a_waiter_of_a_reading_loop_times_out(scene, runner):
    scene.create(1, 1)
    bulkhead = scene.connect()

    async def main():
        with await hold_until_reading(bulkhead), pytest.raises(BulkheadTimeoutError):
            await bulkhead.acquire_async(timeout=0.01)

    runner.run(main())
    scene.wait_use(0)


def test_a_reading_loop_is_counted_again_after_redis_restarts_empty(scene, runner, redis_server):
    scene.create(1, 1)
    bulkhead = scene.connect()

    async def main():
        with await hold_until_reading(bulkhead):
            redis_server.restart()
            scene.restore()
            await wait_until_async(lambda: scene.use == (1, 0))
        (await hold_until_reading(bulkhead)).release()

    runner.run(main())


@pytest.mark.parametrize("ending", ["idleness", "close"])
@pytest.mark.long
def test_a_loop_that_stops_reading_keeps_no_descriptor(scene, runner, ending):
    scene.create(1)
    bulkhead = scene.connect()

    async def main():
        permit = await hold_until_reading(bulkhead)
        (number,) = reader_of(bulkhead)._descriptors
        permit.release() if ending == "idleness" else bulkhead._client.close()
        await wait_until_async(lambda: not os.path.exists(f"/dev/fd/{number}"))
        assert not asyncio.get_running_loop().remove_reader(number)

    runner.run(main())


def test_loops_that_end_while_they_read_leave_no_descriptors(scene):
    scene.create(10)
    bulkhead = scene.connect()
    permits = [asyncio.run(hold_until_reading(bulkhead))]
    collect_garbage()
    before = open_descriptors()

    permits += [asyncio.run(hold_until_reading(bulkhead)) for _ in range(9)]

    wait_until(lambda: open_descriptors() <= before)
    for permit in permits:
        permit.release()


def test_an_abandoned_loops_permit_is_freed_though_it_was_granted_before_its_task_slept(scene, monkeypatch):
    scene.create(1)
    bulkhead, sleep_in_task = scene.connect(), gate.sleep_in_task

    def stall_and_sleep(signal, loop):
        wait_until(lambda: signal.is_set)
        return sleep_in_task(signal, loop)

    async def hold():
        async with bulkhead.permit():
            asyncio.get_running_loop().stop()
            await asyncio.sleep(1000)

    monkeypatch.setattr(gate, "sleep_in_task", stall_and_sleep)
    loop = asyncio.new_event_loop()
    loop.create_task(hold())  # noqa: RUF006
    loop.run_forever()
    assert scene.use == (1, 0)

    del loop
    collect_garbage()
    scene.wait_use(0)


def test_a_loop_that_is_not_running_is_not_asked_to_read(scene):
    scene.create(1)
    bulkhead = scene.connect()
    with asyncio.Runner() as runner, runner.run(bulkhead.acquire_async()):
        stays(lambda: not reader_of(bulkhead), 0.5)


def call_from_a_handler(bulkhead):
    with suppress(RuntimeError, BulkheadRejectedError):
        bulkhead.acquire(timeout=0).release()


@pytest.mark.parametrize("handler", [lambda _: throw(), call_from_a_handler], ids=["raises", "calls"])
@pytest.mark.parametrize("size", [(2, 0), (1, 0), (1, 1)], ids=["admitted", "rejected", "timed-out"])
def test_a_signal_handler_anywhere_in_a_loops_read_strands_no_caller_and_leaks_nothing(scene, size, handler):
    scene.create(*size)
    bulkhead = scene.connect()

    async def is_reached(step):
        with await hold_until_reading(bulkhead) as bystander:
            reader, fired = reader_of(bulkhead), []
            read = reader._read

            def read_interrupted(ready):
                if any(fired):
                    read(ready)
                else:
                    fired.append(interrupted(step, partial(read, ready), partial(handler, bulkhead)))

            reader._read = read_interrupted
            with suppress(BulkheadRejectedError):
                async with asyncio.timeout(15), bulkhead.permit(timeout=0.02):
                    pass
            reader._read = read
            assert not bystander.lost
        await wait_until_async(lambda: scene.use == (0, 0))
        return any(fired)

    async def main():
        step = 0
        # A tick may read the reply first, so one miss does not show that the steps have run out.
        while await is_reached(step) or await is_reached(step):
            step += 1
        return step

    assert asyncio.run(main()) > 20


def test_a_handler_that_closes_the_client_and_exits_during_a_read_gives_all_back(scene):
    scene.create(2, lease=60)
    scene.run("""
        import asyncio, os, sys
        from bulkheads import Bulkhead, Client
        from tests.faults.test_readers import hold_until_reading

        client = Client(os.environ["BULKHEADS_REDIS_URL"])
        bulkhead = Bulkhead("pool", client=client)

        def handler(frame, *_):
            if frame.f_code.co_name == "on_reply":
                client.close()
                sys.exit()

        async def main():
            global permit
            permit = await hold_until_reading(bulkhead)
            sys.setprofile(handler)
            await asyncio.Future()

        asyncio.run(main())
    """).wait_exit()
    assert scene.use == (0, 0)
