"""Rates, and what a call costs in them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from bulkheads.spec.values import (
    Duration,
    check_distinct,
    check_duration,
    check_integer,
    check_list,
    format_duration,
    read_duration,
    read_fields,
)

MAX_RATES = 8
MAX_COST = 10**12
PER_BOUNDS = ("10ms", "744h")
RATE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")

_MOST_NAMES_IN_A_COST = 32
_FIELDS = {name: name for name in ("name", "limit", "per", "burst")}


@dataclass(frozen=True, slots=True, init=False)
class Rate:
    """No stretch of time as long as `per` admits calls that cost more than `limit` together.

    `per` is seconds or a timedelta. Starts are paced, and `burst` is how far they may run ahead. None stands
    for a twentieth of `limit`, and at least 1.
    """

    name: str
    limit: int
    per: float
    burst: int | None

    def __init__(self, name: str, limit: int, per: Duration, burst: int | None = None) -> None:
        _check_name(name)
        check_integer(f"the limit of the rate {name}", limit, 1, MAX_COST)
        if burst is not None and check_integer(f"the burst of the rate {name}", burst, 1, MAX_COST) > limit:
            raise ValueError(
                f"the burst of the rate {name} must not be above its limit of {limit}, not {burst}"
            )
        per = check_duration(f"per, of the rate {name},", per, *PER_BOUNDS)
        for field, value in zip(_FIELDS, (name, limit, per, burst), strict=True):
            object.__setattr__(self, field, value)

    def __str__(self) -> str:
        return f"{self.limit} {self.name} per {format_duration(self.per)}"


def check_rates(label: str, given: object) -> tuple[Rate, ...]:
    rates = check_list(label, given, MAX_RATES)
    for rate in rates:
        if not isinstance(rate, Rate):
            raise TypeError(f"each of {label} must be a Rate, not {rate!r:.40}")
    check_distinct(label, "name", (rate.name for rate in rates))
    return rates


def read_rates(path: str, given: object, ignore_unknown: bool) -> list[Rate]:
    rates = []
    for position, each in enumerate(check_list(path, given, MAX_RATES)):
        fields = read_fields(f"{path}[{position}]", each, _FIELDS, ("name", "limit", "per"), ignore_unknown)
        fields["per"] = read_duration(f"{path}[{position}].per", fields["per"], *PER_BOUNDS)
        try:
            rates.append(Rate(**fields))
        except (TypeError, ValueError) as error:
            # A thousand overrides may each have a rate of that name.
            raise type(error)(f"{path}[{position}]: {error}") from None
    return rates


def check_cost(cost: object) -> dict[str, int]:
    """Returns a copy, so that the caller may go on changing its own."""
    if type(cost) is not dict and not isinstance(cost, Mapping):
        raise TypeError(f"cost must map rates' names to numbers, as in {{'tokens': 1200}}, not {cost!r:.40}")
    if len(cost) > _MOST_NAMES_IN_A_COST:
        raise ValueError(f"cost may name at most {_MOST_NAMES_IN_A_COST} rates, not {len(cost)}")
    return {
        _check_name(name): int(check_integer(f"the cost in {name}", amount, 0, MAX_COST))
        for name, amount in cost.items()
    }


def _check_name(name: object) -> str:
    if not isinstance(name, str) or not RATE_NAME.fullmatch(name):
        raise ValueError(
            f"{name!r:.80} is not a valid name for a rate: use up to 63 letters, digits, '_', '-' and '.', "
            "and begin with a letter or a digit"
        )
    return str.__str__(name)
