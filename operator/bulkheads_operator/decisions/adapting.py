"""From what a pool reports to the adaptive controller's next state."""

import math
from dataclasses import asdict

from bulkheads.pool.state import Adaptation, PoolState
from bulkheads_operator.decisions.adaptive import Sample, Settings, State, decide
from bulkheads_operator.decisions.resource import Json

INTERVAL = 1.0
# After so long with no operator, the figures are a mean over times that may have been very different.
_LONGEST_SAMPLE = 10.0


def stored_state(adaptation: Adaptation) -> State | None:
    try:
        return State.decode(adaptation.state)
    except ValueError:
        return None


def seconds_until_due(pool: PoolState, adaptation: Adaptation) -> float:
    is_doubted = pool.status.recovering or not 0 <= adaptation.age < INTERVAL
    return 0.0 if is_doubted else INTERVAL - adaptation.age


def next_state(pool: PoolState, adaptation: Adaptation, remembered: State | None, status: Json) -> State:
    """`remembered` is the last state that this replica saw, and `status` is the resource's."""
    stored = stored_state(adaptation)
    if stored is None or pool.status.recovering:
        # Redis has lost the state, or may have brought back an old one.
        return remembered or stored or _first_state(pool, status)
    sample = _sample(pool, adaptation)
    return decide(stored, sample, _settings(pool)) if sample else stored


def _first_state(pool: PoolState, status: Json) -> State:
    if "adaptive" in status and "currentLimit" in status:
        return State.starting_at(status["currentLimit"], status["adaptive"].get("reason", ""))
    return State.starting_at(pool.status.max_parallelization)


def _settings(pool: PoolState) -> Settings:
    limits = pool.status.limits
    assert limits.adaptive
    return Settings(
        floor=min(limits.adaptive.min_parallelization, limits.max_parallelization),
        ceiling=limits.max_parallelization,
        tolerance=limits.adaptive.latency_tolerance_percent / 100 or None,
        is_enforced=limits.mode == "Enforce",
        queue=limits.max_queueing,
    )


def _sample(pool: PoolState, adaptation: Adaptation) -> Sample | None:
    work = adaptation.work
    if not (0 < adaptation.age <= _LONGEST_SAMPLE and all(map(math.isfinite, asdict(work).values()))):
        return None
    # What was taken from the pool's sums leaves a rounding error behind, which may be below zero.
    return Sample(
        seconds=adaptation.age,
        calls=max(round(work.calls), 0),
        slots=max(round(work.slots), 0),
        held=max(work.held, 0),
        squares=max(work.squares, 0),
        overloaded=max(round(work.overloaded), 0),
        busy=work.busy,
        was_full=adaptation.was_full,
        was_paused=adaptation.was_paused,
        peak=pool.status.peak_in_use,
    )
