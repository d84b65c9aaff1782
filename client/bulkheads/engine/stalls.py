"""Giving back the grants of callers that are not running, as in a blocked event loop.

Redis cannot see this, because the process goes on renewing. modules/stalls.lua deals with one that does not.
"""

from bulkheads.engine.table import TicketTable
from bulkheads.waiting.ticket import WAITING, Ticket

STALLED_AFTER = 0.5
"""A grant that has not been claimed by then has a caller that is not running."""

# A loop that is only slow must still make progress, so it keeps a few slots for longer.
_SLOTS_KEPT = 3
_KEPT_FOR = 3.0


def overdue_grants(table: TicketTable, now: float) -> list[Ticket]:
    overdue, slots = [], 0
    # A copy, because callers claim without the lock.
    for ticket in list(table.unclaimed):
        if now >= ticket.since + STALLED_AFTER:
            slots += ticket.call.weight
            if slots > _SLOTS_KEPT or now >= ticket.since + _KEPT_FOR:
                overdue.append(ticket)
    return overdue


def set_aside_stalled(table: TicketTable, wanting_in_pool: int, now: float) -> bool:
    """If anybody else wants a slot, set aside the overdue grants, and the waiters of the same threads.

    Returns whether it did.
    """
    grants = overdue_grants(table, now)
    threads = {ticket.thread for ticket in grants}
    waiters = [ticket for ticket in table.in_state(WAITING) if ticket.thread in threads]
    if not grants or wanting_in_pool <= len(waiters):
        return False
    for ticket in grants + waiters:
        table.set_aside(ticket)
    return True
