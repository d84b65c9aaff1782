"""One Redis node, across its connections: when to dial it, and when it counts as unreachable."""

import logging
import math
from collections.abc import Callable

from bulkheads.engine.ledger import RETRY_INTERVAL
from bulkheads.engine.pipeline import Pipeline
from bulkheads.runtime.threads import log_later
from bulkheads.transport.connection import REPLY_TIMEOUT, Connection
from bulkheads.transport.failures import RedisFailure
from bulkheads.transport.topology import Node as Address

_KEEP_DIALLING = 30.0
"""How long after its last use a failed node is redialled, so that arrivals can be answered at once."""

_SUSPECT_AFTER = 0.4
"""A middlebox may have forgotten a connection that is silent for this long, so a second one races it."""


class Node:
    def __init__(self, address: Address, ask_for_tending: Callable[[], None]) -> None:
        self.address = address
        self.pipeline: Pipeline | None = None
        self.failure: RedisFailure | None = None
        """Why Redis cannot be reached, from a failed attempt until a good one."""
        self.last_wanted = -math.inf
        self.is_dialling = False
        self.has_dial_progressed = False
        """The dialling thread sets this, without the lock."""
        self._ask_for_tending = ask_for_tending
        self._dial_began = self._next_dial = self._silence = 0.0
        self._suspect_after = _SUSPECT_AFTER
        self._is_suspect = False

    @property
    def needs_ticks(self) -> bool:
        return bool(self.is_dialling or self.failure or (self.pipeline and self.pipeline.expected))

    def begin_dial(self, now: float) -> bool:
        """Returns whether one is due, which the caller must then make."""
        if self.is_dialling:
            return False
        if self.pipeline is None:
            is_due = now >= self._next_dial and (self.failure is not None or self.last_wanted >= now)
        else:
            is_due = self._silence >= self._suspect_after and not self._is_suspect
            self._is_suspect |= is_due
        if is_due:
            self.is_dialling, self._dial_began = True, now
        return is_due

    def on_dialled(self, result: Connection | RedisFailure, now: float) -> bool:
        """Returns whether the connection is now the node's."""
        self.is_dialling, self._next_dial = False, now + RETRY_INTERVAL
        if isinstance(result, RedisFailure):
            if self.pipeline is None:
                self.fail(result)
            return False
        if self.pipeline and (self.pipeline.has_answered or not self._is_suspect):
            result.close()
            return False
        self.hang_up(now)
        if self.failure:
            log_later(logging.INFO, "reached Redis at %s again", result.address)
        self.pipeline, self.failure = Pipeline(self.address, result, self._ask_for_tending), None
        # A distant Redis is slow without being suspect.
        self._suspect_after = min(max(_SUSPECT_AFTER, now - self._dial_began), REPLY_TIMEOUT - _SUSPECT_AFTER)
        return True

    def on_time(self, elapsed: float, now: float) -> None:
        """Silence is summed from the engine's ticks, so a pause of this process is not blamed on Redis."""
        pipeline = self.pipeline
        if pipeline and (pipeline.has_answered or not pipeline.expected):
            pipeline.has_answered = self._is_suspect = False
            self._silence = 0.0
        elif self.has_dial_progressed or not (pipeline or self.is_dialling):
            self.has_dial_progressed, self._silence = False, 0.0
        else:
            self._silence += elapsed

        if self._silence >= REPLY_TIMEOUT and pipeline:
            self.fail(pipeline.connection.timed_out())
            self.hang_up(now)
        elif self._silence >= REPLY_TIMEOUT and not self.failure:
            self.fail(RedisFailure(f"no connection to Redis could be made in {REPLY_TIMEOUT} s"))
        elif not self.is_dialling and now > self.last_wanted + _KEEP_DIALLING:
            self.failure = None

    def fail(self, failure: RedisFailure) -> None:
        if not self.failure:
            log_later(logging.WARNING, "%s", failure)
        self.failure = failure

    def start_over(self, now: float) -> None:
        """For a cause that is not Redis's, so the next dial need not wait. One that was begun may be lost."""
        self.hang_up(now)
        self.is_dialling, self._next_dial = False, now

    def hang_up(self, now: float) -> None:
        if self.pipeline:
            self.pipeline.close(now)
        self.pipeline, self._silence, self._is_suspect = None, 0.0, False
        self._ask_for_tending()
