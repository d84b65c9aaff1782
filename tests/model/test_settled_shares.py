"""Tenants that reserve more than they use, in simulated time. The model check holds the Lua to the same."""

import heapq
import itertools
import math
from collections import Counter
from random import Random

import pytest

from bulkheads import KeyOverride, Limits, PerKey, Rate
from bulkheads.local.rules import LocalPool
from bulkheads.waiting.call import Call
from bulkheads.waiting.ticket import HOLDING, Ticket

SHARES = {"flood": 1, "premium": 3, "acme": 1, "globex": 1}
CALLERS = {"flood": 50, "premium": 20, "acme": 10, "globex": 10, "quiet": 1}
LIMIT, RESERVED, MINUTES = 60_000, 1000, 5


class Simulation:
    """Each caller calls again when its body ends, and the quiet one after a rest."""

    def __init__(self, seed, used, rests):
        self._random, self._used, self._rests = Random(seed), used, rests
        self._now, self._events, self._numbers = 1.0, [], itertools.count()
        limits = Limits(
            20,
            100,
            queue_timeout=3600,
            order="FairShare",
            rates=[Rate("tokens", LIMIT, 60)],
            per_key=PerKey(overrides=[KeyOverride("premium", share=3)]),
        )
        self._pool = LocalPool("llm", limits, lambda: self._now)
        self.tokens, self.most_ahead, self._ahead = Counter(), Counter(), None
        for key in Counter(CALLERS).elements():
            self._after(10 if key == "quiet" else self._random.random(), self._call, key)
        while self._now < 60 * MINUTES:
            self._step()

    def _after(self, seconds, action, argument):
        heapq.heappush(self._events, (self._now + seconds, next(self._numbers), action, argument))

    def _step(self):
        if self._pool.due < self._events[0][0]:
            self._now = max(self._now, self._pool.due) + 1e-6
            self._pool.on_time(self._now)
        else:
            at, _, action, argument = heapq.heappop(self._events)
            self._now = max(self._now, at)
            action(argument)
        while self._pool.to_wake:
            self._start(self._pool.to_wake.pop(0))

    def _call(self, key):
        ticket = Ticket(Call(key=key, cost={"tokens": RESERVED}, timeout=math.inf), None)
        if key == "quiet":
            self._ahead = Counter()
        self._pool.arrive(ticket)
        if ticket.is_set and ticket not in self._pool.to_wake:
            self._start(ticket)

    def _start(self, ticket):
        assert ticket.state is HOLDING
        ticket.is_set, key = True, ticket.call.key
        if key == "quiet":
            self.most_ahead, self._ahead = self.most_ahead | self._ahead, None
        elif self._ahead is not None:
            self._ahead[key] += 1
        self._after(self._random.uniform(0.5, 2.5), self._end, ticket)

    def _end(self, ticket):
        key, used = ticket.call.key, round(self._used[ticket.call.key] * self._random.uniform(0.85, 1.15))
        ticket.settled = {"tokens": used}
        self.tokens[key] += used
        self._pool.depart(ticket)
        self._after(self._random.uniform(*self._rests) if key == "quiet" else 0, self._call, key)


@pytest.mark.parametrize("seed", range(3))
def test_a_quiet_key_waits_for_at_most_one_turn_of_each_busy_one(seed):
    run = Simulation(seed, dict.fromkeys(CALLERS, 300), rests=(2.5, 7.5))

    assert run.most_ahead <= Counter(SHARES)
    assert run.tokens.total() >= 0.9 * LIMIT * MINUTES


def test_a_rate_is_shared_by_what_calls_really_cost():
    run = Simulation(
        0, {"flood": 100, "premium": 300, "acme": 900, "globex": 300, "quiet": 300}, rests=(0, 0)
    )

    one_share = sum(run.tokens[key] for key in SHARES) / sum(SHARES.values())
    assert {key: run.tokens[key] / one_share for key in SHARES} == pytest.approx(SHARES, rel=0.05)
    # With one caller that never rests, it is busy too, and begins to wait anew for each call.
    assert 0.85 <= run.tokens["quiet"] / one_share <= 1.05
