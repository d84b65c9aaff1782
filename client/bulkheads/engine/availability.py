"""What an arrival is told while Redis cannot decide it: an outage, a wrong setting, or a missing pool."""

import math

from bulkheads.errors import BulkheadError, BulkheadNotFoundError, BulkheadUnavailableError
from bulkheads.transport.failures import RedisFailure
from bulkheads.waiting.ticket import Ticket

RESTORE_WAIT = 2.0
"""The operator looks at each pool once a second, so one that was just lost is worth this wait."""
LONGEST_ABSENCE = 600.0
"""How long a pool that vanished counts as lost. After that, it was probably deleted unseen."""

_AFTER_A_RESTART = 60.0
"""For this long after an outage, a pool that this process cannot vouch for may yet be restored."""

_LOST = RedisFailure("Redis has lost its pool, and the operator has not restored it yet")


class Availability:
    """A state machine with no I/O, clock or lock."""

    def __init__(self, name: str) -> None:
        self.is_obstructed = False
        self.known_until = -math.inf
        """Until then the pool cannot have gone without this process hearing that it was deleted."""
        self.server_started = -math.inf
        self._name = name
        self._failure: RedisFailure | None = None
        """None while the obstacle is that the pool is not found."""
        self._absent_since = math.inf
        self._hold_all_until = self._last_outage = -math.inf

    @property
    def is_outage(self) -> bool:
        return self._failure is not None and not self._failure.misconfigured

    @property
    def is_not_found(self) -> bool:
        return self.is_obstructed and self._failure is None

    def error(self) -> BulkheadError:
        if self._failure is None:
            return BulkheadNotFoundError(self._name)
        return BulkheadUnavailableError(self._name, str(self._failure), self._failure.misconfigured)

    def holds(self, ticket: Ticket, now: float) -> bool:
        """Whether the call waits for the obstacle to go, within its timeout, instead of getting the error."""
        if now < self._hold_all_until:
            return True
        may_be_restored = self._failure is None and now < self._last_outage + _AFTER_A_RESTART
        return ticket.waits_out_outages and (self.is_outage or may_be_restored)

    def on_pool_found(self) -> None:
        self.is_obstructed, self._failure = False, None
        self._absent_since, self._hold_all_until = math.inf, -math.inf

    def on_deleted(self) -> None:
        self.known_until = self._absent_since = self._last_outage = -math.inf

    def on_failure(self, failure: RedisFailure, lease: float, now: float) -> None:
        self._obstruct(failure, lease, now)
        self._hold_all_until = -math.inf
        if not failure.misconfigured:
            self._last_outage = now

    def on_absent(self, lease: float, now: float) -> None:
        """`lease` is 0 if this process has never seen the pool."""
        if now < self._absent_since:
            self._absent_since = now
        is_lost = now < self.known_until and now < self._absent_since + LONGEST_ABSENCE
        self._obstruct(_LOST if is_lost else None, lease, now)
        if lease or now < self.server_started + _AFTER_A_RESTART:
            self._hold_all_until = self._absent_since + RESTORE_WAIT

    def _obstruct(self, failure: RedisFailure | None, lease: float, now: float) -> None:
        self.is_obstructed, self._failure = True, failure
        if failure and now < self.known_until:
            self.known_until = now + lease
