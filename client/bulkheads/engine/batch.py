"""One script call of a session, from when it is built until its reply."""

from collections.abc import Sequence

from bulkheads.pool import messages
from bulkheads.waiting.ticket import Ticket


class Batch:
    __slots__ = ("arguments", "arrivals", "first_index", "number", "sent", "settlements")

    def __init__(
        self,
        number: int,
        sent: float,
        arguments: messages.Arguments,
        arrivals: Sequence[Ticket] = (),
        settlements: Sequence[messages.Settlement] = (),
        first_index: int | None = None,
    ) -> None:
        self.number, self.sent, self.arguments, self.arrivals = number, sent, arguments, arrivals
        self.settlements = settlements
        self.first_index = first_index
        """Where it starts, if it is a restatement."""
