"""Who runs, waits or is rejected in a local pool: what the pool's Lua decides in Redis."""

import math
from collections.abc import Callable, Mapping
from time import monotonic

from bulkheads.errors import Reason, rejection
from bulkheads.local.fair_share import FairQueue, Turns
from bulkheads.local.jobs import Jobs, place_at
from bulkheads.local.key_limits import LimitsByKey
from bulkheads.local.nesting import MOST_NESTED_WAITERS, find_deadlocked, never_fits
from bulkheads.local.queue import Queue, arrival_of, is_ahead, order_for, outranked_by
from bulkheads.local.timing import SECOND, Obstacle, Timing
from bulkheads.spec import Limits, PerKey
from bulkheads.status import Status
from bulkheads.waiting.call import Call
from bulkheads.waiting.costs import UnknownRates
from bulkheads.waiting.deadlines import Deadlines
from bulkheads.waiting.jobs import LATE_AFTER
from bulkheads.waiting.signals import Signal
from bulkheads.waiting.ticket import DONE, HOLDING, NEW, UNCOUNTED, WAITING, Ticket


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
        self._timing, self._turns, self._jobs = Timing(limits), Turns(), Jobs()
        self._unknown_rates = UnknownRates(name)
        self._held_until = -math.inf
        """When the rate or the pause that holds up the whole queue ends."""
        self._in_use = self._arrivals = self._admitted = self._rejected = self._over_limit = 0
        self._peak = self._last_peak = 0
        self._minute_end = -math.inf
        self.rebuild()

    def arrive(self, ticket: Ticket) -> None:
        call, queue, timing = ticket.call, self._queue, self._timing
        if call.cost:
            self._unknown_rates.warn_once(call.cost, timing.rate_names)
        if timing.is_on:
            # The waiters whose time has come go first, even if the alarm is late.
            timing.advance(self.clock())
            self._serve_waiters()
        has_room = self._in_use + call.weight <= self.limits.max_parallelization
        if call.key is not None:
            has_room = has_room and call.weight <= self._key_room(call)
        obstacle = timing.obstacle(call, is_waiter=False) if timing.is_on else None
        only_asks = call.job and call.job.only_asks
        if ticket.state is not NEW:
            pass  # Another thread has released it already.
        elif has_room and not (obstacle or only_asks or (queue.waiters and self._waiter_ahead(call))):
            if timing.is_on:
                timing.spend(ticket)
            self._admit(ticket)
        elif self.limits.mode == "Observe":
            self._over_limit += 1
            self._admit(ticket)
        elif reason := self._hold_back(ticket, has_room, obstacle):
            self._refuse(ticket, reason)
        if ticket.state is not WAITING:
            ticket.is_set = True
        if queue.waiters:
            self._serve_waiters()

    def depart(self, ticket: Ticket) -> None:
        if not ticket.is_set:
            self.to_wake.append(ticket)
        if self._timing.is_on:
            self._timing.advance(self.clock())
        self._withdraw(ticket)
        if self._queue.waiters:
            self._serve_waiters()

    @property
    def rate_names(self) -> frozenset[str]:
        return self._timing.rate_names

    def settle_late(self, ticket: Ticket, real: Mapping[str, int]) -> None:
        self._timing.advance(self.clock())
        self._settle(ticket, real)
        self._serve_waiters()

    def _settle(self, ticket: Ticket, real: Mapping[str, int]) -> None:
        self._unknown_rates.warn_once(real, self._timing.rate_names)
        self._timing.settle(ticket, real)
        self._queue.settle_turn(ticket.call, real)
        if (key := ticket.call.key) is not None and key in self._queue.keys:
            self._queue.update(key)

    def defer(self, call: Call, seconds: float | None) -> None:
        if seconds is None:
            self._rejected += 1
        elif job := call.job:
            self._jobs.on_try(job.place, now := self.clock(), self._admitted)
            self._jobs.remember(job.place, "away", call, now + seconds + LATE_AFTER)

    def disown(self) -> None:
        """Forget the calls of threads that are gone."""
        for ticket in self.tickets:
            ticket.disown("the process has forked")
        LocalPool.__init__(self, self.name, self.limits, self.clock)

    def resize(self, limits: Limits) -> None:
        if _rules_of(limits) != _rules_of(self.limits):
            self._timing.advance(self.clock())
            self._timing.doubt_charges()
            self._turns = Turns()
        self.limits = limits
        self.rebuild()

    def pause(self, key: str | None, seconds: float) -> None:
        self._timing.advance(self.clock())
        self._timing.pause(key, seconds)
        if key is not None and key in self._queue.keys:
            self._queue.update(key)
        self._serve_waiters()

    def rebuild(self) -> None:
        """Work everything out afresh: after an edit, or an interrupt that left a step half done."""
        limits, timing = self.limits, self._timing
        self._key_limits = key_limits = LimitsByKey(limits.per_key)
        timing.set_limits(limits, key_limits)
        self._jobs.set_limits(limits, key_limits)
        timing.advance(self.clock())
        for ticket in self.tickets:
            if ticket.error:
                ticket.state = DONE
                self.to_wake.append(ticket)
        self.tickets = {ticket: None for ticket in self.tickets if ticket.state in (HOLDING, WAITING)}
        holders = self.holders()
        self.due = 0.0 if holders and limits.max_hold else self.deadlines.first
        self._in_use = sum(ticket.call.weight for ticket in holders)
        self._is_fair = limits.order == "FairShare"
        queue = FairQueue(key_limits, timing, self._turns) if self._is_fair else Queue(key_limits, timing)
        self._queue: Queue = queue
        queue.build(self.tickets)

        for ticket in queue.waiters[:]:
            if limits.mode == "Observe":
                self._over_limit += 1
                self._grant(ticket)
            elif reason := self._never_fits(ticket.call):
                self._refuse(ticket, reason)
        for ticket in find_deadlocked(limits, key_limits, queue.nested()):
            self._refuse(ticket, Reason.NESTED)
        self._serve_waiters()

    def on_time(self, now: float) -> None:
        self._timing.advance(now)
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
        self._timing.advance(self.clock())
        deferred, oldest_deferred_age = self._jobs.describe(self.clock())
        return Status(
            name=self.name,
            limits=self.limits,
            in_use=self._in_use,
            queued=len(self._queue.waiters),
            peak_in_use=max(self._peak, self._last_peak),
            admitted=self._admitted,
            rejected=self._rejected,
            over_limit=self._over_limit,
            paused_for=self._timing.paused_for(),
            rates_used=self._timing.rates_used(),
            deferred=deferred,
            oldest_deferred_age=oldest_deferred_age,
        )

    # What becomes of a call that may not simply run.

    def _never_fits(self, call: Call) -> Reason | None:
        return never_fits(self.limits, self._key_limits, call)

    def _key_room(self, call: Call) -> float:
        return self._key_limits[call.key].max_parallelization - self._queue.use_of(call).in_use

    def _waiter_ahead(self, call: Call) -> Ticket | None:
        """A nested call is behind nobody: the waiters may be waiting for the slots that enclose it."""
        queue = self._queue
        if call.enclosing:
            return None
        if queue.eligible and is_ahead(first := queue.first_eligible(), call):
            return first
        of_key = queue.use_of(call).waiters
        return of_key[0] if of_key and is_ahead(of_key[0], call) else None

    def _sheds(self, call: Call) -> Reason | None:
        if self.limits.while_draining != "Shed":
            return None
        if self._in_use > self.limits.max_parallelization:
            return Reason.DRAINING
        return Reason.KEY_DRAINING if self._key_room(call) < 0 else None

    def _reason_for_no_room(self, call: Call) -> Reason:
        """It blames the key only for what the key itself uses."""
        queue = self._queue
        has_used_its_places = queue.use_of(call).waiters and len(queue.waiters) < self.limits.max_queueing
        is_key_full = call.weight > self._key_room(call) or (has_used_its_places and not call.job)
        return Reason.KEY_FULL if is_key_full else Reason.FULL

    def _hold_back(self, ticket: Ticket, has_room: bool, obstacle: Obstacle | None) -> Reason | None:
        """Queue the call, in the place of another waiter if need be, or say why it cannot wait."""
        call, queue, jobs, now = ticket.call, self._queue, self._jobs, self.clock()
        self._arrivals = place = max(self._arrivals + 1, place_at(now))
        if job := call.job:
            job.place = place = min(job.place or place, place)
            jobs.on_try(place, now, self._admitted)
            if not call.timeout:
                job.outlook = jobs.outlook(call, place, now, self._admitted)
        if reason := self._never_fits(call):
            return reason
        if self._timing.is_on and has_room and not obstacle and (ahead := self._waiter_ahead(call)):
            obstacle = self._timing.obstacle(ahead.call, is_waiter=True)
        if obstacle:
            ticket.held_until = obstacle.ends / SECOND
        if reason := self._sheds(call):
            return reason

        key_waiters, displaced = queue.use_of(call).waiters, None
        # Jobs take no room in the queue.
        is_key_full = (
            len(key_waiters) - jobs.waiting.get(call.key, 0) >= self._key_limits[call.key].max_queueing
        )
        if not job and (is_key_full or len(queue.waiters) - jobs.all_waiting >= self.limits.max_queueing):
            displaced = outranked_by(call, key_waiters) if is_key_full else queue.waiter_to_displace(call)
            if not displaced:
                return obstacle.reason if obstacle else self._reason_for_no_room(call)
        timeout = self.limits.queue_timeout if call.timeout is None else call.timeout
        # A call that falls back to this pool may have spent its time already.
        if timeout == 0 or (displaced and ticket.arrived + timeout <= now):
            return obstacle.reason if obstacle else self._reason_for_no_room(call) if job else Reason.TIMEOUT
        return self._enqueue(ticket, place, displaced)

    def _enqueue(self, ticket: Ticket, place: int, displaced: Ticket | None) -> Reason | None:
        ticket.order = order_for(ticket.call, place)
        # The copies of a job that was delivered twice have one place.
        while ticket.call.job and self._queue.has_order(ticket.order):
            ticket.order += 1
            self._arrivals = max(self._arrivals, arrival_of(ticket))
        if ticket.call.enclosing:
            nested = sorted([*self._queue.nested(), ticket], key=lambda waiter: waiter.order)
            if len(nested) > MOST_NESTED_WAITERS or find_deadlocked(self.limits, self._key_limits, nested):
                return Reason.NESTED
        if displaced:
            self._refuse(displaced, Reason.DISPLACED)
        ticket.state = WAITING
        self.tickets[ticket] = None
        self.deadlines.add(ticket, self.limits.queue_timeout)
        self.due = min(self.due, self.deadlines.first)
        self._queue.add(ticket)
        if ticket.call.job:
            self._jobs.remember(place, "waiting", ticket.call, self.clock() + (ticket.call.timeout or 0) + 1)
        return None

    # Handing out slots.

    def _serve_waiters(self) -> None:
        queue, timing, size = self._queue, self._timing, self.limits.max_parallelization
        self._held_until = -math.inf
        if not queue.waiters:
            return
        queue.wake_held_keys()
        while queue.eligible and self._in_use + (first := queue.first_eligible()).call.weight <= size:
            if timing.is_on and self._must_wait(first):
                if self._held_until > -math.inf:
                    break
                continue
            queue.take_turn(first)
            timing.spend(first)
            self._grant(first)
        if timing.is_on:
            if queue.waiters and self._in_use >= size:
                queue.set_bottleneck(None)
            self.due = min(self.due, queue.wake_held_keys() / SECOND)

    def _must_wait(self, first: Ticket) -> bool:
        """If so, either `_held_until` is set, or another waiter has become the first."""
        call = first.call
        # A pause of the pool empties the rates of all keys without visiting them.
        if call.key is not None and self._timing.in_key(call, is_waiter=True):
            self._queue.update(call.key)
        elif not (obstacle := self._timing.in_pool(call, is_waiter=True)):
            return False
        elif not (obstacle.rate_name and self._queue.set_bottleneck(obstacle.rate_name)):
            self._held_until = obstacle.ends / SECOND
            self.due = min(self.due, self._held_until)
        return True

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
        if call.key is not None or self._is_fair:
            self._queue.hold(ticket)
        if call.job:
            self._jobs.on_start(call.job.place, now, self._admitted)

    def _refuse(self, ticket: Ticket, reason: Reason) -> None:
        if ticket.state is not WAITING:
            held_until = ticket.held_until
        else:
            held_until = max(ticket.held_until, self._held_until) if reason is Reason.TIMEOUT else -math.inf
        ticket.error = rejection(self.name, reason, self.limits, held_until - self.clock())
        self._rejected += not ticket.call.job
        self.to_wake.append(ticket)
        self._withdraw(ticket)

    def _withdraw(self, ticket: Ticket) -> None:
        state, ticket.state = ticket.state, DONE
        if self.tickets.pop(ticket, DONE) is DONE:
            return
        call = ticket.call
        if call.job:
            self._jobs.on_end(ticket, state, self.clock())
        if state is WAITING:
            self._queue.remove(ticket)
            return
        self._in_use -= call.weight
        if ticket.settled:
            self._settle(ticket, ticket.settled)
        if call.key is not None or self._is_fair:
            self._queue.release(ticket)

    def _turn_minute(self, now: float) -> None:
        if now >= self._minute_end:
            self._last_peak = self._peak if now < self._minute_end + 60 else self._in_use
            self._peak, self._minute_end = self._in_use, now + 60


def _rules_of(limits: Limits) -> tuple[object, ...]:
    """What `rules` sums up in a stored spec. When it changes, turns and charges so far are void."""
    per_key = limits.per_key or PerKey()
    return limits.rates, limits.order, per_key.rates, per_key.overrides
