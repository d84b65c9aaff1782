"""The check of progress notices idle slots, and allows a fault no more than it may cost."""

import math

import pytest

from tests.chaos import checker
from tests.chaos.history import History, Recovery, Size, Spell
from tests.chaos.witness import Call
from tests.chaos.workload import LEASE

CAP, HEALTHY, STRICKEN, OTHER = 20, 1, 2, 3
START, FAULT, END = 1, 10, 30
HAND_OFFS = 1
STALLS = ["freezes", "blocked_loops", "network_faults", "strays"]


def bodies(count, started, ended, *, pid=HEALTHY, late=0):
    """A body that never ended has `ended=0`."""
    call = Call(pid, 0, 0, 1, math.inf, started, started, math.inf, ended, ended, due=max(ended - late, 0))
    return [call] * count


def waiter(called=START, returned=END, *, pid=HEALTHY):
    return [Call(pid, 0, 0, 1, math.inf, called, returned=returned)]


def full_but_for(idle, start, end, *, slots=CAP):
    """A healthy worker uses `slots`, but leaves `idle` of them between `start` and `end`."""
    return bodies(slots - idle, START, END) + bodies(idle, START, start) + bodies(idle, end, END)


def judge(calls, *, resizes=(), steady_pools=(0,), **history):
    sizes = [Size(0, CAP, math.inf, 0, 0), *resizes]
    return checker.check(calls, History(sizes, **history), END, steady_pools)


def kinds(calls, **history):
    return [violation.kind for violation in judge(calls, **history).violations]


def verdict(is_violation):
    return ["idle slots"] if is_violation else []


@pytest.mark.parametrize(
    ("idle", "seconds", "is_violation"),
    [(0, 10, False), (HAND_OFFS, 10, False), (HAND_OFFS + 1, 2.1, True), (CAP, 1.9, False), (CAP, 2.1, True)],
)
def test_without_a_fault_only_hand_offs_may_leave_slots_idle_for_long(idle, seconds, is_violation):
    assert kinds(full_but_for(idle, FAULT, FAULT + seconds) + waiter()) == verdict(is_violation)


def test_one_full_instant_ends_a_shortfall():
    assert kinds(full_but_for(5, 10, 13) + bodies(5, 11.5, 11.501) + waiter()) == []


def test_only_steady_pools_are_judged():
    assert kinds(full_but_for(CAP, 10, 20) + waiter(), steady_pools=()) == []


def test_idle_slots_are_wrong_only_while_a_healthy_workers_caller_waits():
    calls, freezes = full_but_for(15, 10, 20), [Spell(STRICKEN, 5, 25)]
    assert kinds(calls + waiter(START, 11), freezes=freezes) == []
    assert kinds(calls + waiter(6, 24, pid=STRICKEN), freezes=freezes) == []
    assert kinds(calls + waiter(6, 24), freezes=freezes) == ["idle slots"]


@pytest.mark.parametrize(("more", "is_violation"), [(1, False), (2, True)])
def test_a_killed_worker_may_keep_its_running_bodies_slots_and_one_more(more, is_violation):
    calls = bodies(4, START, 0, pid=STRICKEN) + bodies(4, FAULT + LEASE, END) + waiter()
    calls += full_but_for(HAND_OFFS + more, FAULT + 0.1, FAULT + LEASE, slots=CAP - 4)
    assert kinds(calls, deaths={STRICKEN: FAULT}) == verdict(is_violation)


def test_a_killed_worker_may_not_keep_them_long_after_its_lease():
    calls = bodies(4, START, 0, pid=STRICKEN) + bodies(CAP - 4, START, END) + waiter()
    assert kinds(calls, deaths={STRICKEN: FAULT}) == ["idle slots"]


@pytest.mark.parametrize("stall", STALLS)
@pytest.mark.parametrize(("more", "is_violation"), [(3, False), (4, True)])
@pytest.mark.parametrize("bodies_end", [FAULT + 0.1, 20], ids=["its bodies end", "its bodies go on"])
def test_a_stalled_worker_may_keep_its_running_bodies_slots_and_three_more(
    stall, more, is_violation, bodies_end
):
    calls = bodies(4, START, bodies_end, pid=STRICKEN) + bodies(4, 20, END) + waiter()
    calls += full_but_for(HAND_OFFS + more, FAULT + 0.1, 20, slots=CAP - 4)
    assert kinds(calls, **{stall: [Spell(STRICKEN, FAULT, 20)]}) == verdict(is_violation)


@pytest.mark.parametrize(("more", "is_violation"), [(6, False), (7, True)])
def test_the_allowances_of_two_workers_add_up(more, is_violation):
    calls = full_but_for(HAND_OFFS + more, FAULT + 0.1, 20) + waiter()
    freezes = [Spell(STRICKEN, FAULT, 20), Spell(OTHER, FAULT, 20)]
    assert kinds(calls, freezes=freezes) == verdict(is_violation)


@pytest.mark.parametrize(("idle_from", "is_violation"), [(FAULT - 0.1, False), (FAULT - 1, True)])
def test_slots_in_flight_when_a_fault_begins_may_be_kept(idle_from, is_violation):
    calls = full_but_for(8, idle_from, 20) + waiter()
    assert kinds(calls, freezes=[Spell(STRICKEN, FAULT, 20)]) == verdict(is_violation)


