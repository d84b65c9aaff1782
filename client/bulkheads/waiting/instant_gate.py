"""A gate that counts nothing, and gives every call the same answer."""

import math
from asyncio import AbstractEventLoop
from collections.abc import Callable, Mapping
from time import monotonic

from bulkheads.errors import BulkheadError
from bulkheads.waiting.call import Call
from bulkheads.waiting.signals import Signal
from bulkheads.waiting.ticket import DONE, UNCOUNTED, Ticket


class InstantGate:
    """It refuses each call with a new `make_error()`, or without that lets each run uncounted."""

    rate_names: frozenset[str] = frozenset()

    def __init__(self, name: str, make_error: Callable[[], BulkheadError] | None = None) -> None:
        self.name = name
        self._make_error = make_error

    def enter(self, ticket: Ticket) -> None:
        if self._make_error:
            ticket.error, ticket.state = self._make_error(), DONE
        else:
            ticket.since, ticket.state = monotonic(), UNCOUNTED
        ticket.is_set = True

    def claim(self, ticket: Ticket) -> bool:
        return ticket.error is None

    def leave(self, ticket: Ticket, *, may_wait: bool) -> None:
        pass

    def wait(self, signal: Signal) -> bool:
        return True

    def wait_async(self, signal: Signal, loop: AbstractEventLoop) -> None:
        pass

    def expiry(self, ticket: Ticket) -> float:
        return math.inf

    def id_of(self, ticket: Ticket) -> str:
        return f"uncounted-{id(ticket):x}"

    def settle_late(self, ticket: Ticket, real: Mapping[str, int]) -> None:
        pass

    def report_deferral(self, call: Call, seconds: float | None) -> None:
        pass

    def report_overload(self, key: str | None, seconds: float) -> None:
        pass
