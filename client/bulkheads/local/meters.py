"""The arithmetic of one rate, in microseconds. meters.lua and windows.lua have the same, and say why."""

import math
from functools import lru_cache
from typing import NamedTuple

from bulkheads.spec import Rate

LONG_AGO = -(10**15)

_PAIRS_IN_A_WINDOW = 120
_BURSTS_IN_A_LIMIT = 20
_MARGINS_IN_A_PERIOD = 64
_LONGEST_MARGIN = 1_000_000


class Pace(NamedTuple):
    limit: int
    per: int
    burst: int
    interval: float
    """The time in which one unit leaks."""
    margin: int
    """How late a full window opens for a waiter."""


@lru_cache(maxsize=4096)
def pace_of(rate: Rate) -> Pace:
    per, usual_burst = round(rate.per * 1000) * 1000, max(1, rate.limit // _BURSTS_IN_A_LIMIT)
    burst = rate.burst or usual_burst
    interval = per / (rate.limit - min(burst, usual_burst) + 1)
    return Pace(rate.limit, per, burst, interval, min(per // _MARGINS_IN_A_PERIOD, _LONGEST_MARGIN))


class Meter:
    """What was spent of one rate, by the pool or by one key."""

    __slots__ = ("at", "debt", "opened", "total", "window")

    def __init__(self) -> None:
        self.debt = 0.0
        self.at = self.opened = LONG_AGO
        self.window: list[tuple[int, int]] = []
        """Pairs of a time, and the cost of what started then or shortly before."""
        self.total = 0
        """The sum of those costs."""

    def ready_at(self, pace: Pace, cost: int, pause_end: int, now: int, is_waiter: bool) -> int:
        head_start = max(pace.burst - cost, 0) * pace.interval
        ready = now + math.ceil(self._time_to_rest(pace, pause_end, now) - head_start)
        over = self.total + cost - pace.limit
        if over > 0:
            for started, spent in self.window:
                if (over := over - spent) <= 0:
                    return max(ready, started + pace.per + (pace.margin if is_waiter else 0))
        return ready

    def spend(self, pace: Pace, cost: int, pause_end: int, now: int) -> None:
        self.debt, self.at = max(self._time_to_rest(pace, pause_end, now), 0) / pace.interval + cost, now
        window, self.total = self.window, self.total + cost
        if window and (now - self.opened) * _PAIRS_IN_A_WINDOW < pace.per:
            window[-1] = now, window[-1][1] + cost
        else:
            while window and window[0][0] + pace.per + pace.margin <= now:
                self.total -= window.pop(0)[1]
            window.append((now, cost))
            self.opened = now

    def refund(self, pace: Pace, cost: int, started: int, now: int) -> None:
        """Give back part of what a call spent at `started`, unless that has left the window."""
        if started + pace.per <= now:
            return
        for position, (time, spent) in enumerate(self.window):
            if time >= started:
                cost = min(cost, spent)
                self.window[position], self.debt = (time, spent - cost), max(self.debt - cost, 0)
                self.total -= cost
                return

    def used(self, pace: Pace, now: int) -> int:
        return sum(spent for started, spent in self.window if started + pace.per > now)

    def _time_to_rest(self, pace: Pace, pause_end: int, now: int) -> float:
        by_debt = self.at - now + min(self.debt * pace.interval, pace.per)
        return max(by_debt, pause_end - now + (pace.burst - 1) * pace.interval)
