"""This process's side of the conversation with one pool: a state machine with no I/O, clock or lock.

Batches are numbered, and the pool takes them only in turn. Whatever goes wrong, the cure is the same:
`restate`, which forgets the batches in flight and tells the pool afresh what is true here.
"""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bulkheads.engine import stalls
from bulkheads.engine.availability import Availability
from bulkheads.engine.batch import Batch
from bulkheads.engine.extras import Extras
from bulkheads.engine.lease import LEASE_SHARE, RENEWAL_INTERVAL, Lease
from bulkheads.engine.refusals import Refusals
from bulkheads.engine.stopwatch import Stopwatch
from bulkheads.engine.table import TicketTable
from bulkheads.pool import messages
from bulkheads.pool.messages import ADMITTED, BATCH_SIZE, QUEUED, Hint, Notice, Reply, SessionCodec
from bulkheads.spec import Limits
from bulkheads.transport.failures import RedisFailure
from bulkheads.waiting.ticket import HOLDING, NEW, SENT, SET_ASIDE, UNANSWERED, WAITING, Ticket

RETRY_INTERVAL = 0.25

_REPLICATION_LAG = 10.0
"""A failover may undo what a primary was told this long before the client left it."""

_LEAST_TIME_TO_DECIDE = 3.0
"""A timeout is for the queue, and may be 0. So it ends an undecided call only after this long."""
_LOOK_FOR_UNDECIDED_EVERY = 0.25

_UNKNOWN_LIMITS = Limits(0)


