"""The waiters of a local pool, in order, and the use of each key."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from bulkheads.local.key_limits import LimitsByKey
from bulkheads.local.timing import Timing
from bulkheads.spec import MAX_PRIORITY
from bulkheads.waiting.call import Call
from bulkheads.waiting.ticket import HOLDING, WAITING, Ticket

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


def rank_of(waiter: Ticket) -> int:
    return waiter.order // _ARRIVALS


def is_ahead(waiter: Ticket, call: Call) -> bool:
    """Whether a new call may neither pass the waiter nor displace it."""
    return bool(waiter.call.enclosing) or waiter.call.priority >= call.priority


@dataclass(slots=True)
class KeyUse:
    """One key's slots and waiters."""

    in_use: int = 0
    waiters: list[Ticket] = field(default_factory=list)
    is_listed: bool = False
    """Whether it had waiters when it was last updated."""
    head: Ticket | None = None
    """Its waiter that is listed as eligible."""
    held_until: float | None = None
    """When its own rate or pause lets its first waiter start, if only that stands in the way."""


_IDLE_KEY = KeyUse()


class Queue:
    """In order of priority and then of arrival."""

    def __init__(self, key_limits: LimitsByKey, timing: Timing) -> None:
        self.waiters: list[Ticket] = []
        self.eligible: list[Ticket] = []
        """Those without a key, and those that are first within their key and fit its limits."""
        self.keys: dict[str, KeyUse] = {}
        self.key_limits = key_limits
        self.is_built = False
        self._timing = timing
        self._held_keys: list[tuple[float, str]] = []

    def build(self, tickets: Iterable[Ticket]) -> None:
        """Take over the holders and waiters of an earlier queue."""
        for ticket in sorted(tickets, key=lambda ticket: ticket.state is WAITING):
            if ticket.state is HOLDING:
                self.hold(ticket)
            else:
                self._insert(ticket)
        self.is_built = True

    def key_of(self, call: Call) -> str | None:
        """What the call is counted under."""
        return call.key

    def use_of(self, call: Call) -> KeyUse:
        return _IDLE_KEY if (key := self.key_of(call)) is None else self.keys.get(key, _IDLE_KEY)

    def nested(self) -> list[Ticket]:
        return self.waiters[: bisect_left(self.waiters, 0, key=_order)]

    def has_order(self, order: int) -> bool:
        position = bisect_left(self.waiters, order, key=_order)
        return position < len(self.waiters) and self.waiters[position].order == order

    # Who goes first.

    def first_eligible(self) -> Ticket:
        return self.eligible[0]

    def set_bottleneck(self, rate_name: str | None) -> bool:
        """Say which rate is scarce, or None if slots are. Returns whether the order has changed with it."""
        return False

    def take_turn(self, ticket: Ticket) -> None:
        """The first eligible waiter is about to start."""

    def settle_turn(self, call: Call, real: Mapping[str, int]) -> None:
        """A call that has had its turn really cost this."""

    def waiter_to_displace(self, call: Call) -> Ticket | None:
        """Who makes room for the call when the whole queue is full."""
        return outranked_by(call, self.waiters)

    # Changes.

    def add(self, ticket: Ticket) -> None:
        self._insert(ticket)

    def remove(self, ticket: Ticket) -> None:
        _remove(self.waiters, ticket)
        if (key := self.key_of(ticket.call)) is None:
            _remove(self.eligible, ticket)
        else:
            _remove(self.keys[key].waiters, ticket)
            self.update(key)

    def hold(self, ticket: Ticket) -> None:
        if (key := self.key_of(ticket.call)) is not None:
            (self.keys.get(key) or self.keys.setdefault(key, KeyUse())).in_use += ticket.call.weight
            self.update(key)

    def release(self, ticket: Ticket) -> None:
        if (key := self.key_of(ticket.call)) is not None:
            self.keys[key].in_use -= ticket.call.weight
            self.update(key)

    def wake_held_keys(self) -> float:
        """Make those eligible whose time has come. Returns when the next one's does."""
        held = self._held_keys
        while held and held[0][0] <= self._timing.now:
            self.update(held[0][1])
        return held[0][0] if held else math.inf

    def update(self, key: str) -> None:
        """Work out afresh which waiter of a key is eligible."""
        use = self.keys[key]
        if use.waiters or use.is_listed:
            self._list_first_waiter(key, use)
            self._on_updated(key, use)
            use.is_listed = bool(use.waiters)
        if not use.in_use and not use.waiters:
            del self.keys[key]

    def _list_first_waiter(self, key: str, use: KeyUse) -> None:
        head, held_until = use.waiters[0] if use.waiters else None, None
        if head and use.in_use + head.call.weight > self.key_limits[key].max_parallelization:
            head = None
        if head and self._timing.is_on and (obstacle := self._timing.in_key(head.call, is_waiter=True)):
            head, held_until = None, obstacle.ends
        if head is not use.head:
            if use.head is not None:
                _remove(self.eligible, use.head)
            if head is not None:
                insort(self.eligible, head, key=_order)
        if use.held_until is not None:
            del self._held_keys[bisect_left(self._held_keys, (use.held_until, key))]
        if held_until is not None:
            insort(self._held_keys, (held_until, key))
        use.head, use.held_until = head, held_until

    def _on_updated(self, key: str, use: KeyUse) -> None:
        """For an order that lists the keys in further ways."""

    def _insert(self, ticket: Ticket) -> None:
        insort(self.waiters, ticket, key=_order)
        if (key := self.key_of(ticket.call)) is None:
            insort(self.eligible, ticket, key=_order)
        else:
            insort(self.keys.setdefault(key, KeyUse()).waiters, ticket, key=_order)
            self.update(key)


def outranked_by(call: Call, waiters: list[Ticket]) -> Ticket | None:
    """The last of these waiters that is no job, if the call has a higher priority."""
    for waiter in reversed(waiters):
        if is_ahead(waiter, call):
            break
        if not waiter.call.job:
            return waiter
    return None


def _remove(tickets: list[Ticket], ticket: Ticket) -> None:
    del tickets[bisect_left(tickets, ticket.order, key=_order)]
