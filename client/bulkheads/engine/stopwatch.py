"""Timing this process's bodies, for an adaptive limit.

The process times them itself, because Redis would also count the network and the wait in `all_of`.
pool/lua/modules/adaptive.lua adds up the reports, and `Work` in pool/state.py says what their figures mean.
"""

import math
from collections import defaultdict
from typing import Any

from bulkheads.engine.table import TicketTable
from bulkheads.waiting.ticket import HOLDING, Ticket

# A report goes with a batch that is sent anyway, if it can.
_SHORTEST_INTERVAL = 0.1
_LONGEST_INTERVAL = 0.25


class Stopwatch:
    def __init__(self, table: TicketTable, now: float) -> None:
        self._table = table
        self._reported_at = now
        self._work: defaultdict[str, float] = defaultdict(float)

    @property
    def has_news(self) -> bool:
        return bool(self._work)

    def count_overload(self) -> None:
        self._work["overloaded"] += 1

    def stop(self, ticket: Ticket, now: float) -> None:
        """Call it as the ticket leaves, before it is removed."""
        if (began := self._beginning(ticket)) > now:
            return
        work, weight, seconds = self._work, ticket.call.weight, now - began
        work["busy"] += weight * (now - max(began, self._reported_at))
        if ticket.is_overloaded:
            work["busy"] -= weight * seconds
        else:
            work["calls"] += 1
            work["slots"] += weight
            work["held"] += weight * seconds
            work["squares"] += weight * seconds * seconds

    def is_overdue(self, now: float) -> bool:
        return self.has_news and now >= self._reported_at + _LONGEST_INTERVAL

    def add_report(self, extras: dict[str, Any], now: float) -> None:
        if now < self._reported_at + _SHORTEST_INTERVAL or "work" in extras:
            return
        work, self._work = self._work, defaultdict(float)
        for ticket in self._table.in_state(HOLDING):
            if (began := self._beginning(ticket)) < now:
                work["busy"] += ticket.call.weight * (now - max(began, self._reported_at))
        self._reported_at = now
        if work:
            extras["work"] = work

    def _beginning(self, ticket: Ticket) -> float:
        """Of its body. It is infinite for one that has not begun."""
        is_running = ticket.state is HOLDING and ticket not in self._table.unclaimed
        return ticket.since + ticket.postponed if is_running else math.inf
