"""What makes a call one try of a job: a job can leave, and come back to its place."""

from dataclasses import dataclass
from typing import NamedTuple

# pool/lua/modules/jobs.lua and job_lists.lua have the same figures. Times are in seconds.
MOST_JOBS = 20_000
"""The most that a pool remembers as away. Any more keep their places too, but are not counted."""
LATE_AFTER = 5.0
"""A job that is this long overdue may never come, so others no longer reckon with it."""
OVERDUE_KEPT = 300.0
"""It counts as deferred for so much longer, as it may only be waiting for a worker."""
QUIET_AFTER = 2.0
"""When no job has come for so long and a new one finds a free slot, those before it are not reckoned with."""
HOLDS_IN_THE_MEAN = 32


class Outlook(NamedTuple):
    """What a pool knows of a job's turn. Times are in seconds. It errs on the early side."""

    rounds: int = 0
    """How many times the jobs that are ahead of it will fill the slots."""
    rate_time: float = 0.0
    """How long the rates take to let those jobs start."""
    hold: float = 0.0
    """How long the jobs of this backlog have held their permits, on average. 0 until one has ended."""
    standstill: float = 0.0
    """How long ago a job last started, or the backlog began."""
    is_behind_absent_jobs: bool = False
    is_passed_over: bool = False
    """No job waits in the queue, and other callers have started since a job last did."""


@dataclass(slots=True)
class Job:
    """The gate sets `place` and `outlook` when it turns away a try that may not wait."""

    place: int = 0
    """Its first arrival, in microseconds since 1970 by the pool's clock. 0 until it has been held back."""
    only_asks: bool = False
    """It cannot run where it is now, so it wants its place and outlook even if a slot is free."""
    outlook: Outlook | None = None
