"""The backends and loads that the simulation tries."""

from dataclasses import dataclass, replace
from functools import cache
from math import exp
from statistics import NormalDist, fmean


@dataclass(frozen=True)
class Stage:
    """A stretch of a run in which nothing changes."""

    # The backend's workers. Further calls wait in its queue.
    capacity: int = 100
    # Arrivals, as a multiple of what the backend can serve in the first stage.
    demand: float = 1.5
    # Every call takes so many times as long.
    slowness: float = 1.0
    ceiling: int = 400


@dataclass(frozen=True)
class Scenario:
    title: str
    stages: tuple[Stage, ...]
    stage_seconds: float = 120
    # The first stage goes on until a probe has begun, and ends within its next seconds.
    changes_in_probe: bool = False
    # The mean time of a call when the backend has no queue.
    call_seconds: float = 0.2
    is_mixed: bool = False
    weights: tuple[int, ...] = (1,)
    # Calls slow down by this share for each further `capacity` of calls in the backend.
    thrashing: float = 0.0
    # The backend has no queue, and slows down smoothly, well before its capacity.
    has_gradual_knee: bool = False
    # The backend has no queue, and answers 429 past its capacity, which may pause the bulkhead.
    answers_429: bool = False
    retry_after: float = 0.0
    # The share of calls that get a 429 whatever the load is.
    stray_429s: float = 0.0
    # The bulkhead: places in its queue, its rate as a share of the first capacity, and the seconds that a
    # slot spends between one body and the next.
    queue: int = 0
    rate: float | None = None
    handoff: float = 0.0
    tolerance: float | None = 1.25

    def calls_a_second(self, slots):
        """What so many slots can serve, at the backend's first speed."""
        return slots / self.call_seconds / fmean(self.weights)


@cache
def service_times(is_mixed):
    """Evenly spaced quantiles, in order, with a mean of 1. Of mixed calls, one in ten is long."""

    def lognormal(scale, sigma, count):
        return [scale * exp(sigma * NormalDist().inv_cdf((n + 0.5) / count)) for n in range(count)]

    times = lognormal(1, 0.25, 9000) + lognormal(30, 0.25, 1000) if is_mixed else lognormal(1, 0.5, 10_000)
    mean = fmean(times)
    return sorted(time / mean for time in times)


def capacities(*workers, **others):
    return tuple(Stage(count, **others) for count in workers)


STEP = Scenario("Capacity 100, 30, 100", capacities(100, 30, 100))
STEADY = Scenario("Steady overload for 30 minutes", capacities(100), stage_seconds=1800)
SLOWER = Scenario("Twice as slow, then as before", (Stage(), Stage(slowness=2), Stage()))

# These are also run with a fixed limit and with Gradient2.
COMPARED = {
    "step": STEP,
    "thrashing": replace(STEP, title="The same, thrashing", thrashing=0.5),
    "429": replace(STEP, title="The same, 429 past its capacity", answers_429=True),
    "mixed": replace(STEP, title="The same, calls of 50 ms and 1.5 s", is_mixed=True),
    "slower": SLOWER,
    "steady": STEADY,
}

FURTHER = {
    "probe": replace(STEP, title="The capacity falls during a probe", changes_in_probe=True),
    "queue": replace(STEP, title="A queue in the bulkhead", queue=200),
    "weights": replace(STEP, title="Weights of 1 to 8", weights=(1, 1, 1, 2, 2, 8)),
    "rate": replace(STEP, title="A rate of 60% of the first capacity", rate=0.6),
    "pauses": replace(STEP, title="429s that pause for 1 s", answers_429=True, retry_after=1, queue=200),
    "reports": replace(STEP, title="429s, with a tolerance of 0", answers_429=True, tolerance=None),
    "handoff": Scenario(
        "Capacity 4, 2, 4; a slot idles twice as long as it works",
        capacities(4, 2, 4),
        call_seconds=0.01,
        handoff=0.02,
        queue=50,
    ),
    "small": Scenario("Capacity 10, 3, 10", capacities(10, 3, 10, ceiling=40)),
    "tiny": Scenario("Capacity 2, 1, 2", capacities(2, 1, 2, ceiling=40), call_seconds=0.02, queue=50),
    "slow": replace(STEP, title="Calls of 10 s", call_seconds=10, stage_seconds=3000),
    "gradual": replace(STEP, title="A gradual knee", has_gradual_knee=True, queue=200),
    "creep": Scenario("1.3, then 1.7 times as slow", (Stage(), Stage(slowness=1.3), Stage(slowness=1.7))),
    "stray": Scenario("5% get a 429 at any load", capacities(100, 100, 100), stray_429s=0.05),
    "few-stray": Scenario(
        "The same, with a capacity of 10", capacities(10, 10, 10, ceiling=40), stray_429s=0.05
    ),
    "light": Scenario("Light load, twice as slow", tuple(Stage(demand=0.3, slowness=s) for s in (1, 2, 1))),
    "surge": Scenario("Light load, then ten times as much", tuple(Stage(demand=d) for d in (0.3, 3, 0.3))),
    "idle": Scenario("Overload, no calls, overload", (Stage(), Stage(demand=0), Stage())),
    "healthy": Scenario("A ceiling below the capacity", capacities(100, 100, 100, ceiling=60)),
    "override": Scenario("A ceiling of 400, 10, 400", (Stage(), Stage(ceiling=10), Stage())),
}

SCENARIOS = COMPARED | FURTHER
