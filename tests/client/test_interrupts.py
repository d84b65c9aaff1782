"""An exception from a signal handler, landing at each point of a call in turn."""

import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

import bulkheads
from bulkheads.runtime.threads import Worker
from tests.support.background import in_background
from tests.support.interrupts import interrupted, throw
from tests.support.waiting import collect_garbage, wait_until


def test_an_interrupt_anywhere_in_a_call_leaks_nothing_and_harms_no_other_permit(kind):
    bulkhead = kind.create(2, 5)
    bystander = bulkhead.acquire()

    def call():
        with bulkhead.permit(key="a"):
            pass

    for step in itertools.count():
        if not interrupted(step, call):
            break
        collect_garbage()
        with bulkhead.permit(timeout=10):
            assert kind.use() == (2, 0)

    assert step > 20
    assert not bystander.lost
    bystander.release()


def test_an_interrupt_anywhere_in_a_release_strands_no_waiter(kind):
    bulkhead = kind.create(1, 5)

    for step in itertools.count():
        permits = [bulkhead.acquire()]
        waiter = kind.queue()
        fired = interrupted(step, permits[0].release)
        permits.clear()
        waiter.runs().finish()
        if not fired:
            break

    assert step > 10


def test_an_interrupt_anywhere_in_the_only_release_frees_the_slot(kind):
    bulkhead = kind.create(1)

    for step in itertools.count():
        permits = [bulkhead.acquire()]
        fired = interrupted(step, permits[0].release)
        permits.clear()
        kind.settles_at(0, 0)
        if not fired:
            break

    assert step > 5


def test_a_release_from_a_finalizer_anywhere_in_a_local_arrival_reaches_that_arrival():
    def arrive(bulkhead):
        bulkhead.acquire(timeout=10).release()

    def is_released_or_awaited(holder, bulkhead):
        return not holder.counted or bulkhead.status().queued

    for step in itertools.count():
        bulkhead = bulkheads.LocalBulkhead(1, 1)
        holder = bulkhead.acquire()
        with ThreadPoolExecutor() as pool:
            arrival = pool.submit(interrupted, step, partial(arrive, bulkhead), holder.release)
            wait_until(partial(is_released_or_awaited, holder, bulkhead))
            was_reached = not holder.counted
            holder.release()
            arrival.result()
        if not was_reached:
            break

    assert step > 5


def test_a_background_thread_that_failed_to_start_is_started_by_the_next_job(monkeypatch):
    worker, done = Worker("flaky"), []
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", lambda _: throw(RuntimeError("can't start new thread")))
        worker.submit(partial(done.append, 1))
    worker.submit(partial(done.append, 2))
    wait_until(lambda: done == [1, 2])
    worker.stop()


def test_an_interrupt_anywhere_in_an_arrival_behind_a_waiter_holds_up_no_later_one(kind):
    bulkhead = kind.create(1, 1000)
    kind.run()

    def arrive():
        with suppress(bulkheads.BulkheadTimeoutError):
            bulkhead.acquire(timeout=0.01)

    for step in itertools.count():
        kind.queue()
        fired = interrupted(step, arrive)
        kind.settles_at(1, step + 1)
        if not fired:
            break

    assert step > 10


def test_a_slow_handler_in_an_arrival_behind_a_waiter_holds_up_no_later_one(kind):
    bulkhead = kind.create(1, 1000)
    kind.run()
    kind.queue()

    def handler(frame, *_):
        if frame.f_code.co_name == "sleep_in_thread" or frame.f_code.co_name == "wait_in_caller":
            sys.setprofile(None)
            refusals.append(kind.refusal(timeout=0.01))

    refusals = []
    sys.setprofile(handler)
    with pytest.raises(bulkheads.BulkheadTimeoutError):
        bulkhead.acquire(timeout=0.1)
    assert [refusal.reason for refusal in refusals] == ["timeout"]


def test_an_interrupt_anywhere_in_a_local_displacement_leaks_nothing():
    def arrive(bulkhead):
        with suppress(bulkheads.BulkheadTimeoutError):
            bulkhead.acquire(priority=1, timeout=0.01)

    def call(bulkhead):
        with suppress(bulkheads.BulkheadRejectedError), bulkhead.permit():
            pass

    for step in itertools.count():
        bulkhead = bulkheads.LocalBulkhead(1, 1)
        with bulkhead.acquire():
            waiter = in_background(partial(call, bulkhead))
            wait_until(lambda bulkhead=bulkhead: bulkhead.status().queued)
            fired = interrupted(step, partial(arrive, bulkhead))
        waiter.result(5)
        assert bulkhead.status().in_use == 0
        if not fired:
            break

    assert step > 10
