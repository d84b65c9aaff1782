"""The tickets that this process has open in one pool, and each way in which their state changes."""

from collections import deque
from collections.abc import Iterable

from bulkheads.errors import BulkheadError
from bulkheads.pool.messages import Settlement
from bulkheads.waiting.deadlines import Deadlines
from bulkheads.waiting.signals import Signal
from bulkheads.waiting.ticket import (
    DONE,
    HOLDING,
    NEW,
    SENT,
    SET_ASIDE,
    UNANSWERED,
    UNCOUNTED,
    WAITING,
    Ticket,
)

_INDEXED = (SENT, WAITING, SET_ASIDE, HOLDING)


class TicketTable:
    """Redis knows a ticket by its index here. Indexes are reused, so it can visit them by counting."""

    def __init__(self) -> None:
        self.open: dict[Ticket, None] = {}
        """Every open ticket, in order of arrival. With their states, it is all that `rebuild` needs."""
        self.by_index: list[Ticket | None] = []
        self.unsent: deque[Ticket] = deque()
        self.releases: list[int] = []
        """The indexes that Redis has yet to be told are free."""
        self.settlements: list[Settlement] = []
        """What released tickets really cost, where their callers said, until a batch takes it."""
        self.unclaimed: dict[Ticket, bool] = {}
        """Grants that their callers have yet to take up. Whoever pops one has it, so that needs no lock."""
        self.to_wake: list[Signal] = []
        self.deadlines = Deadlines()
        self._free: list[int] = []

    def find(self, index: int, batch: int) -> Ticket | None:
        ticket = self.by_index[index] if index < len(self.by_index) else None
        return ticket if ticket is not None and ticket.batch == batch else None

    def in_state(self, *states: str) -> list[Ticket]:
        return [ticket for ticket in self.open if ticket.state in states]

    def without_deadline_since(self, instant: float) -> list[Ticket]:
        return [
            each
            for each in self.in_state(NEW, SENT, WAITING)
            if not each.has_deadline and each.arrived <= instant
        ]

    def add(self, arrivals: Iterable[Ticket]) -> bool:
        """Returns whether any of them was set aside, and so has to be restated."""
        has_returned = False
        for ticket in arrivals:
            state = ticket.state
            if state is NEW:
                if ticket not in self.open:
                    self.open[ticket] = None
                    self.unsent.append(ticket)
            elif state is SET_ASIDE:
                ticket.state, has_returned = WAITING, True
            elif state not in UNANSWERED:
                self.to_wake.append(ticket)
        return has_returned

    def remove(self, ticket: Ticket) -> None:
        state = ticket.state
        if state is not HOLDING or ticket in self.unclaimed:
            # Its caller may still be waiting for it.
            self.unclaimed.pop(ticket, False)
            self.to_wake.append(ticket)
        ticket.state = DONE
        if self.open.pop(ticket, DONE) is None and state is not NEW:
            if ticket.settled:
                self.settlements.append((ticket.index, ticket.batch, ticket.settled))
            self.by_index[ticket.index] = None
            self.releases.append(ticket.index)

    def take_batch(self, number: int, most: int) -> tuple[list[int], list[Ticket]]:
        """The releases and the arrivals for the batch of this number."""
        releases, by_index, free, unsent = self.releases, self.by_index, self._free, self.unsent
        self.releases = releases[most:]
        del releases[most:]
        free += releases
        arrivals: list[Ticket] = []
        while unsent and len(arrivals) < most:
            ticket = unsent.popleft()
            if ticket.state is NEW:
                if not free:
                    free.append(len(by_index))
                    by_index.append(None)
                ticket.index = index = free.pop()
                by_index[index], ticket.batch, ticket.state = ticket, number, SENT
                arrivals.append(ticket)
        return releases, arrivals

    def take_settlements(self, most: int) -> list[Settlement]:
        """They are in the order of the releases, so none is sent later than its release."""
        taken, self.settlements = self.settlements[:most], self.settlements[most:]
        return taken

    def take_settlements_in(self, indexes: range) -> list[Settlement]:
        taken = [each for each in self.settlements if each[0] in indexes]
        self.settlements = [each for each in self.settlements if each[0] not in indexes]
        return taken

    def admit(self, ticket: Ticket, now: float) -> None:
        ticket.since = now
        self.unclaimed[ticket] = True
        ticket.state = HOLDING
        self.to_wake.append(ticket)

    def refuse(self, ticket: Ticket, error: BulkheadError) -> None:
        ticket.error = error
        self.remove(ticket)

    def unsend(self, ticket: Ticket, *, is_recorded: bool = False) -> None:
        """Make it new again. If the pool has a record of it, that has to be released first."""
        ticket.state, self.by_index[ticket.index] = NEW, None
        (self.releases if is_recorded else self._free).append(ticket.index)

    def set_aside(self, ticket: Ticket) -> bool:
        """Returns False for a holder whose body may have begun. Otherwise a restatement must follow."""
        if ticket.state is HOLDING and not self.unclaimed.pop(ticket, False):
            return False
        ticket.state = SET_ASIDE
        # When its caller runs again, it finds nothing to claim, and enters the ticket anew.
        self.to_wake.append(ticket)
        return True

    def take_back(self, ticket: Ticket, cause: str) -> None:
        """Stop counting a holder, whose body goes on."""
        ticket.lose(cause)
        self.remove(ticket)
        ticket.state = UNCOUNTED

    def line_up_unsent(self) -> None:
        self.unsent = deque(self.in_state(NEW))

    def rebuild(self) -> None:
        """Work out the rest from `open`, and forget the releases: a restatement makes them needless."""
        self.open = {ticket: None for ticket in self.open if ticket.state not in (DONE, UNCOUNTED)}
        indexed = {ticket.index: ticket for ticket in self.in_state(*_INDEXED)}
        self.by_index = [indexed.get(index) for index in range(max(indexed, default=-1) + 1)]
        self._free = [index for index in reversed(range(len(self.by_index))) if index not in indexed]
        self.releases = []
        self.line_up_unsent()
