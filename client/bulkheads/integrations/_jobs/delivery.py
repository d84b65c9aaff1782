"""One delivery of a job to a worker: what each queue implements."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from bulkheads import telemetry
from bulkheads.errors import BulkheadError, BulkheadRejectedError, Reason

# Where a message carries when it was ready to run, and since when it is being turned away (Unix times);
# its place in the pool's order; and whether its turn had all but come when it last went back.
DUE = "bulkheads_due"
SINCE = "bulkheads_since"
PLACE = "bulkheads_place"
WAS_NEXT = "bulkheads_was_next"
NOTES = (SINCE, PLACE, WAS_NEXT)

BROKER_RETRY_PAUSE = 1.0

log = logging.getLogger("bulkheads.jobs")


class Deferral(BaseException):
    """Carries a job's refusal out through the decorators around it, to where its queue ends the delivery.

    It is no `Exception`, so those that retry or report failures let it pass. Nothing is sent until then.
    """

    def __init__(self, delay: float, error: BulkheadError, wait: float) -> None:
        super().__init__(f"the job is deferred for {delay:.1f} s: {error}")
        self.delay, self.error, self.wait = delay, error, wait


class Delivery(ABC):
    """`notes` has what earlier deliveries put in the message.

    `due` is when it was ready to run. It is None if that is unknown, or if such jobs overtake others that
    are ready, which their waiting could starve.
    """

    interrupts: tuple[type[BaseException], ...] = ()
    """How the queue stops a running job. One that has yet to start is deferred instead."""
    lateness = 0.0
    """The seconds that the broker may add to any delay."""
    longest_wait = math.inf
    """The seconds that it can wait in its worker, and still have its whole time limit."""

    def __init__(self, label: str, due: float | None, notes: Mapping[str, Any]) -> None:
        self.label, self.due = label, due
        self.was_deferred = SINCE in notes
        self.since = float(read_number(notes, SINCE) or time.time())
        self.place = int(read_number(notes, PLACE))
        self.was_next = bool(notes.get(WAS_NEXT))
        self.waited_here = 0.0
        self.deferral: Deferral | None = None
        """Set while it has to go back, whatever the decorators around the job make of that."""

    @property
    def notes(self) -> dict[str, float]:
        return {SINCE: self.since, PLACE: self.place, WAS_NEXT: int(self.was_next)}

    def go_back(self) -> bool:
        """Returns False if the broker did not take the job, which then stays in this worker."""
        assert self.deferral
        delay, error = self.deferral.delay, self.deferral.error
        self.was_next = delay == 0
        try:
            self.send_back(delay)
        except Exception as failure:
            log.warning("job %s stays in its worker, as its broker did not take it: %r", self.label, failure)
            return False
        level = logging.WARNING if needs_attention(error) else logging.DEBUG
        log.log(level, "job %s is deferred for %.1f s: %s", self.label, delay, error)
        reason = telemetry.reason_of(error)
        telemetry.emit(telemetry.Outcome(error.bulkhead, "deferred", reason, self.deferral.wait))
        return True

    @abstractmethod
    def send_back(self, delay: float) -> None:
        """Have the same message delivered again in `delay` seconds, with `notes`."""

    def outside_time_limit(self) -> AbstractContextManager[object]:
        """A block that does not count towards the queue's time limit for the job."""
        return nullcontext()


def read_number(notes: Mapping[str, Any], name: str) -> float:
    """0 for what is missing or is no time. A message must not fail for its notes."""
    value = notes.get(name)
    return value if isinstance(value, int | float) and 0 < value < 2**53 else 0


def needs_attention(error: BulkheadError) -> bool:
    """Whether it takes a repair or an edit, and not just other jobs' ending, to let the job in."""
    never_fits = (Reason.TOO_HEAVY, Reason.KEY_TOO_HEAVY, Reason.NESTED)
    return not isinstance(error, BulkheadRejectedError) or error.reason in never_fits
