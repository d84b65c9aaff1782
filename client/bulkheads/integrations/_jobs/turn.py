"""One delivery's tries for one permit."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from bulkheads.api import reports
from bulkheads.api.permit import AcquiredPermit
from bulkheads.errors import BulkheadError, BulkheadRejectedError, BulkheadTimeoutError, Reason
from bulkheads.integrations._jobs import schedule
from bulkheads.integrations._jobs.delivery import Deferral, Delivery, needs_attention
from bulkheads.integrations._jobs.options import Policy
from bulkheads.spec import Limits
from bulkheads.waiting.call import Call
from bulkheads.waiting.jobs import Job
from bulkheads.waiting.sites import NOWHERE

# Seconds that its tries may take beyond a delivery's `longest_wait`, as when they have to connect.
OVERRUN = 0.25


class Turn:
    """The first try does not wait, and learns when the job's turn will come. If that is near, a second one
    waits for it. If that times out, a last try learns how long to stay away.
    """

    def __init__(self, policy: Policy, delivery: Delivery, call: Call, *, only_asks: bool = False) -> None:
        self._policy, self._delivery, self._call = policy, delivery, call
        self._job = Job(delivery.place, only_asks)
        self._began = time.monotonic()
        self._has_waited = self._has_timed_out = False
        self._permit = self._new_permit(0)

    def take(self) -> AcquiredPermit:
        """Raises Deferral, or BulkheadTimeoutError past the deadline."""
        with self._trying():
            while True:
                try:
                    return self._permit._take()
                except BulkheadError as error:
                    self._on_refusal(error)

    async def take_async(self) -> AcquiredPermit:
        with self._trying():
            while True:
                try:
                    return await self._permit._take_async()
                except BulkheadError as error:
                    self._on_refusal(error)

    @contextmanager
    def _trying(self) -> Iterator[None]:
        delivery = self._delivery
        delivery.deferral = None
        with delivery.outside_time_limit():
            try:
                yield
            except delivery.interrupts:
                self._give_back()
        delivery.waited_here += time.monotonic() - self._began
        # Only once, or a worker that is always slow to reach Redis would never run a job.
        if delivery.waited_here > delivery.longest_wait + OVERRUN and not delivery.was_deferred:
            self._give_back()

    def _new_permit(self, timeout: float) -> AcquiredPermit:
        self._job.outlook = None
        return AcquiredPermit(
            self._policy.bulkhead, self._call.as_try_of(self._job, self._delivery.label, timeout), NOWHERE
        )

    def _on_refusal(self, error: BulkheadError) -> None:
        """Prepares the next try, or raises."""
        policy, delivery, outlook = self._policy, self._delivery, self._job.outlook
        delivery.place = self._job.place
        if self._permit._call.timeout:
            self._has_waited, self._has_timed_out = True, isinstance(error, BulkheadTimeoutError)
            self._permit = self._new_permit(0)
            return

        waited, retry_after = max(time.time() - delivery.since, 0), error.retry_after or 0
        time_left = max(policy.deadline - waited, 0)
        if time_left <= 0 and not self._job.only_asks:
            self._fail(error)
        if outlook is None or needs_attention(error):
            self._defer(min(schedule.time_away_from_closed(policy, waited), time_left), error)

        is_shed = getattr(error, "reason", None) in (Reason.DRAINING, Reason.KEY_DRAINING)
        is_near = not is_shed and schedule.is_near(outlook, retry_after, policy.timeout, delivery.lateness)
        # However long it lay in a busy queue, it must not lose its turn again and again.
        is_skipped = outlook.is_passed_over or (delivery.was_next and outlook.standstill < policy.timeout)
        is_owed_a_wait = is_skipped and delivery.was_deferred
        patience = min(
            self._patience(is_owed_a_wait), delivery.longest_wait - delivery.waited_here, time_left
        )
        if is_near and patience > 0 and not self._has_waited:
            self._permit = self._new_permit(patience)
            return

        if isinstance(error, BulkheadRejectedError) and error.limits.max_parallelization == 0:
            delay = schedule.time_away_from_closed(policy, waited)
        else:
            delay = schedule.time_away(policy, outlook, retry_after)
            is_paced = self._has_timed_out if self._has_waited else delivery.due is not None
            if is_near and is_paced and delay <= policy.timeout:
                # It goes to the back of its queue. That does not spin, because it waits when it is delivered.
                delay = 0
        self._defer(min(delay, time_left), error)

    def _patience(self, is_owed_a_wait: bool) -> float:
        """Counting from `due` keeps waits from adding up: whatever is behind this job was due later still."""
        timeout, delivery = self._policy.timeout, self._delivery
        if is_owed_a_wait or not timeout:
            return timeout
        if delivery.due is None:
            return 0
        # A broker that is late hands over a whole second's jobs at once.
        slack = delivery.lateness if delivery.was_deferred else 0
        return min(timeout + slack - max(time.time() - delivery.due, 0), timeout)

    def _defer(self, delay: float, error: BulkheadError) -> NoReturn:
        if self._job.outlook and (ticket := self._permit._ticket):
            ticket.gate.report_deferral(ticket.call, delay)
        self._delivery.deferral = Deferral(delay, error, time.monotonic() - self._began)
        raise self._delivery.deferral from None

    def _give_back(self) -> NoReturn:
        """For a job that cannot run in this delivery, though it may have its permit."""
        self._permit.release()
        self._defer(0, BulkheadTimeoutError(self._policy.bulkhead.name, Reason.TIMEOUT, Limits(0)))

    def _fail(self, last: BulkheadError) -> NoReturn:
        # A bulkhead that is missing or unreachable admits nothing.
        limits = last.limits if isinstance(last, BulkheadRejectedError) else Limits(0)
        error = BulkheadTimeoutError(last.bulkhead, Reason.TIMEOUT, limits)
        error.context, error.key = last.context, last.key
        error.add_note(f"job {self._delivery.label} passed its deadline of {self._policy.deadline:g} s")
        if ticket := self._permit._ticket:
            ticket.gate.report_deferral(ticket.call, None)
            reports.report_failure(self._policy.bulkhead, ticket, error)
        raise error from last
