"""Several permits for one block."""

import asyncio
import itertools
import math
import time
from contextlib import ExitStack
from functools import partial

import pytest

from bulkheads import (
    Bulkhead,
    BulkheadNotFoundError,
    BulkheadRejectedError,
    BulkheadTimeoutError,
    BulkheadUnavailableError,
    LocalBulkhead,
    PerKey,
    Rate,
    all_of,
    current_permit,
    telemetry,
)
from bulkheads.testing import StandIns
from tests.support.background import in_background
from tests.support.interrupts import interrupted
from tests.support.pools import Pools
from tests.support.scripted import ScriptedProcess
from tests.support.waiting import collect_garbage, wait_until, wait_until_async


def use(*bulkheads):
    return [((status := each.status()).in_use, status.queued) for each in bulkheads]


def settles_at(bulkheads, *uses):
    wait_until(lambda: use(*bulkheads) == list(uses), message=lambda: f"{uses}, not {use(*bulkheads)}")


@pytest.fixture
def create(pools_or_none):
    """Makes bulkheads of each kind. Fails a test that leaves a permit or a place in one."""
    made = []

    def create(name, size=1, queue=10, **limits):
        make = partial(pools_or_none.create, name) if pools_or_none else partial(LocalBulkhead, name=name)
        made.append(make(size, queue, **limits))
        return made[-1]

    yield create
    settles_at(made, *[(0, 0)] * len(made))


def run_in_thread(block, body=lambda permits: permits):
    with block as permits:
        return body(permits)


def run_in_task(block, body=lambda permits: permits):
    async def task():
        async with block as permits:
            return body(permits)

    return asyncio.run(task())


@pytest.fixture(params=[run_in_thread, run_in_task], ids=["threads", "asyncio"])
def run(request):
    """Enters a block, and returns what `body` makes of its permits."""
    return request.param


@pytest.fixture
def outcomes():
    heard = []
    hook = telemetry.add_hook(lambda each: heard.append((each.bulkhead.rpartition("/")[2], each.result)))
    yield heard
    telemetry.remove_hook(hook)


def test_the_block_holds_every_permit_and_gets_them_in_the_order_given(create, run, outcomes):
    a, b, c = (create(name, 5) for name in "abc")
    given = c.permit(weight=3), a.permit(), b.permit(weight=2)

    seen = run(all_of(*given), lambda permits: (permits, use(a, b, c), current_permit()))

    assert seen == (given, [(1, 0), (2, 0), (3, 0)], given[-1])
    assert sorted(outcomes) == [("a", "ran"), ("b", "ran"), ("c", "ran")]


def test_a_shared_and_a_local_bulkhead_go_together(pools, run):
    both = pools.create("shared", 1), LocalBulkhead(1)

    assert run(all_of(*(each.permit() for each in both)), lambda _: use(*both)) == [(1, 0), (1, 0)]
    settles_at(both, (0, 0), (0, 0))


def test_no_permits_at_all_is_an_empty_block(run):
    assert run(all_of()) == ()


def test_an_exception_in_the_body_passes_through_and_all_are_released(create, run):
    with pytest.raises(ZeroDivisionError):
        run(all_of(create("a").permit(), create("b").permit()), lambda _: 1 / 0)


# Order.


def taken_first(x, y):
    """Which of two bulkheads of one slot a caller waits for first, whichever way round it names them."""
    found = set()
    for given in ((x, y), (y, x)):
        with x.permit(), y.permit():
            caller = in_background(run_in_thread, all_of(*(each.permit() for each in given)))
            found.add(wait_until(lambda: next((each for each in (x, y) if each.status().queued), None)))
        caller.result(15)
    (first,) = found
    return first


def test_permits_are_taken_in_the_order_of_their_full_names(pools):
    a = pools.create("a", 1, 1)
    pools.create("z", 1, 1)
    z = Bulkhead(f"{pools.namespace}/z", client=pools.client)
    pools.create("y", 1, 1)
    y = Bulkhead("y", client=pools.client)

    assert taken_first(a, z) is a
    assert taken_first(z, y) is y
    assert taken_first(y, Bulkhead(f"{pools.namespace}/z", client=pools.client)) is y


def test_local_bulkheads_of_one_name_have_one_order():
    assert taken_first(LocalBulkhead(1, 1), LocalBulkhead(1, 1))


