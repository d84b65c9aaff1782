"""Noticing a permit that was dropped while it was held."""

import logging
from typing import Any
from weakref import ref

from bulkheads.api import blocks
from bulkheads.runtime.threads import log_later
from bulkheads.waiting.sites import describe
from bulkheads.waiting.ticket import UNCOUNTED, Ticket


class PermitReference(ref[Any]):
    """A ticket's weak reference to its permit, which ends the ticket if the permit is collected.

    A release drops the reference. Unlike `__del__`, it then runs no code, in which a KeyboardInterrupt would
    be lost.
    """

    __slots__ = ("ticket",)

    ticket: Ticket


def on_dropped(reference: PermitReference) -> None:
    ticket = reference.ticket
    blocks.forget(ticket)
    if ticket.state is not UNCOUNTED:
        ticket.gate.leave(ticket, may_wait=False)
        log_later(
            logging.WARNING,
            "a permit of bulkhead %s was dropped without being released; it was taken at %s",
            ticket.gate.name,
            describe(ticket.site),
        )
