"""No use of one `Permit` from two places runs a body uncounted, hangs or leaks."""

import asyncio
import copy
import itertools
import pickle
from concurrent.futures import wait
from functools import partial

import pytest

from bulkheads import BulkheadTimeoutError
from tests.support.background import in_background
from tests.support.interrupts import interrupted

SOON = 5


def enter_in_thread(permit, bodies):
    with permit:
        bodies.append(permit.counted)


def enter_in_task(permit, bodies):
    async def block():
        async with permit:
            bodies.append(permit.counted)

    asyncio.run(block())


@pytest.fixture(params=[enter_in_thread, enter_in_task], ids=["threads", "asyncio"])
def enter(request):
    return request.param


def interleave(step, action, other):
    """Run `action`, and `other` on a second thread at that step of it.

    Returns what each raised, or None if `action` has no such step.
    """
    errors, others = [None], []

    def first():
        try:
            action()
        except (RuntimeError, BulkheadTimeoutError) as error:
            errors[0] = error

    def second():
        others.append(in_background(other))
        wait(others, 0.01)  # It may need a lock that the first holds at this step.

    fired = in_background(interrupted, step, first, second).result(SOON)
    return (errors[0], others[0].exception(SOON)) if fired else None


@pytest.mark.parametrize("release", ["release", "release_async"])
def test_a_release_from_another_thread_ends_the_wait_with_an_error(kind, enter, release):
    bulkhead, bodies = kind.create(1, 5), []
    holder = kind.run()
    permit = bulkhead.permit(timeout=60)
    waiter = in_background(enter, permit, bodies)
    kind.settles_at(1, 1)
    behind = kind.queue()
    releasing = permit.release if release == "release" else lambda: asyncio.run(permit.release_async())
    in_background(releasing).result(SOON)
    error = waiter.exception(SOON)
    assert bodies == []
    assert isinstance(error, RuntimeError)
    kind.settles_at(1, 1)
    holder.finish()
    behind.runs()


def test_a_release_at_any_step_of_a_call_to_a_full_bulkhead_never_runs_the_body(kind, enter):
    bulkhead, bodies = kind.create(1, 5), []
    kind.run()
    for step in itertools.count():
        permit = bulkhead.permit(timeout=0.005)
        errors = interleave(step, partial(enter, permit, bodies), permit.release)
        assert bodies == [], step
        kind.settles_at(1, 0)
        if errors is None:
            break
        assert errors[1] is None
    assert step > 20


def test_a_release_at_any_step_of_a_call_that_fits_leaks_nothing(kind, enter):
    bulkhead = kind.create(2, 5)
    bystander = kind.run()
    for step in itertools.count():
        permit = bulkhead.permit()
        errors = interleave(step, partial(enter, permit, []), permit.release)
        kind.settles_at(1, 0)
        if errors is None:
            break
        assert not isinstance(errors[0], BulkheadTimeoutError)
        assert errors[1] is None
    assert step > 20
    assert bystander.permit.counted


def test_a_grant_at_any_step_of_the_release_of_a_waiting_permit_leaks_nothing(kind, enter):
    bulkhead = kind.create(1, 5)
    for step in itertools.count():
        holder, permit = bulkhead.acquire(), bulkhead.permit(timeout=60)
        waiter = in_background(enter, permit, [])
        kind.settles_at(1, 1)
        errors = interleave(step, permit.release, holder.release)
        assert isinstance(waiter.exception(SOON), RuntimeError | None)
        holder.release()
        kind.settles_at(0, 0)
        if errors is None:
            break
        assert errors == (None, None)
    assert step > 3


def test_two_threads_that_enter_one_permit_run_at_most_one_body(kind, enter):
    bulkhead = kind.create(2, 5)
    for step in itertools.count():
        permit, bodies = bulkhead.permit(), []
        errors = interleave(step, partial(enter, permit, bodies), partial(enter_in_thread, permit, bodies))
        assert bodies in ([], [True]), step
        kind.settles_at(0, 0)
        if errors is None:
            break
        assert any(isinstance(error, RuntimeError) for error in errors)
    assert step > 20


def test_an_acquired_permit_that_was_released_cannot_be_entered(kind, enter):
    permit, bodies = kind.create(1).acquire(), []
    permit.release()
    with pytest.raises(RuntimeError):
        enter(permit, bodies)
    assert bodies == []


def test_an_acquired_permit_cannot_be_entered_by_a_second_block_and_the_first_keeps_it(kind, enter):
    bodies = []
    with kind.create(1).acquire() as permit:
        assert isinstance(in_background(enter, permit, bodies).exception(SOON), RuntimeError)
        assert bodies == []
        assert permit.counted
        assert kind.use() == (1, 0)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_permit_cannot_be_copied_or_pickled(kind, duplicate):
    bulkhead = kind.create(2)
    with bulkhead.permit() as entered, bulkhead.acquire() as acquired:
        for permit in (entered, acquired, bulkhead.permit()):
            with pytest.raises(TypeError, match=r"(?i)permit"):
                duplicate(permit)
        assert kind.use() == (2, 0)
