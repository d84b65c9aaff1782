"""The options of `limit`."""

import math
from dataclasses import dataclass
from typing import Any, cast

from bulkheads.api.limiter import Limiter
from bulkheads.api.options import GuardOptions, call_maker
from bulkheads.integrations._requests import limiter_of
from bulkheads.spec import Duration, check_seconds

# A worker holds a waiting or delayed message unacknowledged; RabbitMQ allows that for 30 minutes.
_LONGEST_STEP = 900.0


class JobOptions(GuardOptions, total=False):
    """Those of `guard`, and these. `timeout` is how long a job may wait in its worker: 1 s by default."""

    interval: Duration
    """The least time for which a job stays away while its turn is not near. Default 0.5 s."""
    max_interval: Duration
    """The most. Default 30 s, or `interval` if that is longer."""
    deadline: Duration | None
    """How long after its first try a job that is still turned away fails. Default None: never."""


@dataclass(frozen=True, slots=True)
class Policy:
    """Checked options, in seconds."""

    bulkhead: Limiter
    call_options: GuardOptions
    timeout: float
    interval: float
    max_interval: float
    deadline: float


def read_options(bulkhead: object, options: JobOptions) -> Policy:
    if not isinstance(bulkhead, Limiter | str):
        raise TypeError(f'limit takes a bulkhead or its name, as in @limit("reports"), not {bulkhead!r:.60}')
    if unknown := options.keys() - JobOptions.__annotations__:
        raise TypeError(
            f"unknown option {min(unknown)!r}: limit takes {', '.join(JobOptions.__annotations__)}"
        )
    rest: dict[str, Any] = dict(options)

    def step(name: str, default: float, least: float) -> float:
        given = rest.pop(name, None)
        seconds = default if given is None else check_seconds(name, given)
        if not least <= seconds <= _LONGEST_STEP:
            raise ValueError(f"{name} must be from {least:g} to {_LONGEST_STEP:g} seconds, not {seconds:g}")
        return seconds

    timeout = step("timeout", 1.0, least=0)
    interval = step("interval", 0.5, least=0.01)
    max_interval = step("max_interval", max(30.0, interval), least=interval)
    deadline = rest.pop("deadline", None)
    deadline = math.inf if deadline is None else check_seconds("deadline", deadline)
    call_options = cast(GuardOptions, rest)
    call_maker(call_options)  # Checks them now, and not in the first job.
    return Policy(limiter_of(bulkhead), call_options, timeout, interval, max_interval, deadline)
