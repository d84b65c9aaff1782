"""Calls that cannot get their slots by waiting. pool/lua/modules/nesting.lua has the same rules, and why."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from bulkheads.errors import Reason
from bulkheads.local.key_limits import LimitsByKey
from bulkheads.local.queue import arrival_of
from bulkheads.spec import Limits, Rate
from bulkheads.waiting.call import Call
from bulkheads.waiting.ticket import Ticket

MOST_NESTED_WAITERS = 500


def _can_fit(
    limits: Limits, key_limits: LimitsByKey, call: Call, in_use: int, key_in_use: int
) -> tuple[bool, bool]:
    """In the pool, and within its key. A limit of 0 only pauses."""
    return (
        not 0 < limits.max_parallelization < in_use + call.weight,
        not 0 < key_limits[call.key].max_parallelization < key_in_use + call.weight,
    )


def _is_affordable(call: Call, rates: Sequence[Rate]) -> bool:
    return all(call.cost.get(rate.name, 1) <= rate.limit for rate in rates)


def never_fits(limits: Limits, key_limits: LimitsByKey, call: Call) -> Reason | None:
    fits_pool, fits_key = _can_fit(limits, key_limits, call, 0, 0)
    if fits_pool and fits_key and call.cost:
        fits_pool = _is_affordable(call, limits.rates)
        fits_key = _is_affordable(call, key_limits[call.key].rates)
    if not (fits_pool and fits_key):
        return Reason.KEY_TOO_HEAVY if fits_pool else Reason.TOO_HEAVY
    of_own_key = 0 if call.key is None else call.enclosing_keys.get(call.key, 0)
    return None if all(_can_fit(limits, key_limits, call, call.enclosing, of_own_key)) else Reason.NESTED


def find_deadlocked(limits: Limits, key_limits: LimitsByKey, waiters: Sequence[Ticket]) -> list[Ticket]:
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
            fits_pool, fits_key = _can_fit(limits, key_limits, ticket.call, blocked, blocked_by_key[key])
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
