"""The check of progress: while a healthy worker's caller waits, few slots may be idle. It does no I/O.

A slot is idle if no body uses it. A worker that is killed, frozen, cut off or blocked may keep the slots that
it was using, and a few more. Any further idle slot is a shortfall. Slots are always changing hands, so a
shortfall counts only if it lasts: one instant without it ends it.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import accumulate, groupby, pairwise
from operator import attrgetter
from typing import NamedTuple

from tests.chaos.workload import LEASE

LASTING = 2
"""The seconds for which a shortfall must last."""
SPARE_IF_KILLED = 1
SPARE_IF_STALLED = 3
"""The slots that a worker may keep beyond its running bodies."""

# Free slots may be held for a stalled worker for so long, before it is passed over.
_HELD_FOR = 0.5
# After a fault or a recovery, the time to reconnect and to give back what is no longer used.
_BACK_WITHIN = 1.5
# A slot that was in use so shortly before a fault may be in a grant or a release that the fault stops.
_IN_FLIGHT_FOR = 0.25
# The slots that may be changing hands on an idle machine, even at the best instant.
_HAND_OFFS = 1
# On a loaded one, each process that a hand-off passes through may wake as late as bodies do. They are the
# proxy, Redis, the proxy again, and the next holder.
_WAKE_UPS_IN_A_HAND_OFF = 4


class Shortfall(NamedTuple):
    pool: int
    start: float
    end: float
    idle: float
    allowed: float
    cap: float
    """The last three are means over that time."""

    def __str__(self):
        return (
            f"pool {self.pool:.0f} had {self.idle:.1f} of {self.cap:.0f} slots idle, "
            f"with {self.allowed:.1f} allowed, for {self.end - self.start:.1f} s from {self.start:.3f}"
        )


@dataclass
class Verdict:
    shortfalls: list[Shortfall] = field(default_factory=list)
    seconds: float = 0
    """The time in which a shortfall could have been found: it was long enough, and not all was allowed."""
    seconds_under_fault: float = 0


class _Level:
    """A sum over time, of amounts that are given as (start, end, amount)."""

    def __init__(self, spans):
        changes = defaultdict(int)
        for start, end, amount in spans:
            if start < end:
                changes[start] += amount
                changes[end] -= amount
        self.times = sorted(changes)
        self._values = [0, *accumulate(changes[time] for time in self.times)]

    def at(self, time):
        return self._values[bisect_right(self.times, time)]

    def peak(self, start, end):
        return max(self._values[bisect_right(self.times, start) : bisect_right(self.times, end) + 1])


class _Fault(NamedTuple):
    pid: int
    start: float
    end: float
    spare: int


class _Instant(NamedTuple):
    """How the pool stood from `start` until `end`."""

    start: float
    end: float
    cap: int
    idle: int
    allowed: float
    is_judged: bool
    is_under_fault: bool


class _StrickenWorker:
    """One worker, from a fault until it is back. Faults that follow closely add to the first."""

    def __init__(self, faults, calls, history, now, all_running):
        self.pid, self.start, self.end = faults[0].pid, faults[0].start, _back_at(faults)
        self.faults = faults
        calls = [call for call in calls if call.pid == self.pid]
        self.waiting = _Level(_wait(call, history, now) for call in calls)
        self.running = _Level(_body(call, history, now) for call in calls if call.started)
        ran = sorted((call for call in calls if call.started), key=attrgetter("started"))
        self._unreleased = _Level((call.started, call.returned or math.inf, 1) for call in ran)
        # When a call is admitted, Redis has had all the releases that came before the call.
        self._starts = [call.started for call in ran]
        self._released_up_to = list(accumulate((call.called for call in ran), max, initial=self.start))
        self._spare = _Level(
            (fault.start, self.end, fault.spare + _in_flight(all_running, fault.start)) for fault in faults
        )

    def may_keep_idle(self, time):
        """It may keep the most that it has used at once since its releases were last known to arrive."""
        since = self._released_up_to[bisect_right(self._starts, time)]
        return self._unreleased.peak(since, time) - self.running.at(time) + self._spare.at(time)


def judge(pool, calls, history, now):
    """`calls` are all those of one pool, whose calls have no keys or weights."""
    verdict = Verdict()
    for judged in _lasting(_instants(pool, calls, history, now), attrgetter("is_judged")):
        verdict.seconds += judged[-1].end - judged[0].start
        verdict.seconds_under_fault += sum(each.end - each.start for each in judged if each.is_under_fault)
        for short in _lasting(judged, lambda instant: instant.idle > instant.allowed):
            means = (_mean(short, name) for name in ("idle", "allowed", "cap"))
            verdict.shortfalls.append(Shortfall(pool, short[0].start, short[-1].end, *means))
    return verdict


def _mean(run, name):
    return sum(getattr(each, name) * (each.end - each.start) for each in run) / (run[-1].end - run[0].start)


def _lasting(instants, condition):
    """The unbroken runs of instants that meet the condition for long enough."""
    for is_met, group in groupby(instants, condition):
        run = list(group)
        if is_met and run[-1].end - run[0].start >= LASTING:
            yield run


def _instants(pool, calls, history, now):
    running = _Level(_body(call, history, now) for call in calls if call.started)
    waiting = _Level(_wait(call, history, now) for call in calls)
    first, last = min(call.called for call in calls), max(waiting.times, default=0)
    stricken = [
        _StrickenWorker(faults, calls, history, now, running)
        for faults in _runs_of_faults(history)
        if faults[0].start < last and _back_at(faults) > first
    ]
    faults = [fault for worker in stricken for fault in worker.faults]
    under_fault = _Level((fault.start, fault.end, 1) for fault in faults)
    unjudged = _Level(
        [(each.start, each.end + _BACK_WITHIN, 1) for each in (*history.recoveries, *history.total_outages)]
        + [(fault.start, fault.start + _HELD_FOR, 1) for fault in faults]
    )
    late = _lateness(calls, stricken)
    caps = [(size.asked, end, size.cap) for size, end in history.spans(pool) if end > first]

    times = {time for level in (running, waiting, under_fault, unjudged) for time in level.times}
    times |= {worker.end for worker in stricken} | {time for *span, _ in caps for time in span}
    for start, end in pairwise(sorted(time for time in times if first <= time <= last)):
        workers = [worker for worker in stricken if worker.start <= start < worker.end]
        # During a resize, either size may be in force.
        cap = min(cap for asked, until, cap in caps if asked <= start < until)
        allowed = _HAND_OFFS + _WAKE_UPS_IN_A_HAND_OFF * late.at(start)
        allowed += sum(worker.may_keep_idle(start) for worker in workers)
        healthy_waiters = waiting.at(start) - sum(worker.waiting.at(start) for worker in workers)
        in_stricken_bodies = sum(worker.running.at(start) for worker in workers)
        is_judged = healthy_waiters > 0 and not unjudged.at(start) and allowed + in_stricken_bodies < cap
        yield _Instant(
            start, end, cap, cap - running.at(start), allowed, is_judged, under_fault.at(start) > 0
        )


def _body(call, history, now):
    return call.started, call.ended or history.deaths.get(call.pid, now), 1


def _wait(call, history, now):
    return call.called, call.started or call.returned or history.deaths.get(call.pid, now), 1


def _in_flight(running, time):
    just_before = math.nextafter(time, 0)
    return running.peak(time - _IN_FLIGHT_FOR, just_before) - running.at(just_before)


def _lateness(calls, stricken):
    """How many healthy workers' bodies were overdue, as a moving mean. It measures the machine's load."""

    def is_healthy(call):
        return not any(
            worker.pid == call.pid and worker.start < call.ended and call.started < worker.end
            for worker in stricken
        )

    return _Level(
        (call.ended - LASTING / 2, call.ended + LASTING / 2, (call.ended - call.due) / LASTING)
        for call in calls
        if call.ended > call.due > 0 and is_healthy(call)
    )


def _runs_of_faults(history):
    """Each worker's faults, in lists within which it had no time to come back."""
    stalls = (*history.freezes, *history.blocked_loops, *history.network_faults, *history.strays)
    faults = [_Fault(spell.pid, spell.start, spell.end, SPARE_IF_STALLED) for spell in stalls]
    faults += [_Fault(pid, death, death + LEASE, SPARE_IF_KILLED) for pid, death in history.deaths.items()]
    runs = []
    for fault in sorted(faults):
        if runs and runs[-1][0].pid == fault.pid and fault.start < _back_at(runs[-1]):
            runs[-1].append(fault)
        else:
            runs.append([fault])
    return runs


def _back_at(faults):
    return max(fault.end for fault in faults) + _BACK_WITHIN
