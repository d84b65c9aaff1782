"""Calls that cannot get their slots by waiting. pool/lua/modules/nesting.lua has the same rules, and why."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from bulkheads.errors import Reason
from bulkheads.local.queue import arrival_of
from bulkheads.spec import Limits
from bulkheads.waiting.call import Call
from bulkheads.waiting.ticket import Ticket

MOST_NESTED_WAITERS = 500


def _can_fit(limits: Limits, call: Call, in_use: int, key_in_use: int) -> tuple[bool, bool]:
    """In the pool, and within its key. A limit of 0 only pauses."""
    key_limit = (limits.per_key and call.key is not None and limits.per_key.max_parallelization) or 0
    return (
        not 0 < limits.max_parallelization < in_use + call.weight,
        not 0 < key_limit < key_in_use + call.weight,
    )


def never_fits(limits: Limits, call: Call) -> Reason | None:
    fits_pool, fits_key = _can_fit(limits, call, 0, 0)
    if not (fits_pool and fits_key):
        return Reason.KEY_TOO_HEAVY if fits_pool else Reason.TOO_HEAVY
    of_own_key = 0 if call.key is None else call.enclosing_keys.get(call.key, 0)
    return None if all(_can_fit(limits, call, call.enclosing, of_own_key)) else Reason.NESTED


def find_deadlocked(limits: Limits, waiters: Sequence[Ticket]) -> list[Ticket]:
    """Of these nested waiters, in order, those that must be turned away for the others to get a turn."""
    left, deadlocked = list(waiters), []
    blocked = sum(ticket.call.enclosing for ticket in left)
    blocked_by_key: Counter[Any] = Counter()
    for each in left:
        blocked_by_key.update(each.call.enclosing_keys)

    def next_to_run() -> Ticket | None:
        full_keys = set()
        for ticket in left:
            key = ticket.call.key
            fits_pool, fits_key = _can_fit(limits, ticket.call, blocked, blocked_by_key[key])
            if fits_key and key not in full_keys:
                return ticket if fits_pool else None
            full_keys.add(key)
        return None

    while left:
        if (ticket := next_to_run()) is None:
            deadlocked.append(ticket := max(left, key=arrival_of))
        left.remove(ticket)
        blocked -= ticket.call.enclosing
        blocked_by_key.subtract(ticket.call.enclosing_keys)
    return deadlocked