def test_bulkheads_of_one_name_on_two_servers_have_one_order(pools, redis_server):
    with Pools(redis_server.url) as others:
        others.namespace = pools.namespace
        others.create("db", 1, 1)
        here, there = pools.create("db", 1, 1), Bulkhead(f"{pools.namespace}/db", client=others.client)

        assert taken_first(here, there)


PROGRAM = """
    import os
    from bulkheads import Bulkhead, BulkheadTimeoutError, all_of

    first, second = map(Bulkhead, os.environ["NAMES"].split())
    with first.permit():
        say("holds its first")
        cue("go on")
        try:
            with second.permit(timeout=0.5):
                say("nested", "ran")
        except BulkheadTimeoutError:
            say("nested", "timed out")
        cue("use all_of")
    for _ in range(200):
        with all_of(first.permit(), second.permit(), timeout=30):
            pass
"""


def test_two_programs_that_deadlock_with_nested_blocks_do_not_with_all_of(pools, tmp_path):
    both = pools.create("a", 1, 5), pools.create("b", 1, 5)
    with ExitStack() as stack:
        programs = [
            stack.enter_context(ScriptedProcess(tmp_path / names, PROGRAM, {**pools.env, "NAMES": names}))
            for names in ("a b", "b a")
        ]
        for program in programs:
            program.hear("holds its first")
        for program in programs:
            program.cue("go on")
        assert [program.hear("nested") for program in programs] == ["timed out", "timed out"]

        # The same moment again: both programs are waiting when both slots come free.
        holders = [in_background(each.acquire) for each in both]
        settles_at(both, (1, 1), (1, 1))
        for program in programs:
            program.cue("use all_of")
        permits = [holder.result(15) for holder in holders]
        wait_until(lambda: sum(each.status().queued for each in both) == 2)
        for permit in permits:
            permit.release()
        for program in programs:
            program.wait_exit()
    assert [each.status().admitted for each in both] == [402, 402]


# Two permits of one bulkhead.


def test_two_keys_of_one_bulkhead_are_taken_in_one_order(create, run):
    accounts = create("accounts", 10, per_key=PerKey(1))

    with accounts.permit(key="x"), accounts.permit(key="y"):
        transfers = [
            in_background(run, all_of(*(accounts.permit(key=key) for key in keys))) for keys in ("xy", "yx")
        ]
        settles_at([accounts], (2, 2))

    assert all(transfer.result(15) for transfer in transfers)


def test_two_permits_that_cannot_fit_together_are_rejected_without_waiting(create, run):
    db = create("db", 3)

    with pytest.raises(BulkheadRejectedError) as refusal:
        run(all_of(db.permit(weight=2), db.permit(weight=2), timeout=math.inf))

    assert refusal.value.reason == "nested"


# Refusals, timeouts, cancellations and interrupts.


def test_a_refusal_gives_back_what_was_taken_and_asks_for_no_more(create, run, outcomes):
    a, full, z = create("a"), create("full", 0, 0), create("z")

    with pytest.raises(BulkheadRejectedError) as refusal:
        run(all_of(z.permit(), full.permit(context="mine"), a.permit()))

    assert (refusal.value.bulkhead, refusal.value.context) == (full.name, "mine")
    assert sorted(outcomes) == [("a", "cancelled"), ("full", "refused")]
    assert z.status().admitted == 0


def test_an_unknown_bulkhead_gives_back_the_others(pools, run):
    a = pools.create("a", 1)

    with pytest.raises(BulkheadNotFoundError):
        run(all_of(a.permit(), Bulkhead("missing", client=pools.client).permit()))

    settles_at([a], (0, 0))


def test_a_permit_whose_body_never_ran_spends_nothing_of_any_rate(create, run):
    rates = [Rate("requests", 1, 3600), Rate("tokens", 100, 3600, burst=100)]
    llm, narrow = create("llm", rates=rates), create("narrow")

    def call():
        return run(all_of(llm.permit(cost={"tokens": 100}), narrow.permit(), timeout=0))

    with narrow.permit(), pytest.raises(BulkheadRejectedError) as refusal:
        call()
    assert refusal.value.bulkhead == narrow.name

    assert call()
    settles_at([llm], (0, 0))
    assert llm.status().rates_used == {"requests": 1, "tokens": 100}


