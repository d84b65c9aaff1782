"""What the controller is told at each step."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True, slots=True)
class Sample:
    """What happened in the whole fleet since the last decision. Times are those of bodies, in seconds."""

    seconds: float
    # The calls that ended and were not reported as overloaded, and their sums of weight, of weight x time,
    # and of weight x time squared.
    calls: int = 0
    slots: int = 0
    held: float = 0.0
    squares: float = 0.0
    # The calls that were reported as overloaded.
    overloaded: int = 0
    # Slot-seconds in which bodies ran, less the whole time of the overloaded calls. It can be negative.
    busy: float = 0.0
    # Whether a call waited, or was refused, for want of the bulkhead's slots.
    was_full: bool = False
    # Whether a report of overload paused the whole bulkhead.
    was_paused: bool = False
    # The most slots that were held at once, in the last minute or two.
    peak: int = 0


@dataclass(frozen=True, slots=True)
class Settings:
    floor: int
    ceiling: int
    # The latency to steer for, as a multiple of the baseline. None reacts to reports of overload only.
    tolerance: float | None = 1.25
    # False under `mode: Observe`, where the limit has no effect.
    is_enforced: bool = True
    # How many calls may wait.
    queue: int = 0

    def bound(self, limit: float) -> float:
        return min(max(limit, self.floor), self.ceiling)
