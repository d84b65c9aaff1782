"""What a worker's calls really did, in a memory-mapped file, so that killing the worker loses nothing.

Times are on the monotonic clock, which all the processes of a machine share. 0 is a time that never came.
"""

import mmap
import struct
from itertools import count
from typing import NamedTuple


class Call(NamedTuple):
    pid: int
    pool: int
    key: int
    """0 for none."""
    weight: int
    timeout: float
    called: float
    started: float = 0.0
    """When its body began."""
    sure_until: float = 0.0
    """Until when its permit could not read `lost`, by its last look at `expires_in`."""
    ended: float = 0.0
    """When its body ended, before the release."""
    returned: float = 0.0
    """When its caller got control back, with or without having run."""
    due: float = 0.0
    """When its body would have ended on an idle machine."""
    unavailable: float = 0.0
    """When its caller got BulkheadUnavailableError."""
    in_task: bool = False
    nested: bool = False
    rejected: float = 0.0
    """When its caller got BulkheadRejectedError, other than for a timeout. So Redis had heard the call."""
    tokens: int = 0
    """The least that it cost in the rate of that name: its estimate, or less if it was settled for less."""
    pause_length: float = 0.0
    pause_key: int = 0
    paused: float = 0.0
    """When its body asked for that pause, of that key or with 0 of the pool."""
    pause_taken: float = 0.0
    """When `overloaded` had returned."""


_ROW = struct.Struct(f"{len(Call._fields)}d")
_MOST_ROWS = 10_000_000  # The file is sparse.
CALLED, STARTED, SURE_UNTIL, ENDED, RETURNED, DUE, UNAVAILABLE, IN_TASK, NESTED, REJECTED = range(
    Call._fields.index("called"), Call._fields.index("tokens")
)
TOKENS, PAUSE_LENGTH, PAUSE_KEY, PAUSED, PAUSE_TAKEN = range(Call._fields.index("tokens"), len(Call._fields))


class Witness:
    def __init__(self, path):
        with path.open("w+b") as file:
            file.truncate(_MOST_ROWS * _ROW.size)
            self._cells = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
        self._rows = count()

    def record(self, pid, pool, key, weight, timeout):
        """A new row, which counts once its CALLED is set. A cell is set in one store, so never torn."""
        start = next(self._rows) * len(Call._fields)
        row = self._cells[start : start + len(Call._fields)]
        row[0], row[1], row[2], row[3], row[4] = pid, pool, key, weight, timeout
        return row


def read(path):
    with path.open("rb") as file:
        # Rows are taken in order, so a whole block of empty ones is the end.
        while (block := file.read(1000 * _ROW.size)).strip(b"\0"):
            yield from (Call._make(row) for row in _ROW.iter_unpack(block) if row[CALLED])