def test_a_body_that_begins_late_counts_in_the_window_in_which_it_begins(create, run):
    llm, slow = create("llm", rates=[Rate("tokens", 100, 1, burst=100)]), create("slow")

    with slow.permit():
        caller = in_background(run, all_of(llm.permit(cost={"tokens": 100}), slow.permit()))
        settles_at([llm, slow], (1, 0), (1, 1))
        wait_until(lambda: llm.status().rates_used == {"tokens": 0})
        let_go = time.monotonic()
    caller.result(15)

    with llm.permit(cost={"tokens": 100}):
        assert time.monotonic() >= let_go + 1


def test_a_body_that_begins_late_is_charged_once_and_can_be_settled(create, run):
    llm, slow = create("llm", rates=[Rate("tokens", 1000, 3600, burst=1000)]), create("slow")

    with slow.permit():
        block = all_of(llm.permit(cost={"tokens": 100}), slow.permit())
        caller = in_background(run, block, lambda permits: permits[0].settle({"tokens": 30}))
        settles_at([llm, slow], (1, 0), (1, 1))
        time.sleep(0.05)
    caller.result(15)

    settles_at([llm], (0, 0))
    assert llm.status().rates_used == {"tokens": 30}


def test_waiting_for_another_permit_is_reported_as_waiting_and_not_as_holding(create, run):
    a, slow, heard = create("a"), create("slow"), {}
    hook = telemetry.add_hook(lambda outcome: heard.update({outcome.bulkhead: outcome}))
    try:
        with slow.permit():
            caller = in_background(run, all_of(a.permit(), slow.permit()))
            settles_at([a, slow], (1, 0), (1, 1))
            time.sleep(0.1)
            let_go = time.monotonic()
        caller.result(15)
    finally:
        telemetry.remove_hook(hook)

    assert heard[a.name].wait >= 0.1
    assert heard[a.name].hold <= time.monotonic() - let_go


@pytest.mark.parametrize(
    ("queue_timeout", "own", "overall"),
    [(0.01, None, None), (3600, 0.01, None), (3600, None, 0.01), (3600, 0.01, 3600), (3600, math.inf, 0.01)],
)
def test_the_first_timeout_to_end_refuses_the_call(create, queue_timeout, own, overall):
    a, closed = create("a"), create("closed", 0, queue_timeout=queue_timeout)

    with pytest.raises(BulkheadTimeoutError):
        run_in_thread(all_of(a.permit(), closed.permit(timeout=own), timeout=overall))


def test_the_timeout_takes_the_place_of_queue_timeout(create, run):
    a = create("a", queue_timeout=0.01)

    with a.permit():
        caller = in_background(run, all_of(a.permit(), timeout=30))
        settles_at([a], (1, 1))
        with pytest.raises(BulkheadTimeoutError):
            in_background(a.acquire).result(15)

    assert caller.result(15)


def test_a_later_permit_gets_only_the_time_that_is_left(create, run, monkeypatch):
    a, closed = create("a"), create("closed", 0)
    now = 0
    monkeypatch.setattr("bulkheads.api.all_of.monotonic", lambda: now)

    with a.permit():
        caller = in_background(run, all_of(a.permit(), closed.permit(), timeout=3600))
        settles_at([a], (1, 1))
        now = 3601

    with pytest.raises(BulkheadTimeoutError, match="closed"):
        caller.result(15)


def test_a_cancellation_at_any_step_of_a_task_leaves_nothing_behind(create):
    a, b = create("a"), create("b")

    async def call():
        async with block:
            await asyncio.sleep(0)

    async def is_cancelled_after(steps):
        task = asyncio.create_task(call())
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    for steps in itertools.count():
        # It is kept, so that no permit is saved by being collected.
        block = all_of(a.permit(), b.permit())
        was_cancelled = asyncio.run(is_cancelled_after(steps))
        settles_at([a, b], (0, 0), (0, 0))
        if not was_cancelled:
            break
    assert steps > 1


def test_a_task_that_is_cancelled_while_it_waits_for_the_second_gives_back_the_first(create, outcomes):
    a, closed = create("a"), create("closed", 0)
    block = all_of(a.permit(), closed.permit())

    async def main():
        task = asyncio.create_task(block.__aenter__())
        await wait_until_async(lambda: use(a, closed) == [(1, 0), (0, 1)])
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    settles_at([a, closed], (0, 0), (0, 0))
    assert sorted(outcomes) == [("a", "cancelled"), ("closed", "cancelled")]


