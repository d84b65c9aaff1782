"""The order of keys under fair share. pool/lua/modules/fair_share.lua has the same rules, and says why."""

from bisect import bisect_left, insort
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bulkheads.local.key_limits import UNLIMITED, LimitsByKey
from bulkheads.local.queue import KeyUse, Queue, rank_of
from bulkheads.local.timing import Timing
from bulkheads.spec import MAX_KEY_LENGTH
from bulkheads.waiting.call import Call
from bulkheads.waiting.ticket import Ticket

# Calls without a key count as this one. It is too long for any caller to have.
_NO_KEY = "\U0010ffff" * (MAX_KEY_LENGTH + 1)

_COSTS_IN_THE_MEAN = 1024
_SHORTEST_STEP = 0.01
_LEAST_TO_SWEEP = 64
_DIGITS = 6

_Entry = tuple[Any, ...]


@dataclass(slots=True)
class _Turn:
    number: float
    is_newcomer: bool
    owed: float = 0.0
    """What `settle` added to its key's calls or gave back, in turns."""


@dataclass(slots=True)
class Turns:
    """All that fair share remembers. It outlives a queue that is built afresh."""

    served: float = 0.0
    clock: float = 0.0
    furthest: float = 0.0
    bottleneck: str | None = None
    mean_costs: dict[str, tuple[float, int]] = field(default_factory=dict)
    """For each rate, with the count of starts behind it."""
    of_key: dict[str, _Turn] = field(default_factory=dict)


class FairQueue(Queue):
    def __init__(self, key_limits: LimitsByKey, timing: Timing, turns: Turns) -> None:
        super().__init__(key_limits, timing)
        key_limits[_NO_KEY] = UNLIMITED
        self._turns = turns
        self._by_load: list[_Entry] = []
        self._by_turn: list[_Entry] = []
        self._by_waiters: list[_Entry] = []
        self._entries: dict[str, list[tuple[list[_Entry], _Entry]]] = {}
        """Where each key stands in those three."""
        self._sweep_at = 2 * len(turns.of_key) + _LEAST_TO_SWEEP

    def key_of(self, call: Call) -> str:
        return _NO_KEY if call.key is None else call.key

    def first_eligible(self) -> Ticket:
        first: Ticket = (self._by_turn if self._turns.bottleneck else self._by_load)[0][-1]
        return first

    def set_bottleneck(self, rate_name: str | None) -> bool:
        was_slots, self._turns.bottleneck = self._turns.bottleneck is None, rate_name
        return was_slots != (rate_name is None)

    def waiter_to_displace(self, call: Call) -> Ticket | None:
        if (outranked := super().waiter_to_displace(call)) or not self._by_waiters:
            return outranked
        most, key = self._by_waiters[-1]
        last = self.keys[key].waiters[-1]
        may_go = not (last.call.enclosing or last.call.job) and last.call.priority <= call.priority
        return last if may_go and most > len(self.use_of(call).waiters) + 1 else None

    def add(self, ticket: Ticket) -> None:
        turns, key = self._turns, self.key_of(ticket.call)
        if not self.waiters:
            turns.served = turns.clock = turns.furthest
        use, turn = self.use_of(ticket.call), turns.of_key.get(key)
        if not use.waiters and turn and turn.number > turns.clock:
            turn.number, turn.owed = turn.number + turn.owed / self.key_limits[key].share, 0.0
            turns.furthest = max(turns.furthest, turn.number)
        if not use.waiters and not (turn and turn.number > turns.clock):
            self._begin_waiting(key, use)
        super().add(ticket)

    def take_turn(self, ticket: Ticket) -> None:
        turns, key = self._turns, self.key_of(ticket.call)
        turn, size = turns.of_key[key], 1.0
        if rate_name := turns.bottleneck:
            cost, (mean, count) = (
                ticket.call.cost.get(rate_name, 1),
                turns.mean_costs.get(rate_name, (0.0, 0)),
            )
            count = min(count + 1, _COSTS_IN_THE_MEAN)
            mean += (cost - mean) / count
            turns.mean_costs[rate_name] = mean, count
            owing = cost / max(mean, 1) + turn.owed
            size = min(max(owing, _SHORTEST_STEP), _COSTS_IN_THE_MEAN)
            turn.owed = min(owing - size, 0)
        step = size / self.key_limits[key].share
        turns.served = max(turns.served, turn.number)
        turns.clock = max(turns.clock, turns.served) + (step / len(self.eligible) if turn.is_newcomer else 0)
        turn.number, turn.is_newcomer = turns.served + step, False
        turns.furthest = max(turns.furthest, turn.number)

    def settle_turn(self, call: Call, real: Mapping[str, int]) -> None:
        turns = self._turns
        name, turn = turns.bottleneck, turns.of_key.get(self.key_of(call))
        if turn and name is not None and name in real and name in turns.mean_costs:
            mean, _ = turns.mean_costs[name]
            turn.owed += (real[name] - call.cost.get(name, 1)) / max(mean, 1)

    def _begin_waiting(self, key: str, use: KeyUse) -> None:
        turns = self._turns
        if len(turns.of_key) >= self._sweep_at and self.is_built:
            turns.of_key = {name: turn for name, turn in turns.of_key.items() if self._matters(name, turn)}
            self._sweep_at = 2 * len(turns.of_key) + _LEAST_TO_SWEEP
        # One that holds slots has just had a turn.
        is_newcomer = not use.in_use or turns.bottleneck is not None
        number = turns.clock + (0 if is_newcomer else 1 / self.key_limits[key].share)
        turns.of_key[key], turns.furthest = _Turn(number, is_newcomer), max(turns.furthest, number)

    def _matters(self, key: str, turn: _Turn) -> bool:
        return key in self.keys or turn.number > self._turns.clock

    def _on_updated(self, key: str, use: KeyUse) -> None:
        for entries, entry in self._entries.pop(key, ()):
            del entries[bisect_left(entries, entry)]
        if not use.waiters:
            return
        if key not in self._turns.of_key:
            self._begin_waiting(key, use)
        listed: list[tuple[list[_Entry], _Entry]] = [(self._by_waiters, (len(use.waiters), key))]
        self._entries[key] = listed
        if head := use.head:
            load = round(use.in_use / self.key_limits[key].share, _DIGITS)
            rank, turn = rank_of(head), round(self._turns.of_key[key].number, _DIGITS)
            listed.append((self._by_load, (rank, load, turn, head.order, head)))
            listed.append((self._by_turn, (rank, turn, head.order, head)))
        for entries, entry in listed:
            insort(entries, entry)
