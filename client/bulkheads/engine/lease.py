"""How long this process may count on its permits, by its own clock."""

import math

from bulkheads.engine.table import TicketTable
from bulkheads.waiting.ticket import HOLDING, Ticket

RENEWAL_INTERVAL = 1.0
"""pool/lua/core/constants.lua has the same figure, and all that follows from it."""

LAPSED = "Redis was not reached for a whole lease"

# The lease ends a little early here, in case this clock runs slower than Redis's.
LEASE_SHARE = 0.99


class Lease:
    def __init__(self) -> None:
        self.end = math.inf
        self._oldest_hold = -math.inf

    def lapse(self, table: TicketTable) -> None:
        """The holders stay open: they still run, and the pool will count them again."""
        for ticket in table.in_state(HOLDING):
            if not table.set_aside(ticket):
                ticket.lose(LAPSED)
        self.end = math.inf

    def overdue_holders(self, table: TicketTable, max_hold: float, now: float) -> list[Ticket]:
        """The caller must end them. It looks at each holder only when one can be due."""
        if now < self._oldest_hold + max_hold:
            return []
        holders = table.in_state(HOLDING)
        in_time = [ticket.since for ticket in holders if now < ticket.since + max_hold]
        overdue = [ticket for ticket in holders if now >= ticket.since + max_hold]
        if not overdue:
            self._oldest_hold = min(in_time, default=now)
        return overdue