def test_an_interrupt_anywhere_leaks_nothing():
    a, b = LocalBulkhead(1, name="a"), LocalBulkhead(1, name="b")

    for step in itertools.count():
        fired = interrupted(step, lambda: run_in_thread(all_of(b.permit(), a.permit()), bool))
        if use(a, b) != [(0, 0), (0, 0)]:
            collect_garbage()
        assert use(a, b) == [(0, 0), (0, 0)]
        if not fired:
            break

    assert step > 40


def test_no_body_begins_on_a_permit_that_was_lost_while_it_waited_for_another(create, run, outcomes):
    brief, slow = create("brief", max_hold=1), create("slow")
    first = brief.permit(context="mine")

    with slow.permit():
        caller = in_background(run, all_of(first, slow.permit()))
        wait_until(lambda: first.lost)

    with pytest.raises(BulkheadUnavailableError, match=r"brief .* lost") as refusal:
        caller.result(15)
    assert refusal.value.context == "mine"
    assert sorted(outcomes) == [("brief", "refused"), ("slow", "cancelled"), ("slow", "ran")]


def test_no_body_begins_on_a_permit_that_another_thread_has_released(create, run):
    a, slow = create("a"), create("slow")
    first = a.permit()

    with slow.permit():
        caller = in_background(run, all_of(first, slow.permit()))
        settles_at([a, slow], (1, 0), (1, 1))
        first.release()

    with pytest.raises(RuntimeError, match="released while its caller waited"):
        caller.result(15)


def test_in_an_outage_each_bulkhead_follows_its_own_policy(run):
    fallback = LocalBulkhead(1)
    falls_back, allows = Bulkhead("a", when_unavailable=fallback), Bulkhead("b", when_unavailable="allow")
    with StandIns() as stand_ins, ExitStack() as outage:
        for name in "abc":
            outage.enter_context(stand_ins.declare(name, 1).unavailable())

        block = all_of(allows.permit(), falls_back.permit())
        assert run(block, lambda permits: (permits[0].counted, use(fallback))) == (False, [(1, 0)])
        with pytest.raises(BulkheadUnavailableError):
            run(all_of(falls_back.permit(), Bulkhead("c").permit()))

    assert use(fallback) == [(0, 0)]


# Inside the block.


def test_the_block_encloses_calls_to_each_of_its_bulkheads_and_then_ends(create):
    a, b, outer = create("a"), create("b"), create("outer")

    with outer.permit() as around:
        with all_of(b.permit(), a.permit()):
            for bulkhead in (a, b):
                with pytest.raises(BulkheadRejectedError) as refusal, bulkhead.permit():
                    pass
                assert refusal.value.reason == "nested"
        assert current_permit() is around
        with pytest.raises(BulkheadRejectedError), all_of(b.permit(), a.permit(), outer.permit()):
            pass
        assert current_permit() is around


def test_a_block_in_a_generator_does_not_enclose_its_consumer(create):
    def items():
        with all_of(create("a").permit(), create("b").permit()) as (_, last):
            for _ in range(2):
                yield current_permit() is last

    assert [(inside, current_permit()) for inside in items()] == [(True, None)] * 2


def test_one_permit_may_be_released_early(create):
    a, b = create("a"), create("b")

    with all_of(a.permit(), b.permit()) as (first, _):
        first.release()
        settles_at([a, b], (0, 0), (1, 0))


# Bad input.


def test_bad_arguments_are_named_before_anything_is_taken():
    db = LocalBulkhead(5)
    permit = db.permit()

    with pytest.raises(TypeError, match=r"permit\(\), not LocalBulkhead"):
        all_of(db)
    with pytest.raises(TypeError, match=r"permit\(\), not list"):
        all_of([permit])
    with pytest.raises(ValueError, match="one permit twice"):
        all_of(permit, permit)
    with pytest.raises(ValueError, match="timeout"):
        all_of(permit, timeout=-1)
    assert db.status().admitted == 0
    with db.acquire() as held, pytest.raises(TypeError, match=r"not acquire\(\)"):
        all_of(held)


def test_a_permit_that_is_in_use_is_refused_and_left_alone(run):
    a, b = LocalBulkhead(1, name="a"), LocalBulkhead(1, name="b")

    with b.permit() as held:
        with pytest.raises(RuntimeError, match="a permit is for one block"):
            run(all_of(a.permit(), held))
        assert use(a, b) == [(0, 0), (1, 0)]
