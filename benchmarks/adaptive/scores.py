"""What a finished simulation is judged by."""

from dataclasses import dataclass
from math import ceil, inf

# A stretch is good if it has this share of the possible goodput, at most this mean latency over the unloaded
# one, and at most this share of overloaded calls.
GOOD_GOODPUT = 0.85
GOOD_LATENCY = 1.5
GOOD_OVERLOAD = 0.1


@dataclass(frozen=True)
class Score:
    # Calls that succeeded, as a share of the most that any limiter could have served.
    goodput: float
    # Over those of the unloaded backend.
    p99: float
    mean: float
    overloaded: float
    # Seconds from each change of stage until two good stretches in a row begin.
    settling: tuple[float, ...]


def score(simulation):
    """The first half of the first stage, a minute at most for short calls, is left out as a warm-up."""
    scenario = simulation.scenario
    warm_up = min(scenario.stage_seconds / 2, 300 * max(scenario.call_seconds, 0.2))
    seconds = simulation.seconds[round(warm_up) :]
    latencies = sorted(latency for second in seconds for latency in second.latencies)
    goodput, mean, overloaded = _summary(seconds)
    p99 = latencies[len(latencies) * 99 // 100] / simulation.unloaded_p99
    ends = [*simulation.changes[2:], simulation.now]
    settling = tuple(
        _settling(simulation, *stage) for stage in zip(simulation.changes[1:], ends, strict=False)
    )
    return Score(goodput, p99, mean, overloaded, settling)


def _summary(seconds):
    calls = sum(second.calls for second in seconds)
    possible = sum(second.possible for second in seconds)
    overloaded = sum(second.overloaded for second in seconds)
    served = sum(len(second.latencies) for second in seconds)
    mean = sum(sum(second.latencies) for second in seconds) / max(served, 1)
    goodput = sum(second.slots for second in seconds) / possible if possible else 1.0
    return goodput, mean, overloaded / max(calls + overloaded, 1)


def _settling(simulation, start, end):
    scenario = simulation.scenario
    # A stretch needs enough calls for its figures to mean something.
    is_noisy = scenario.is_mixed or scenario.stages[0].capacity <= 10
    length = round(max(25 * scenario.call_seconds, 5)) * (3 if is_noisy else 1)

    def is_good(first):
        goodput, mean, overloaded = _summary(simulation.seconds[first : first + length])
        return goodput >= GOOD_GOODPUT and mean <= GOOD_LATENCY and overloaded <= GOOD_OVERLOAD

    moments = range(ceil(start), int(end) - 2 * length)
    return next((first - start for first in moments if is_good(first) and is_good(first + length)), inf)
