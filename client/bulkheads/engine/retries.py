"""When a pool that keeps answering, but never with a decision, counts as unavailable."""

from bulkheads.transport.connection import REPLY_TIMEOUT

# Scripts to load, a redirect and a session that has lapsed may well come together.
_ROUTINE_RETRIES = 3
_FORGOTTEN_AFTER = 3 * REPLY_TIMEOUT


class Retries:
    """Counts the batches that had to be sent again since the last one that was decided."""

    def __init__(self) -> None:
        self.count = 0
        self._first = self._last = 0.0

    def is_one_too_many(self, now: float) -> bool:
        """Count another."""
        if not self.count or now >= self._last + _FORGOTTEN_AFTER:
            self.count, self._first = 0, now
        self.count, self._last = self.count + 1, now
        return self.count > _ROUTINE_RETRIES and now >= self._first + REPLY_TIMEOUT