@pytest.mark.parametrize(("seconds", "is_violation"), [(2.4, False), (2.6, True)])
def test_free_slots_may_be_held_briefly_for_a_worker_that_has_just_stalled(seconds, is_violation):
    calls = full_but_for(CAP, FAULT + 0.01, FAULT + seconds) + waiter()
    assert kinds(calls, freezes=[Spell(STRICKEN, FAULT, 20)]) == verdict(is_violation)


@pytest.mark.parametrize(("death", "is_violation"), [(12.1, False), (14, True)])
def test_a_worker_killed_before_it_could_reconnect_may_keep_what_it_had_not_released(death, is_violation):
    calls = bodies(6, START, FAULT + 0.1, pid=STRICKEN) + bodies(CAP - 6, START, END) + waiter()
    calls += bodies(6, death + LEASE, END)
    history = {"network_faults": [Spell(STRICKEN, FAULT, 12)], "deaths": {STRICKEN: death}}
    assert kinds(calls, **history) == verdict(is_violation)


@pytest.mark.parametrize(("called", "is_violation"), [(FAULT + 0.5, False), (FAULT + 1.5, True)])
def test_a_later_call_that_is_admitted_shows_that_a_workers_releases_arrived(called, is_violation):
    calls = bodies(9, START, FAULT + 1, pid=STRICKEN) + bodies(CAP - 9, START, END) + bodies(8, 20, END)
    later = bodies(1, FAULT + 2, END, pid=STRICKEN)[0]._replace(called=called)
    faults = [Spell(STRICKEN, FAULT, 20)]
    assert kinds([*calls, later, *waiter()], network_faults=faults) == verdict(is_violation)


@pytest.mark.parametrize("outage", ["recoveries", "total_outages"])
@pytest.mark.parametrize(("idle_until", "is_violation"), [(18, False), (19, True)])
def test_a_redis_fault_excuses_idle_slots_until_soon_after_it(outage, idle_until, is_violation):
    calls = full_but_for(CAP, FAULT, idle_until) + waiter()
    assert kinds(calls, **{outage: [Recovery(FAULT, 15)]}) == verdict(is_violation)


@pytest.mark.parametrize(("filled", "is_violation"), [(15.5, False), (16.5, True)])
def test_growth_must_be_used_once_it_is_enforced(filled, is_violation):
    growth = Size(0, CAP + 5, math.inf, asked=10, enforced=14)
    calls = bodies(CAP, START, END) + bodies(5, filled, END) + waiter()
    assert kinds(calls, resizes=[growth]) == verdict(is_violation)


@pytest.mark.parametrize(("drained", "is_violation"), [(10, False), (7, True)])
def test_a_shrink_excuses_idle_slots_once_it_is_asked_for(drained, is_violation):
    shrink = Size(0, CAP - 5, math.inf, asked=10, enforced=14)
    calls = bodies(CAP - 5, START, END) + bodies(5, START, drained) + waiter()
    assert kinds(calls, resizes=[shrink]) == verdict(is_violation)


@pytest.mark.parametrize(("late", "is_violation"), [(0.001, True), (0.02, False)])
def test_more_hand_offs_are_allowed_on_a_machine_that_wakes_bodies_late(late, is_violation):
    calls = waiter(5, 25)
    for step in range(4, 120):
        calls += bodies(CAP - 5, step / 4, (step + 1) / 4, late=late)
    assert kinds(calls) == verdict(is_violation)


def test_the_lateness_of_a_frozen_workers_bodies_is_not_taken_for_load():
    calls = bodies(4, START, 20, pid=STRICKEN, late=10) + bodies(4, 20, END) + waiter()
    calls += full_but_for(10, 17.5, 20, slots=CAP - 4)
    assert kinds(calls, freezes=[Spell(STRICKEN, FAULT, 20)]) == ["idle slots"]


def seconds_judged(calls, **history):
    tallies = judge(calls, **history).tallies
    return tallies[checker.JUDGED], tallies[checker.JUDGED_UNDER_FAULT]


def test_the_seconds_that_were_judged_are_tallied():
    calls = bodies(CAP, START, END) + waiter(2, 22)
    assert seconds_judged(calls) == (20, 0)
    assert seconds_judged(calls, freezes=[Spell(STRICKEN, FAULT, 15)]) == (19.5, 4.5)


def test_time_in_which_nothing_could_be_found_is_not_tallied():
    full, freezes = bodies(CAP, START, END), [Spell(STRICKEN, FAULT, 20)]
    assert seconds_judged(full, freezes=freezes) == (0, 0), "nobody waits"
    assert seconds_judged(full + waiter(12, 13.9), freezes=freezes) == (0, 0), "too short"
    assert seconds_judged(full + waiter(12, 18), freezes=freezes, recoveries=[Recovery(11, 17)]) == (0, 0)
    all_allowed = bodies(CAP - 2, START, END, pid=STRICKEN) + waiter(12, 18)
    assert seconds_judged(all_allowed, freezes=freezes) == (0, 0)
