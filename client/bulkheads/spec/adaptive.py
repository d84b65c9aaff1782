"""The settings of a limit that finds its own size."""

from dataclasses import dataclass

from bulkheads.spec.values import check_integer, read_fields

MAX_TOLERANCE_PERCENT = 1_000

_FIELDS = {
    "minParallelization": "min_parallelization",
    "latencyTolerancePercent": "latency_tolerance_percent",
}


@dataclass(frozen=True, slots=True)
class Adaptive:
    """The operator keeps the limit from `min_parallelization` up to the bulkhead's `max_parallelization`.

    It lets calls take `latency_tolerance_percent` of the time that they take with no queue in the backend.
    With 0, it reacts only to reports of overload.
    """

    min_parallelization: int = 1
    latency_tolerance_percent: int = 125

    def __post_init__(self) -> None:
        check_integer("adaptive.minParallelization", self.min_parallelization, 1)
        label = "adaptive.latencyTolerancePercent"
        if 0 < check_integer(label, self.latency_tolerance_percent, 0, MAX_TOLERANCE_PERCENT) <= 100:
            raise ValueError(f"{label} must be 0 or above 100, not {self.latency_tolerance_percent}")


def read_adaptive(given: object, ignore_unknown: bool) -> Adaptive:
    return Adaptive(**read_fields("spec.adaptive", given, _FIELDS, (), ignore_unknown))
