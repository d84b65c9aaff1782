"""Turning a session's calls away, each with the error that says why."""

import math
from collections.abc import Iterable

from bulkheads.engine.availability import Availability
from bulkheads.engine.extras import Extras
from bulkheads.engine.table import TicketTable
from bulkheads.errors import BulkheadNotFoundError, BulkheadUnavailableError, Reason, rejection
from bulkheads.pool import messages
from bulkheads.spec import Limits
from bulkheads.waiting.ticket import HOLDING, NEW, SENT, UNANSWERED, UNCOUNTED, Ticket

_REASONS = {reason.value.encode(): reason for reason in Reason}


class Refusals:
    def __init__(self, name: str, table: TicketTable, availability: Availability, extras: Extras) -> None:
        self._name, self._table, self._availability, self._extras = name, table, availability, extras
        self.queue_held_until = -math.inf
        """When the rate or the pause that holds up the whole queue ends, as the pool last said."""

    def by_pool(self, ticket: Ticket, outcome: bytes, limits: Limits, retry_after: float = 0.0) -> None:
        if outcome == messages.NOT_FOUND:
            self._availability.on_deleted()
            self._table.refuse(ticket, BulkheadNotFoundError(self._name))
        else:
            # A reason that a later version added is still a rejection.
            reason = _REASONS.get(outcome, Reason.FULL)
            self._table.refuse(ticket, rejection(self._name, reason, limits, retry_after))

    def by_deadline(self, limits: Limits, now: float) -> None:
        for ticket in self._table.deadlines.due(now):
            if self._availability.is_obstructed and ticket.state in (NEW, SENT):
                self._table.refuse(ticket, self._availability.error())
            else:
                if not ticket.call.job:
                    self._extras.tally(Reason.TIMEOUT.value)
                retry_after = max(ticket.held_until, self.queue_held_until) - now
                self._table.refuse(ticket, rejection(self._name, Reason.TIMEOUT, limits, retry_after))

    def by_failure(self, tickets: Iterable[Ticket], limits: Limits, now: float) -> None:
        """Redis cannot decide these. Those that may wait for it are held instead."""
        availability = self._availability
        lets_all_run = availability.is_outage and limits.mode == "Observe"
        for ticket in tickets:
            if ticket.state not in UNANSWERED:
                pass
            elif availability.holds(ticket, now) and not lets_all_run:
                self._table.deadlines.add(ticket, limits.queue_timeout)
            else:
                self._table.refuse(ticket, availability.error())
                if lets_all_run:
                    ticket.state = UNCOUNTED

    def by_closing(self, cause: str) -> None:
        for ticket in list(self._table.open):
            if ticket.state is HOLDING and not self._table.set_aside(ticket):
                self._table.take_back(ticket, cause)
            else:
                self._table.refuse(ticket, BulkheadUnavailableError(self._name, cause, misconfigured=True))
