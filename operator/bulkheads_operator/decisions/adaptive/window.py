"""The samples since the last decision, added up until they say something."""

from dataclasses import dataclass
from math import inf, sqrt
from typing import Self

from bulkheads_operator.decisions.adaptive.inputs import Sample

# Standard errors of the mean latency, as shares of it. A baseline needs the first; a plain case the second.
PRECISE = 0.04
ROUGH = 0.12
_FEWEST_CALLS = 40
# A shorter window is rough at best, since it may see mainly the short calls end.
_FEWEST_TURNOVERS = 1.5
# So many calls count as precise, however widely their times are spread.
_MOST_CALLS = 5000
# A clock may read zero for a very short body, and latencies are divided by each other.
_SHORTEST_LATENCY = 1e-6


@dataclass(frozen=True, slots=True)
class Window:
    """The fields are sums of those of `Sample`."""

    seconds: float = 0.0
    calls: int = 0
    slots: int = 0
    held: float = 0.0
    squares: float = 0.0
    overloaded: int = 0
    busy: float = 0.0
    ended_while_full: int = 0
    pauses: int = 0

    def plus(self, sample: Sample) -> Self:
        return type(self)(
            self.seconds + sample.seconds,
            self.calls + sample.calls,
            self.slots + sample.slots,
            self.held + sample.held,
            self.squares + sample.squares,
            self.overloaded + sample.overloaded,
            self.busy + sample.busy,
            self.ended_while_full + (sample.calls + sample.overloaded) * sample.was_full,
            self.pauses + sample.was_paused,
        )

    @property
    def ended(self) -> int:
        return self.calls + self.overloaded

    @property
    def is_full(self) -> bool:
        """Whether the limit held calls back. It goes by calls, so that a quiet spell does not hide a rush."""
        return 2 * self.ended_while_full > self.ended

    @property
    def latency(self) -> float:
        """The mean time of a body. A call counts as many times as it has slots."""
        return max(self.held / max(self.slots, 1), _SHORTEST_LATENCY)

    @property
    def use(self) -> float:
        """The mean number of slots that did useful work."""
        return max(self.held, self.busy) / self.seconds

    @property
    def overload_share(self) -> float:
        return self.overloaded / max(self.ended, 1)

    @property
    def turnover(self) -> float:
        """How long the call in a typical slot lasts. Long calls fill more slots, so it exceeds the mean."""
        return self.squares / self.held if self.held > 0 else 0.0

    @property
    def spread(self) -> float:
        """The variance of the calls' times over the square of their mean."""
        return max(self.turnover / self.latency - 1, 0.0)

    @property
    def rounds(self) -> float:
        """The window's length in seconds, or in calls' lifetimes if those are longer."""
        return self.seconds / max(self.latency, 1.0)

    def error(self, usual_spread: float) -> float:
        """The relative standard error of `latency`. A short window may have missed the rare long calls."""
        if self.calls < _FEWEST_CALLS or self.seconds < self.latency / 2:
            return inf
        error = sqrt(max(self.spread, usual_spread) / self.calls)
        if self.seconds < _FEWEST_TURNOVERS * self.turnover:
            return max(error, ROUGH)
        return min(error, PRECISE) if self.calls >= _MOST_CALLS else error
