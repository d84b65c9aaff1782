"""The waiters of a local pool, in order, and the use of each key."""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from dataclasses import dataclass, field
from operator import attrgetter

from bulkheads.spec import MAX_PRIORITY
from bulkheads.waiting.call import Call
from bulkheads.waiting.ticket import Ticket

# A waiter's order is its rank and then the number of its arrival, in one integer.
_ARRIVALS = 1 << 64
_NESTED_RANKS = 1000

_order = attrgetter("order")


def order_for(call: Call, arrival: int) -> int:
    """Nested calls go first, the lighter before the heavier, and then the others by priority."""
    nested_rank = min(call.weight, _NESTED_RANKS - 1) - _NESTED_RANKS
    return (nested_rank if call.enclosing else MAX_PRIORITY - call.priority) * _ARRIVALS + arrival


def arrival_of(waiter: Ticket) -> int:
    return waiter.order % _ARRIVALS


def is_ahead(waiter: Ticket, call: Call) -> bool:
    """Whether a new call may neither pass the waiter nor displace it."""
    return bool(waiter.call.enclosing) or waiter.call.priority >= call.priority


@dataclass(slots=True)
class KeyUse:
    """One key's slots and waiters."""

    in_use: int = 0
    waiters: list[Ticket] = field(default_factory=list)
    head: Ticket | None = None
    """Its waiter that is listed as eligible."""


class Queue:
    def __init__(self, key_limit: float = math.inf) -> None:
        self.waiters: list[Ticket] = []
        self.eligible: list[Ticket] = []
        """Those without a key, and those that are first within their key and fit its limit."""
        self.keys: dict[str, KeyUse] = {}
        self.key_limit = key_limit

    def add(self, ticket: Ticket) -> None:
        insort(self.waiters, ticket, key=_order)
        if (key := ticket.call.key) is None:
            insort(self.eligible, ticket, key=_order)
        else:
            insort(self.keys.setdefault(key, KeyUse()).waiters, ticket, key=_order)
            self._update_eligible(key)

    def remove(self, ticket: Ticket) -> None:
        _remove(self.waiters, ticket)
        if (key := ticket.call.key) is None:
            _remove(self.eligible, ticket)
        else:
            _remove(self.keys[key].waiters, ticket)
            self._update_eligible(key)

    def nested(self) -> list[Ticket]:
        return self.waiters[: bisect_left(self.waiters, 0, key=_order)]

    def count_use(self, key: str, slots: int) -> None:
        (self.keys.get(key) or self.keys.setdefault(key, KeyUse())).in_use += slots
        self._update_eligible(key)

    def _update_eligible(self, key: str) -> None:
        use = self.keys[key]
        head = use.waiters[0] if use.waiters else None
        if head is not None and use.in_use + head.call.weight > self.key_limit:
            head = None
        if head is not use.head:
            if use.head is not None:
                _remove(self.eligible, use.head)
            if head is not None:
                insort(self.eligible, head, key=_order)
            use.head = head
        if not use.in_use and not use.waiters:
            del self.keys[key]


def _remove(tickets: list[Ticket], ticket: Ticket) -> None:
    del tickets[bisect_left(tickets, ticket.order, key=_order)]
