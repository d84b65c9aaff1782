"""All that the controller remembers, and its form in the pool."""

import json
from dataclasses import astuple, dataclass, field, replace
from enum import StrEnum
from math import isfinite
from typing import Self

from bulkheads_operator.decisions.adaptive.inputs import Settings
from bulkheads_operator.decisions.adaptive.window import Window

_FORMAT = 1
# After a move by more than this factor, the calls that began before it are left out of the next window.
_LARGE_MOVE = 1.1


class Phase(StrEnum):
    LEARNING = "Learning"  # There is no baseline yet.
    STEERING = "Steering"  # Small steps keep the latency at its target.
    SUSPECTING = "Suspecting"  # One window was far too slow. A second one leads to a cut.
    CUTTING = "Cutting"  # The limit was cut. Does the latency follow?
    PROBING = "Probing"  # The limit is lowered for a moment, to measure the baseline.
    VERIFYING = "Verifying"  # The limit is back up. Did the backend change during the cut or the probe?
    BACKING_OFF = "BackingOff"  # Calls reported overload, and the limit rests below that level.
    OBSERVING = "Observing"  # The limit is not enforced, and is only an estimate.


@dataclass(frozen=True, slots=True)
class Reading:
    """How things stood in one window, to judge the effect of a change of the limit by."""

    wanted: float
    # The limit, or the slots in use if the limit held nobody back.
    load: float
    latency: float


@dataclass(frozen=True, slots=True)
class Trial:
    """Where a run of reports of overload began, and the calls that have ended at a much lower load since."""

    wanted: float
    load: float
    share: float
    ended: int = 0
    reports: int = 0


@dataclass(frozen=True, slots=True)
class State:
    limit: int
    phase: Phase
    # Why the limit last moved.
    reason: str
    # The limit before rounding. It stays above a ceiling that was lowered, and returns when that is lifted.
    wanted: float
    # That of the last step.
    ceiling: int = 0
    # The latency of the backend when it has no queue, in seconds. It is 0 until it has been measured.
    baseline: float = 0.0
    # The usual `Window.spread`.
    spread: float = 0.0
    # The share of calls that report overload whatever the limit is.
    background: float = 0.0
    # Windows until the next probe.
    probe_in: float = 0.0
    # Rounds for which the limit may not grow, and then the share by which it may grow in one.
    rest: float = 0.0
    pace: float = 0.0
    # Seconds of samples to leave out.
    settling: float = 0.0
    window: Window = field(default_factory=Window)
    # The reading from before the change of the limit that is being judged.
    before: Reading | None = None
    trial: Trial | None = None

    @classmethod
    def starting_at(cls, limit: int, reason: str = "") -> Self:
        return cls(limit, Phase.LEARNING, reason or "The limit has not moved yet.", float(limit))

    @property
    def load(self) -> float:
        """The concurrency that a cut has to start from if it is to have an effect."""
        return self.limit if self.window.is_full else min(max(self.window.use, 1.0), self.limit)

    @property
    def error(self) -> float:
        return self.window.error(self.spread)

    @property
    def reading(self) -> Reading:
        return Reading(self.wanted, self.load, self.window.latency)

    def in_phase(self, phase: Phase, before: Reading | None = None) -> Self:
        return replace(self, phase=phase, before=before)

    def with_new_window(self) -> Self:
        return replace(self, window=Window())

    def moved_to(self, wanted: float, settings: Settings, reason: str) -> Self:
        """The state with a new limit and an empty window."""
        if wanted >= settings.ceiling:
            wanted = max(settings.ceiling, self.wanted)
        wanted = max(wanted, settings.floor)
        limit = round(settings.bound(wanted))
        moved = replace(self, limit=limit, wanted=wanted, reason=reason, window=Window())
        if limit < self.limit / _LARGE_MOVE:
            return moved.settling_for(self.window.turnover)
        # Growth can afford a window that is a little out of date.
        return replace(moved, settling=self.window.turnover) if limit > self.limit * _LARGE_MOVE else moved

    def settling_for(self, turnover: float) -> Self:
        """Leave out the next sample, and more until most of the calls that are running now have ended."""
        return replace(self, settling=max(1.5 * turnover, 1.0))

    def encode(self) -> str:
        return json.dumps([_FORMAT, *astuple(self)], separators=(",", ":"))

    @classmethod
    def decode(cls, text: str) -> Self:
        """Raises ValueError for text that `encode` of this version did not write."""
        try:
            version, limit, phase, reason, *numbers, window, before, trial = json.loads(text)
            state = cls(limit, Phase(phase), reason, *numbers)
            state = replace(
                state,
                window=Window(*window),
                before=before and Reading(*before),
                trial=trial and Trial(*trial),
            )
            numbers += (*(before or ()), *(trial or ()))
            is_sound = (
                version == _FORMAT
                and isinstance(limit, int)
                and isinstance(reason, str)
                and all(isfinite(number) for number in (*numbers, *window))
                and min(limit, *numbers) >= 0
                and json.loads(state.encode()) == json.loads(text)
            )
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise ValueError(f"not the state of an adaptive limit: {error}") from error
        if not is_sound:
            raise ValueError("not the state of an adaptive limit of this version")
        return state
