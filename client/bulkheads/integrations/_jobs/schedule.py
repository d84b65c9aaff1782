"""Whether a job waits in its worker, and otherwise how long it stays away.

A job that returns early costs one more deferral. One that returns late loses its turn, and may leave a slot
idle. So every guess here is on the early side.
"""

import math
import random

from bulkheads.integrations._jobs.options import Policy
from bulkheads.waiting.jobs import Outlook

# A job that waits in a worker passes all that are away. So its turn must be this near, in seconds.
_NEAR = 1.0
# It returns this many seconds before its turn, after this share of the time that the jobs ahead should take.
_LEAD = 0.3
_TRUSTED_SHARE = 0.9
# While the next start cannot be foreseen, it stays away for this share of a hold or a standstill for each
# round. That bounds how long a slot can stand idle.
_IDLE_SHARE = 0.1

_jitter = random.SystemRandom()  # Forked workers, and jobs that seed `random`, must not fall into step.


def is_near(outlook: Outlook, retry_after: float, patience: float, lateness: float) -> bool:
    """Whether to wait. The job can for `patience`, and its broker adds `lateness` to any delay."""
    # Until a job has ended, the standstill is the least that one takes.
    turn = max(outlook.rounds * (outlook.hold or outlook.standstill), retry_after + outlook.rate_time)
    if retry_after > patience > 0:
        return False
    return turn <= _NEAR + lateness or (turn <= patience and not outlook.is_behind_absent_jobs)


def time_away(policy: Policy, outlook: Outlook, retry_after: float) -> float:
    """For a job at a busy bulkhead. `retry_after` is what is left of a rate's wait or a pause, or 0."""
    turn = max(_TRUSTED_SHARE * outlook.rounds * outlook.hold, retry_after + outlook.rate_time) - _LEAD
    if not retry_after:
        unforeseen = min(_IDLE_SHARE * (outlook.rounds + 1), 1) * outlook.standstill
        turn = max(turn, _shorten(max(unforeseen, _IDLE_SHARE * outlook.hold)))
    if turn > policy.max_interval:
        # In equal stays, so that a backlog does not return all at once.
        return turn / math.ceil(turn / policy.max_interval)
    return max(turn, _shorten(policy.interval))


def time_away_from_closed(policy: Policy, waited: float) -> float:
    """For a job that only a repair or an edit can let in. It asks ever less often."""
    return _shorten(min(max(waited, policy.interval), policy.max_interval))


def _shorten(seconds: float) -> float:
    return _jitter.uniform(seconds / 2, seconds)
