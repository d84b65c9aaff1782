"""When a pool that keeps answering, but never with a decision, counts as unavailable."""

from __future__ import annotations

from bulkheads.transport.connection import REPLY_TIMEOUT

# Scripts to load, a redirect and a session that has lapsed may well come together.
_ROUTINE_RETRIES = 3


class Retries:
    """Counts the batches that had to be sent again since the last one that was decided."""

    def __init__(self) -> None:
        self.count = 0
        self._first = 0.0

    def is_one_too_many(self, now: float) -> bool:
        """Count another."""
        if not self.count:
            self._first = now
        self.count += 1
        return self.count > _ROUTINE_RETRIES and now >= self._first + REPLY_TIMEOUT
