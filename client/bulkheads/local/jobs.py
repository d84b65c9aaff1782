"""The jobs of a local pool: their places and turns. pool/lua/modules/jobs.lua has the same rules."""

import math
import time
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from bulkheads.local.key_limits import LimitsByKey
from bulkheads.spec import Limits, PerKey, Rate
from bulkheads.waiting.call import Call
from bulkheads.waiting.jobs import (
    HOLDS_IN_THE_MEAN,
    LATE_AFTER,
    MOST_JOBS,
    OVERDUE_KEPT,
    QUIET_AFTER,
    Outlook,
)
from bulkheads.waiting.ticket import WAITING, Ticket

_MONOTONIC_ZERO = time.time() - time.monotonic()


def place_at(now: float) -> int:
    """Places are times of day, so that they mean the same in the next process that a job comes to."""
    return round((now + _MONOTONIC_ZERO) * 1e6)


class _Remembered(NamedTuple):
    state: str
    """'waiting' in the queue, 'away' in its broker, or 'overdue' if it has not come back in time."""
    key: str | None
    priority: int
    ends: float
    by_key: bool


class Jobs:
    def __init__(self) -> None:
        self.waiting: Counter[str | None] = Counter()
        """How many of each key are in the queue."""
        self.all_waiting = 0
        self._jobs: dict[int, _Remembered] = {}
        self._timers: list[tuple[float, int]] = []
        self._line: list[tuple[int, int]] = []
        """The negated priority and the place of each that is waiting or away."""
        self._key_lines: dict[str | None, list[tuple[int, int]]] = {}
        self._lengths: list[int] = []

        # What was measured of the present backlog.
        self._hold = self._started = self._tried = 0.0
        self._holds = self._floor = self._admitted = 0
        self._ends = -math.inf

    def set_limits(self, limits: Limits, key_limits: LimitsByKey) -> None:
        self._limits, self._key_limits, per_key = limits, key_limits, limits.per_key or PerKey()
        has_key_limits = per_key.max_parallelization is not None or per_key.rates or per_key.overrides
        self._keys_matter = bool(has_key_limits) or limits.order == "FairShare"

    def on_try(self, place: int, now: float, admitted: int) -> bool:
        """Returns whether no job had come for a while."""
        self._sweep(now)
        if now >= self._ends:
            self._hold, self._holds, self._floor = 0, 0, place_at(now)
            self._started, self._admitted, self._tried = now, admitted, now
        was_quiet = now - self._tried >= QUIET_AFTER
        self._tried = now
        if place:
            self._floor, self._ends = min(self._floor, place), max(self._ends, now + LATE_AFTER)
            self.forget(place)
        return was_quiet

    def on_start(self, place: int, now: float, admitted: int) -> None:
        # A slot stood free and none of them came for it. Their queue may have been purged.
        if self.on_try(place, now, admitted) and not place:
            self._floor = place_at(now)
        self._started, self._admitted = now, admitted

    def on_end(self, ticket: Ticket, state: str, now: float) -> None:
        """A try has left the queue, or has given its permit back."""
        place = ticket.call.job.place if ticket.call.job else 0
        if state is WAITING:
            self.forget(place)
        elif place and now < self._ends:
            self._holds = min(self._holds + 1, HOLDS_IN_THE_MEAN)
            self._hold += (max(now - ticket.since, 0.001) - self._hold) / self._holds

    def remember(self, place: int, state: str, call: Call, ends: float) -> None:
        self.forget(place)
        self._ends = max(self._ends, ends)
        if state != "away" or len(self._jobs) < MOST_JOBS:
            self._list(place, _Remembered(state, call.key, call.priority, ends, self._keys_matter), 1)

    def forget(self, place: int) -> None:
        if job := self._jobs.get(place):
            self._list(place, job, -1)

    def describe(self, now: float) -> tuple[int, float]:
        """How many are away or overdue, and the seconds since the oldest of them first came."""
        self._sweep(now)
        places = [place for place, job in self._jobs.items() if job.state != "waiting"]
        return len(places), max(place_at(now) - min(places), 0) / 1e6 if places else 0.0

    def outlook(self, call: Call, place: int, now: float, admitted: int) -> Outlook:
        limits, is_fair = self._limits, self._limits.order == "FairShare"
        ahead, key_rounds, key_time = self._count_ahead(self._line, call, place), 0, 0.0
        if self._keys_matter:
            own_line, own_limits = self._key_lines.get(call.key, []), self._key_limits[call.key]
            own = self._count_ahead(own_line, call, place)
            key_rounds, key_time = _time_for(own, call, own_limits.max_parallelization, own_limits.rates)

            def other_lines(length: int) -> int:
                return len(self._lengths) - bisect_left(self._lengths, length) - (len(own_line) >= length)

            # Other keys' jobs may be held back, or have had their share. At the least, each takes turns.
            turns = own // (own_limits.share if is_fair else 1) + 1
            ahead = min(ahead, own + other_lines(1) + other_lines(turns) * (turns - 1))
        rounds, rate_time = _time_for(ahead, call, limits.max_parallelization, limits.rates)
        return Outlook(
            max(rounds, key_rounds),
            max(rate_time, key_time),
            self._hold,
            now - self._started,
            ahead > self.all_waiting,
            not self.all_waiting and admitted > self._admitted,
        )

    def _count_ahead(self, line: list[tuple[int, int]], call: Call, place: int) -> int:
        def before(order: int) -> int:
            return bisect_left(line, (-call.priority, order))

        return before(0) + max(before(place) - before(self._floor), 0)

    def _sweep(self, now: float) -> None:
        while self._timers and self._timers[0][0] <= now:
            job = self._jobs[place := self._timers[0][1]]
            self._list(place, job, -1)
            if job.state == "away":
                self._list(place, job._replace(state="overdue", ends=job.ends + OVERDUE_KEPT), 1)

    def _list(self, place: int, job: _Remembered, sign: int) -> None:
        if sign > 0:
            self._jobs[place] = job
        else:
            del self._jobs[place]
        _change(self._timers, (job.ends, place), sign)
        if job.state == "overdue":
            return
        if job.state == "waiting":
            self.waiting[job.key] += sign
            self.all_waiting += sign
            if not self.waiting[job.key]:
                del self.waiting[job.key]
        _change(self._line, (-job.priority, place), sign)
        if not job.by_key:
            return
        own_line = self._key_lines.pop(job.key, [])
        if own_line:
            _change(self._lengths, len(own_line), -1)
        _change(own_line, (-job.priority, place), sign)
        if own_line:
            _change(self._lengths, len(own_line), 1)
            self._key_lines[job.key] = own_line


def _change(ordered: list[Any], item: Any, sign: int) -> None:
    if sign > 0:
        insort(ordered, item)
    else:
        del ordered[bisect_left(ordered, item)]


def _time_for(ahead: int, call: Call, slots: float, rates: Sequence[Rate]) -> tuple[int, float]:
    """How many times the jobs ahead fill these slots, and the seconds that they take in these rates."""
    rounds = 0 if slots == math.inf else ahead // max(int(slots) // call.weight, 1)
    times = [
        (ahead * call.cost.get(rate.name, 1) - (rate.burst or rate.limit / 20)) * rate.per / rate.limit
        for rate in rates
    ]
    return rounds, max([0.0, *times])
