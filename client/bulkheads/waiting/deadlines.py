"""When calls time out."""

import math
from collections.abc import Iterator
from heapq import heapify, heappop, heappush

from bulkheads.waiting.ticket import UNANSWERED, Ticket

_LEAST_TO_SWEEP = 8


class Deadlines:
    """Tickets that get an answer are not removed at once, but swept when the heap has doubled."""

    def __init__(self) -> None:
        self.first = math.inf
        """No ticket is due before this."""
        self._heap: list[tuple[float, int, Ticket]] = []
        self._added = 0
        self._sweep_at = _LEAST_TO_SWEEP

    def add(self, ticket: Ticket, queue_timeout: float) -> None:
        timeout = ticket.call.timeout
        deadline = ticket.arrived + (queue_timeout if timeout is None else timeout)
        if ticket.has_deadline or deadline == math.inf:
            return
        if len(self._heap) >= self._sweep_at:
            self.sweep()
        self._added += 1
        heappush(self._heap, (deadline, self._added, ticket))
        self.first = self._heap[0][0]
        ticket.has_deadline = True

    def due(self, now: float) -> Iterator[Ticket]:
        heap = self._heap
        while heap and heap[0][0] <= now:
            ticket = heap[0][2]
            if ticket.state in UNANSWERED:
                yield ticket
            ticket.has_deadline = False
            heappop(heap)
        self.first = heap[0][0] if heap else math.inf

    def take_all(self) -> list[Ticket]:
        tickets = [ticket for _, _, ticket in self._heap]
        for ticket in tickets:
            ticket.has_deadline = False
        self._heap, self.first = [], math.inf
        return tickets

    def sweep(self) -> None:
        for _, _, ticket in self._heap:
            ticket.has_deadline = ticket.state in UNANSWERED
        kept = [entry for entry in self._heap if entry[2].has_deadline]
        heapify(kept)
        self._heap, self._sweep_at = kept, 2 * len(kept) + _LEAST_TO_SWEEP
        self.first = kept[0][0] if kept else math.inf
