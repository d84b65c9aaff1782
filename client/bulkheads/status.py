"""A snapshot of a bulkhead."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bulkheads.spec import Limits


@dataclass(frozen=True, slots=True, kw_only=True)
class Status:
    """A bulkhead's limits and use at one instant, over all its processes."""

    name: str
    limits: Limits
    in_use: int
    """Slots that are held. A call counts as many as its weight."""
    queued: int
    """Callers that wait."""
    peak_in_use: int
    """The most slots held at once, in this minute and the one before."""
    admitted: int
    rejected: int
    over_limit: int
    """Calls that ran in Observe mode, and that the limits would have held back."""
    recovering: bool = False
    """Nobody new is admitted, while processes report what they hold."""
    paused_for: float = 0.0
    """Seconds that are left of a pause which a caller asked for."""
    rates_used: Mapping[str, int] = field(default_factory=dict, hash=False)
    """For each of `limits.rates`, the cost of the calls that started in its last `per`."""
    adapted_limit: int | None = None
    """What an adaptive bulkhead has found for itself. It is None for any other."""
    deferred: int = 0
    """Jobs that are away in their brokers, waiting for their turns. They are neither queued nor rejected."""
    oldest_deferred_age: float = 0.0
    """Seconds since the oldest of those first came."""

    @property
    def current_limit(self) -> int:
        """The slots that are enforced now, whatever set them."""
        return self.limits.max_parallelization if self.adapted_limit is None else self.adapted_limit

    @property
    def max_parallelization(self) -> int:
        return self.limits.max_parallelization

    @property
    def max_queueing(self) -> int:
        return self.limits.max_queueing

    @property
    def draining(self) -> bool:
        return self.limits.mode == "Enforce" and self.in_use > self.max_parallelization
