"""A Bulkhead's spec as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from bulkheads.spec.adaptive import Adaptive, read_adaptive
from bulkheads.spec.keys import PerKey, read_per_key
from bulkheads.spec.rates import Rate, check_rates, read_rates
from bulkheads.spec.values import check_choice, check_duration, check_integer, read_duration, read_fields

Mode = Literal["Enforce", "Observe"]
WhileDraining = Literal["Shed", "Queue"]
Order = Literal["Arrival", "FairShare"]

DURATION_BOUNDS = {
    "queueTimeout": ("0s", "168h"),
    "lease": ("5s", "1h"),
    "maxHold": ("1s", "720h"),
    "maxPause": ("0s", "24h"),
}

_FIELDS = {
    "maxParallelization": "max_parallelization",
    "maxQueueing": "max_queueing",
    "queueTimeout": "queue_timeout",
    "lease": "lease",
    "maxHold": "max_hold",
    "perKey": "per_key",
    "whileDraining": "while_draining",
    "mode": "mode",
    "rates": "rates",
    "maxPause": "max_pause",
    "order": "order",
    "adaptive": "adaptive",
}
_NO_KEY_LIMITS = PerKey()


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Limits:
    """A Bulkhead's spec. Durations are in seconds."""

    max_parallelization: int
    max_queueing: int = 0
    queue_timeout: float = 60.0
    lease: float = 30.0
    max_hold: float | None = None
    per_key: PerKey | None = None
    while_draining: WhileDraining = "Shed"
    mode: Mode = "Enforce"
    rates: Sequence[Rate] = ()
    max_pause: float = 60.0
    order: Order = "Arrival"
    adaptive: Adaptive | None = None
    """With it, `max_parallelization` is the ceiling. Only the operator moves the limit below that."""

    def __post_init__(self) -> None:
        check_integer("maxParallelization", self.max_parallelization)
        check_integer("maxQueueing", self.max_queueing)
        if not isinstance(self.per_key, PerKey | None):
            raise TypeError(f"per_key must be a PerKey or None, not {self.per_key!r:.40}")
        check_choice("whileDraining", self.while_draining, get_args(WhileDraining))
        check_choice("mode", self.mode, get_args(Mode))
        check_choice("order", self.order, get_args(Order))
        # Limits that mean the same are equal, however they were written.
        object.__setattr__(self, "rates", check_rates("rates", self.rates))
        max_pause = check_duration("maxPause", self.max_pause, *DURATION_BOUNDS["maxPause"])
        object.__setattr__(self, "max_pause", max_pause)
        if self.per_key == _NO_KEY_LIMITS:
            object.__setattr__(self, "per_key", None)

    @property
    def rate_names(self) -> frozenset[str]:
        """Every name that a cost may use: those of the bulkhead's rates, and of any key's."""
        per_key = self.per_key or _NO_KEY_LIMITS
        lists = [self.rates, per_key.rates, *(override.rates or () for override in per_key.overrides)]
        return frozenset(rate.name for rates in lists for rate in rates)

    def __str__(self) -> str:
        per_key = self.per_key or _NO_KEY_LIMITS
        shown = {
            "maxParallelization": self.max_parallelization,
            "maxQueueing": self.max_queueing,
            "adaptive.minParallelization": self.adaptive and self.adaptive.min_parallelization,
            "rates": " and ".join(map(str, self.rates)) or None,
            "perKey.maxParallelization": per_key.max_parallelization,
            "perKey.maxQueueing": per_key.max_queueing,
            "perKey.rates": " and ".join(map(str, per_key.rates)) or None,
        }
        return ", ".join(f"{field}: {value}" for field, value in shown.items() if value is not None)

    @classmethod
    def from_spec(cls, spec: object, *, ignore_unknown: bool = False) -> Limits:
        """Read a resource's `spec`. Raises ValueError or TypeError for what the CRD refuses."""
        fields = read_fields("spec", spec, _FIELDS, ["maxParallelization"], ignore_unknown)
        for field, bounds in DURATION_BOUNDS.items():
            if _FIELDS[field] in fields:
                fields[_FIELDS[field]] = read_duration(field, fields[_FIELDS[field]], *bounds)
        if "rates" in fields:
            fields["rates"] = read_rates("spec.rates", fields["rates"], ignore_unknown)
        if "per_key" in fields:
            fields["per_key"] = read_per_key(fields["per_key"], ignore_unknown)
        if "adaptive" in fields:
            fields["adaptive"] = read_adaptive(fields["adaptive"], ignore_unknown)
        return cls(**fields)