class Ledger:
    def __init__(self, name: str) -> None:
        self.name = name
        self.codec = SessionCodec(name)
        self.table = TicketTable()
        self.lease = Lease()
        self.availability = Availability(name)
        self.extras = Extras()
        self.stopwatch: Stopwatch | None = None
        """Only for an adaptive pool."""
        self.in_flight: deque[Batch] = deque()
        self.next_contact = 0.0
        """When to send a batch even if there is nothing to say."""
        self.at_risk_until = -math.inf
        """Until then a failover could bring back what was released, so the session may not go idle."""
        self.resend_at = math.inf
        """When to send the arrivals that a recovery holds."""
        self.call_at = math.inf
        """When a rate or a pause ends for a waiter of this process. The pool needs a call then."""

        self._number = self._hints = 0
        self._restate_from: int | None = 0
        self._offers: list[Notice] = []
        # Until then the pool may hold records that only a restatement will remove.
        self._owes_until = -math.inf
        self._overdue_seen = self._next_look_for_undecided = -math.inf
        self._has_failed = False
        self._refusals = Refusals(name, self.table, self.availability, self.extras)

    @property
    def limits(self) -> Limits:
        return self.codec.limits or _UNKNOWN_LIMITS

    @property
    def is_restating(self) -> bool:
        return self._restate_from is not None

    def is_busy(self, now: float) -> bool:
        has_extras = self.extras.unsent or self.extras.pauses or (self.stopwatch and self.stopwatch.has_news)
        return bool(self.table.open or self.in_flight or has_extras) or self.owes_releases(now)

    def owes_releases(self, now: float) -> bool:
        return bool(self.table.releases) or now < self._owes_until

    def awaits(self, batch: Batch) -> bool:
        return batch in self.in_flight

    def add(self, arrivals: Iterable[Ticket], now: float) -> None:
        if self.table.add(arrivals):
            self.restate(now)

    def report_overload(self, key: str | None, seconds: float, now: float) -> None:
        self.extras.tally("overloaded")
        if self.stopwatch and key is None:
            self.stopwatch.count_overload()
        if seconds:
            self.extras.pause(key, seconds, self.limits.max_pause, now)

    def settle_late(self, ticket: Ticket, real: Mapping[str, int]) -> None:
        self.codec.check_rate_names(real)
        self.extras.settle(ticket, real)

    # What is sent.

    def next_batch(self, now: float) -> Batch | None:
        table = self.table
        if now >= self.resend_at:
            self.resend_at = math.inf
            table.line_up_unsent()
        if self._restate_from is not None:
            return self._next_restatement(self._restate_from, now)
        extras = self.extras
        has_news = table.unsent or table.releases or extras.unsent
        if not (has_news or (now >= self.next_contact and (table.open or extras.pauses))):
            return None
        self._number = number = self._number + 1
        releases, arrivals = table.take_batch(number, BATCH_SIZE)
        settlements = table.take_settlements(BATCH_SIZE) if table.settlements else ()
        if self.stopwatch:
            self.stopwatch.add_report(extras.unsent, now)
        taken = extras.take(now) if extras.unsent else extras.unsent
        arguments = self.codec.exchange(number, len(table.by_index), releases, arrivals, settlements, taken)
        self.call_at = math.inf
        self.next_contact, self.at_risk_until = now + RENEWAL_INTERVAL, now + _REPLICATION_LAG
        batch = Batch(number, now, arguments, arrivals, settlements)
        self.in_flight.append(batch)
        return batch

    def _next_restatement(self, first_index: int, now: float) -> Batch | None:
        table = self.table
        is_due = table.unsent or table.releases or first_index or now >= self.next_contact
        if self.in_flight or not (is_due and self.is_busy(now)):
            return None
        if table.releases and first_index == 0:
            self.restate(now)
        self._has_failed = False
        self._number += 1
        settlements = table.take_settlements_in(range(first_index, first_index + BATCH_SIZE))
        arguments = self.codec.restatement(self._number, table.by_index, first_index, settlements, now)
        self.next_contact = now + RENEWAL_INTERVAL
        batch = Batch(self._number, now, arguments, (), settlements, first_index)
        self.in_flight.append(batch)
        return batch

    def restate(self, now: float, delay: float = 0.0) -> None:
        """Start over from the open tickets."""
        if self.table.releases or any(batch.first_index is None for batch in self.in_flight):
            self._owes_until = now + self.codec.lease
        self.table.rebuild()
        # The pool takes a settlement only once, however often it comes.
        self.table.settlements[:0] = [each for batch in self.in_flight for each in batch.settlements]
        self.in_flight.clear()
        self._restate_from, self.codec.epoch, self._offers = 0, b"", []
        self.next_contact, self.resend_at = now + delay, math.inf

    def on_disconnected(self, now: float) -> None:
        if now < self.at_risk_until:
            self._owes_until = now + self.codec.lease

    def repair(self, now: float) -> None:
        """Mend what an interrupt left half done. It may have lost a release, a deadline or a wake."""
        table = self.table
        for ticket in list(table.open):
            if ticket.error:
                table.remove(ticket)
            elif ticket.state is SET_ASIDE or ticket in table.unclaimed:
                table.to_wake.append(ticket)
        self._start_deadlines(table.in_state(WAITING))
        self.restate(now)
        self._owes_until = now + self.codec.lease

    # What is heard.

    def on_reply(self, batch: Batch, answer: Any, now: float) -> None:
        if now >= self.lease.end:
            self._lapse(now)
        if not self.in_flight or self.in_flight[0] is not batch:
            if self.awaits(batch):
                self.restate(now)
        elif type(answer) is int:
            if self._renew(batch, now):
                for ticket in batch.arrivals:
                    if ticket.state is SENT:
                        self.table.admit(ticket, now)
                if answer > self._hints:
                    self.restate(now)
        elif type(answer) is list:
            had_limits = self.codec.limits is not None
            reply = self.codec.decode_reply(answer)
            if not had_limits:
                # Until now, the calls that were held had only a guess at `queueTimeout`.
                self._start_deadlines(self.table.deadlines.take_all())
            if self._renew(batch, now):
                self._on_full_reply(batch, reply, now)
        elif answer == messages.ABSENT:
            self.availability.on_absent(self.codec.lease, now)
            self._answer_arrivals(now, and_waiters=self.availability.is_not_found)
            self._owes_until = -math.inf
        else:
            self.restate(now)

    def _renew(self, batch: Batch, now: float) -> bool:
        """Returns False for a reply so late that what it grants may already have been given away."""
        lease_end = batch.sent + self.codec.lease * LEASE_SHARE
        if now >= lease_end:
            # It may also have brought a shorter lease.
            self.lease.end = min(self.lease.end, lease_end)
            self.restate(now)
            return False
        self.in_flight.popleft()
        self.lease.end = self.availability.known_until = lease_end
        if self._offers:
            offers, self._offers = self._offers, []
            self._on_notices(offers, now)
        return True

    def _on_full_reply(self, batch: Batch, reply: Reply, now: float) -> None:
        if reply.spec:
            self.availability.on_pool_found()
            self.stopwatch = (self.stopwatch or Stopwatch(self.table, now)) if self.limits.adaptive else None
        self._refusals.queue_held_until = now + reply.held_for / 1000
        if reply.notices:
            self._on_notices(messages.decode_notices(reply.notices), now)
        call_again = now + reply.call_again / 1000 if reply.call_again >= 0 else math.inf
        if batch.first_index is not None:
            self._on_restated(batch.first_index, reply)
        elif batch.arrivals:
            self._on_outcomes(batch.arrivals, reply, call_again, now)

        has_overdue_grants = now < self._overdue_seen + stalls.STALLED_AFTER
        if reply.hints > self._hints or (
            has_overdue_grants and stalls.set_aside_stalled(self.table, reply.wanting, now)
        ):
            self.restate(now)
        elif call_again < self.next_contact:
            self.next_contact = call_again

    def _on_restated(self, first_index: int, reply: Reply) -> None:
        indexes_in_pool, epoch = reply.own
        if first_index == 0:
            self.codec.epoch, self._hints = epoch, 0
        if first_index + BATCH_SIZE < indexes_in_pool:
            self._restate_from = first_index + BATCH_SIZE
        else:
            self._restate_from, self._owes_until = None, -math.inf
            self.table.line_up_unsent()
            self.extras.repeat_pauses()
            # Not before now, so that one which was set aside runs if there is room, whatever its timeout.
            self._start_deadlines(self.table.in_state(WAITING))

    def _on_outcomes(self, arrivals: Sequence[Ticket], reply: Reply, call_again: float, now: float) -> None:
        table, (order, outcomes) = self.table, reply.own
        for ticket, outcome in zip(arrivals, outcomes.split(), strict=True):
            if ticket.state is not SENT:
                pass
            elif outcome == ADMITTED:
                table.admit(ticket, now)
            elif outcome == QUEUED:
                self._queue(ticket, min(job.place or order, order) if (job := ticket.call.job) else order)
            else:
                table.unsend(ticket)
                if outcome == messages.AGAIN:
                    self.resend_at = now
                elif outcome == messages.LATER:
                    self.resend_at = min(self.resend_at, call_again)
                    self._start_deadlines([ticket])
                else:
                    self._refusals.by_pool(ticket, outcome, self.limits, ticket.held_until - now)
            order += 1

    def on_hint(self, hint: Hint, now: float) -> None:
        if now >= self.lease.end:
            self._lapse(now)
        if hint.epoch != self.codec.epoch or hint.number <= self._hints:
            return
        if hint.number > self._hints + 1:
            self.restate(now)
            return
        self._hints = hint.number
        self.codec.limits = hint.limits or self.codec.limits
        self._on_notices(hint.notices, now)

    def _on_notices(self, notices: Iterable[Notice], now: float) -> None:
        table = self.table
        if now >= table.deadlines.first:
            self._refusals.by_deadline(self.limits, now)
        for index, batch, outcome, figure in notices:
            ticket = table.find(index, batch)
            if outcome == messages.DUE:
                self.call_at = min(self.call_at, now + figure / 1e6)
            elif ticket is None or ticket.state is SET_ASIDE:
                pass
            elif outcome == messages.REVOKED:
                self._take_back(ticket, "it was revoked")
            elif ticket.state is HOLDING:
                pass
            elif outcome == ADMITTED:
                ticket.charged_at = figure
                table.admit(ticket, now)
            elif outcome == messages.OFFERED:
                self._offers.append((index, batch, ADMITTED, figure))
                if not self.in_flight:
                    self.next_contact = now
            elif outcome == QUEUED:
                self._queue(ticket, figure)
            elif outcome == messages.HELD:
                ticket.held_until = now + figure / 1e6
            elif outcome == messages.AGAIN:
                table.unsend(ticket)
            elif (job := ticket.call.job) and outcome.startswith(messages.OUTLOOK):
                job.place, job.outlook = figure, messages.decode_outlook(outcome)
            else:
                self._refusals.by_pool(ticket, outcome, self.limits)

    # When Redis cannot decide.

    def fail(self, failure: RedisFailure, now: float, *, and_waiters: bool = False) -> None:
        """Answer the arrivals. Holders carry on, and waiters keep their places."""
        self.availability.on_failure(failure, self.codec.lease, now)
        self._answer_arrivals(now, and_waiters=and_waiters)

    def stay_failed(self, failure: RedisFailure, now: float) -> None:
        """Like `fail`, for an outage that goes on: its cost does not grow with the waiters."""
        if not self._has_failed or failure.misconfigured == self.availability.is_outage:
            self.fail(failure, now)
        else:
            self.availability.on_failure(failure, self.codec.lease, now)
            self._refusals.by_failure(self.table.unsent, self.limits, now)
            self.table.unsent.clear()

    def _answer_arrivals(self, now: float, *, and_waiters: bool) -> None:
        undecided = self.table.in_state(*UNANSWERED if and_waiters else (NEW, SENT))
        self._refusals.by_failure(undecided, self.limits, now)
        self.restate(now, RETRY_INTERVAL)
        # Those that are held go with the next restatement that succeeds, and must not hasten it.
        self.table.unsent.clear()
        self.extras.unsent, self._has_failed = {}, True

    def close(self, cause: str) -> None:
        """End every ticket, because nothing will renew them."""
        if "pauses" not in self.extras.unsent:
            self.extras.pauses = {}
        self._refusals.by_closing(cause)

    # What time does.

    def on_time(self, now: float) -> None:
        table = self.table
        if now >= self.lease.end:
            self._lapse(now)
        if now >= self.call_at:
            self.call_at, self.next_contact = math.inf, now
        # A first connection takes as long as it must, or a distant process might never make a call.
        if now >= self._next_look_for_undecided and self.codec.limits:
            self._next_look_for_undecided = now + _LOOK_FOR_UNDECIDED_EVERY
            self._start_deadlines(table.without_deadline_since(now - _LEAST_TIME_TO_DECIDE))
        if self.stopwatch and self.stopwatch.is_overdue(now):
            self.stopwatch.add_report(self.extras.unsent, now)
        if self.extras.pauses:
            self.extras.forget_ended_pauses(self.limits.max_pause, now)
        self._refusals.by_deadline(self.limits, now)
        if max_hold := self.limits.max_hold:
            for ticket in self.lease.overdue_holders(table, max_hold, now):
                self.extras.tally("max_hold")
                self._take_back(ticket, "it outlived maxHold")
        if now >= self._overdue_seen + stalls.STALLED_AFTER and stalls.overdue_grants(table, now):
            # That says whether others want slots.
            self.extras.ask_for_full_reply()
            self._overdue_seen = now
        if not table.open:
            table.deadlines.sweep()
            if not table.releases and len(table.by_index) > BATCH_SIZE:
                table.rebuild()

    def _lapse(self, now: float) -> None:
        self.lease.lapse(self.table)
        self.restate(now)

    # Shared steps.

    def _queue(self, ticket: Ticket, order: int) -> None:
        ticket.order, ticket.state = order, WAITING
        self.table.deadlines.add(ticket, self.limits.queue_timeout)

    def _start_deadlines(self, tickets: Iterable[Ticket]) -> None:
        for ticket in tickets:
            self.table.deadlines.add(ticket, self.limits.queue_timeout)

    def _take_back(self, ticket: Ticket, cause: str) -> None:
        if ticket.state is HOLDING and not self.table.unclaimed.pop(ticket, False):
            self.table.take_back(ticket, cause)
        else:
            # Its body has not begun, so it asks again.
            self.table.unsend(ticket, is_recorded=True)
            self.table.unsent.append(ticket)
