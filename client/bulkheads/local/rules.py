"""Who runs, waits or is rejected in a local pool: what the pool's Lua decides in Redis."""

from __future__ import annotations

import math
from collections.abc import Callable
from time import monotonic

from bulkheads.errors import Reason, rejection
from bulkheads.local.nesting import MOST_NESTED_WAITERS, find_deadlocked, never_fits
from bulkheads.local.queue import KeyUse, Queue, is_ahead, order_for
from bulkheads.spec import Limits
from bulkheads.status import Status
from bulkheads.waiting.call import Call
from bulkheads.waiting.deadlines import Deadlines
from bulkheads.waiting.signals import Signal
from bulkheads.waiting.ticket import DONE, HOLDING, NEW, UNCOUNTED, WAITING, Ticket

_IDLE_KEY = KeyUse()


class LocalPool:
    """Has no lock and wakes nobody: it leaves the tickets that have their answers in `to_wake`."""

    def __init__(self, name: str, limits: Limits, clock: Callable[[], float] = monotonic) -> None:
        self.name = name
        self.clock = clock
        self.limits = limits
        self.tickets: dict[Ticket, None] = {}
        """Every holder and waiter. With their states, it is all that `rebuild` needs."""
        self.to_wake: list[Signal] = []
        self.deadlines = Deadlines()
        self.due = math.inf
        """When `on_time` may next have something to do."""
        self._queue = Queue()
        self._in_use = self._arrivals = self._admitted = self._rejected = self._over_limit = 0
        self._peak = self._last_peak = 0
        self._minute_end = -math.inf
        self.rebuild()

    def arrive(self, ticket: Ticket) -> None:
        call, queue = ticket.call, self._queue
        has_room = self._in_use + call.weight <= self.limits.max_parallelization
        if call.key is not None:
            has_room = has_room and call.weight <= self._key_room(call)
        if ticket.state is not NEW:
            pass  # Another thread has released it already.
        elif has_room and not (queue.waiters and self._is_behind(call)):
            self._admit(ticket)
        elif self.limits.mode == "Observe":
            self._over_limit += 1
            self._admit(ticket)
        elif reason := never_fits(self.limits, call) or self._sheds(call) or self._enqueue(ticket):
            self._refuse(ticket, reason)
        if ticket.state is not WAITING:
            ticket.is_set = True
        if queue.eligible:
            self._serve_waiters()

    def depart(self, ticket: Ticket) -> None:
        if not ticket.is_set:
            self.to_wake.append(ticket)
        self._withdraw(ticket)
        if self._queue.eligible:
            self._serve_waiters()

    def disown(self) -> None:
        """Forget the calls of threads that are gone."""
        for ticket in self.tickets:
            ticket.disown("the process has forked")
        LocalPool.__init__(self, self.name, self.limits, self.clock)

    def resize(self, limits: Limits) -> None:
        self.limits = limits
        self.rebuild()

    def rebuild(self) -> None:
        """Work everything out afresh: after an edit, or an interrupt that left a step half done."""
        per_key = self.limits.per_key
        self._queue = queue = Queue(
            math.inf if not per_key or per_key.max_parallelization is None else per_key.max_parallelization
        )
        for ticket in self.tickets:
            if ticket.error:
                ticket.state = DONE
                self.to_wake.append(ticket)
        self.tickets = {ticket: None for ticket in self.tickets if ticket.state in (HOLDING, WAITING)}
        holders = [ticket.call for ticket in self.holders()]
        self.due = 0.0 if holders and self.limits.max_hold else self.deadlines.first
        self._in_use = sum(call.weight for call in holders)
        for call in holders:
            if call.key is not None:
                queue.count_use(call.key, call.weight)
        for ticket in self.tickets:
            if ticket.state is WAITING:
                queue.add(ticket)

        for ticket in queue.waiters[:]:
            if self.limits.mode == "Observe":
                self._over_limit += 1
                self._grant(ticket)
            elif reason := never_fits(self.limits, ticket.call):
                self._refuse(ticket, reason)
        for ticket in find_deadlocked(self.limits, queue.nested()):
            self._refuse(ticket, Reason.NESTED)
        self._serve_waiters()

    def on_time(self, now: float) -> None:
        for ticket in self.deadlines.due(now):
            self._refuse(ticket, Reason.TIMEOUT)
        self.due = self.deadlines.first
        if (max_hold := self.limits.max_hold) is not None:
            for ticket in self.holders():
                if now >= ticket.since + max_hold:
                    self._take_back(ticket, "it outlived maxHold")
                else:
                    self.due = min(self.due, ticket.since + max_hold)
        self._serve_waiters()

    def holders(self) -> list[Ticket]:
        return [ticket for ticket in self.tickets if ticket.state is HOLDING]

    def _take_back(self, ticket: Ticket, cause: str) -> None:
        ticket.lose(cause)
        self._withdraw(ticket)
        ticket.state = UNCOUNTED

    def status(self) -> Status:
        self._turn_minute(self.clock())
        return Status(
            name=self.name,
            limits=self.limits,
            in_use=self._in_use,
            queued=len(self._queue.waiters),
            peak_in_use=max(self._peak, self._last_peak),
            admitted=self._admitted,
            rejected=self._rejected,
            over_limit=self._over_limit,
        )

    def _key_use(self, call: Call) -> KeyUse:
        return _IDLE_KEY if call.key is None else self._queue.keys.get(call.key, _IDLE_KEY)

    def _key_room(self, call: Call) -> float:
        return math.inf if call.key is None else self._queue.key_limit - self._key_use(call).in_use

    def _is_behind(self, call: Call) -> bool:
        """A nested call is behind nobody: the waiters may be waiting for the slots that enclose it."""
        queues = (self._queue.eligible, self._key_use(call).waiters)
        return not call.enclosing and any(waiters and is_ahead(waiters[0], call) for waiters in queues)

    def _sheds(self, call: Call) -> Reason | None:
        if self.limits.while_draining != "Shed":
            return None
        if self._in_use > self.limits.max_parallelization:
            return Reason.DRAINING
        return Reason.KEY_DRAINING if self._key_room(call) < 0 else None

    def _full_queue(self, call: Call) -> list[Ticket] | None:
        """The waiters who leave the call no room in the queue, if there is none."""
        per_key = self.limits.per_key if call.key is not None else None
        key_waiters = self._key_use(call).waiters
        if per_key and per_key.max_queueing is not None and len(key_waiters) >= per_key.max_queueing:
            return key_waiters
        return self._queue.waiters if len(self._queue.waiters) >= self.limits.max_queueing else None

    def _reason_for_no_room(self, call: Call) -> Reason:
        """It blames the key only for what the key itself uses."""
        has_used_its_places = (
            self._key_use(call).waiters and len(self._queue.waiters) < self.limits.max_queueing
        )
        return Reason.KEY_FULL if call.weight > self._key_room(call) or has_used_its_places else Reason.FULL

    def _enqueue(self, ticket: Ticket) -> Reason | None:
        """Queue the call, in the place of a waiter whom it outranks if need be, or say why it cannot wait."""
        call = ticket.call
        rivals = self._full_queue(call)
        if rivals is not None and (not rivals or is_ahead(rivals[-1], call)):
            return self._reason_for_no_room(call)
        timeout = self.limits.queue_timeout if call.timeout is None else call.timeout
        # A call that falls back to this pool may have spent its time already.
        if timeout == 0 or (rivals and ticket.arrived + timeout <= self.clock()):
            return Reason.TIMEOUT
        self._arrivals += 1
        ticket.order = order_for(call, self._arrivals)
        if call.enclosing:
            nested = sorted([*self._queue.nested(), ticket], key=lambda waiter: waiter.order)
            if len(nested) > MOST_NESTED_WAITERS or find_deadlocked(self.limits, nested):
                return Reason.NESTED
        if rivals:
            self._refuse(rivals[-1], Reason.DISPLACED)
        ticket.state = WAITING
        self.tickets[ticket] = None
        self.deadlines.add(ticket, self.limits.queue_timeout)
        self.due = min(self.due, self.deadlines.first)
        self._queue.add(ticket)
        return None

    def _serve_waiters(self) -> None:
        eligible = self._queue.eligible
        while eligible and self._in_use + eligible[0].call.weight <= self.limits.max_parallelization:
            self._grant(eligible[0])

    def _grant(self, ticket: Ticket) -> None:
        self._queue.remove(ticket)
        self._admit(ticket)
        self.to_wake.append(ticket)

    def _admit(self, ticket: Ticket) -> None:
        call, now = ticket.call, self.clock()
        if now >= self._minute_end:
            self._turn_minute(now)
        ticket.since, ticket.state = now, HOLDING
        self.tickets[ticket] = None
        self._admitted += 1
        self._in_use = in_use = self._in_use + call.weight
        if in_use > self._peak:
            self._peak = in_use
        if max_hold := self.limits.max_hold:
            self.due = min(self.due, now + max_hold)
        if call.key is not None:
            self._queue.count_use(call.key, call.weight)

    def _refuse(self, ticket: Ticket, reason: Reason) -> None:
        ticket.error = rejection(self.name, reason, self.limits)
        self._rejected += 1
        self.to_wake.append(ticket)
        self._withdraw(ticket)

    def _withdraw(self, ticket: Ticket) -> None:
        state, ticket.state = ticket.state, DONE
        if self.tickets.pop(ticket, DONE) is DONE:
            return
        call = ticket.call
        if state is WAITING:
            self._queue.remove(ticket)
            return
        self._in_use -= call.weight
        if call.key is not None:
            self._queue.count_use(call.key, -call.weight)

    def _turn_minute(self, now: float) -> None:
        if now >= self._minute_end:
            self._last_peak = self._peak if now < self._minute_end + 60 else self._in_use
            self._peak, self._minute_end = self._in_use, now + 60
