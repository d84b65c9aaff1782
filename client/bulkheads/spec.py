"""What a Bulkhead declares: names, limits, defaults and bounds, as the CRD states them."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, get_args

Mode = Literal["Enforce", "Observe"]
WhileDraining = Literal["Shed", "Queue"]
Duration = float | timedelta

MAX_SIZE = 1_000_000
MAX_PRIORITY = 1_000
MAX_KEY_LENGTH = 512
MAX_DURATION_LENGTH = 32
DURATION_BOUNDS = {"queueTimeout": ("0s", "168h"), "lease": ("5s", "1h"), "maxHold": ("1s", "720h")}

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_NAMESPACE = re.compile(_LABEL)
_NAME = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_TERM = re.compile(rf"([0-9]+)(?:\.([0-9]+))?({'|'.join(_NANOSECONDS)})")
_DURATION = re.compile(rf"0|(?:{_TERM.pattern})+")


def check_namespace(namespace: object) -> str:
    if not isinstance(namespace, str) or len(namespace) > 63 or not _NAMESPACE.fullmatch(namespace):
        raise ValueError(
            f"{namespace!r:.80} is not a valid namespace: use up to 63 lower-case letters, digits and '-'"
        )
    return namespace


def split_name(text: object) -> tuple[str | None, str]:
    """Split `name` or `namespace/name`, and check both parts as Kubernetes does."""
    if not isinstance(text, str):
        raise TypeError(f"a bulkhead's name must be text, not {type(text).__name__}")
    namespace, slash, name = text.rpartition("/")
    if len(name) > 253 or not _NAME.fullmatch(name):
        raise ValueError(
            f"{text!r:.80} is not a valid bulkhead name: use 'name' or 'namespace/name', "
            "with up to 253 lower-case letters, digits, '-' and '.' in the name"
        )
    return (check_namespace(namespace) if slash else None), name


def check_integer(label: str, value: object, least: int = 0, most: int = MAX_SIZE) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{label} must be a whole number, not {value!r:.40}")
    if not least <= value <= most:
        raise ValueError(f"{label} must be from {least} to {most}, not {value}")
    return value


def check_seconds(label: str, value: object) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{label} must be seconds or a timedelta, not {value!r:.40}")
    try:
        seconds = float(value)
    except OverflowError:
        raise ValueError(f"{label} is too large a number: math.inf stands for ever") from None
    if math.isnan(seconds) or seconds < 0:
        raise ValueError(f"{label} must be zero or more seconds, not {value}")
    return seconds


def parse_duration(label: str, text: object) -> float:
    """Turn a duration such as `1m30s` into seconds. Of Go's forms, it takes those that the CRD does."""
    if not isinstance(text, str) or len(text) > MAX_DURATION_LENGTH or not _DURATION.fullmatch(text):
        raise ValueError(f"{label} must be a duration such as 250ms, 30s or 1m30s, not {text!r:.40}")
    # As in Go, each term is cut to whole nanoseconds.
    nanoseconds = sum(
        int(whole) * _NANOSECONDS[unit] + int(float(f"0.{fraction}") * _NANOSECONDS[unit])
        for whole, fraction, unit in _TERM.findall(text)
    )
    return float(nanoseconds / 10**9)


@dataclass(frozen=True, slots=True)
class PerKey:
    """The limits of each key. With `max_queueing=None`, only the bulkhead's own queue bounds a key."""

    max_parallelization: int
    max_queueing: int | None = None

    def __post_init__(self) -> None:
        check_integer("perKey.maxParallelization", self.max_parallelization)
        if self.max_queueing is not None:
            check_integer("perKey.maxQueueing", self.max_queueing)


@dataclass(frozen=True, slots=True)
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

    def __post_init__(self) -> None:
        check_integer("maxParallelization", self.max_parallelization)
        check_integer("maxQueueing", self.max_queueing)
        if not isinstance(self.per_key, PerKey | None):
            raise TypeError(f"per_key must be a PerKey or None, not {self.per_key!r:.40}")
        _check_choice("whileDraining", self.while_draining, get_args(WhileDraining))
        _check_choice("mode", self.mode, get_args(Mode))

    def __str__(self) -> str:
        text = f"maxParallelization: {self.max_parallelization}, maxQueueing: {self.max_queueing}"
        if self.per_key:
            text += f", perKey.maxParallelization: {self.per_key.max_parallelization}"
            if self.per_key.max_queueing is not None:
                text += f", perKey.maxQueueing: {self.per_key.max_queueing}"
        return text

    @classmethod
    def from_spec(cls, spec: object, *, ignore_unknown: bool = False) -> Limits:
        """Read a resource's `spec`. Raises ValueError or TypeError for what the CRD refuses."""
        fields = _read_fields("spec", spec, _SPEC_FIELDS, ignore_unknown)
        for field, (least, most) in DURATION_BOUNDS.items():
            if (text := fields.get(_SPEC_FIELDS[field])) is not None:
                seconds = parse_duration(field, text)
                if not parse_duration(field, least) <= seconds <= parse_duration(field, most):
                    raise ValueError(f"{field} must be from {least} to {most}, not {text}")
                # Redis keeps whole milliseconds.
                fields[_SPEC_FIELDS[field]] = round(seconds, 3)
        if "per_key" in fields:
            per_key = _read_fields("spec.perKey", fields["per_key"], _SIZE_FIELDS, ignore_unknown)
            fields["per_key"] = PerKey(**per_key)
        return cls(**fields)


_SIZE_FIELDS = {"maxParallelization": "max_parallelization", "maxQueueing": "max_queueing"}
_SPEC_FIELDS = {
    **_SIZE_FIELDS,
    "queueTimeout": "queue_timeout",
    "lease": "lease",
    "maxHold": "max_hold",
    "perKey": "per_key",
    "whileDraining": "while_draining",
    "mode": "mode",
}


def _check_choice(label: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{label} must be {' or '.join(choices)}, not {value!r:.40}")


def _read_fields(path: str, given: object, known: Mapping[str, str], ignore_unknown: bool) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise TypeError(f"{path} must be a mapping, not {given!r:.40}")
    unknown = [field for field in given if field not in known]
    if unknown and not ignore_unknown:
        raise ValueError(f"{path} has an unknown field {unknown[0]!r:.40}; it takes {', '.join(known)}")
    if given.get("maxParallelization") is None:
        raise ValueError(f"{path}.maxParallelization is required")
    # The API server drops nulls, and reads 10.0 as 10.
    return {
        known[field]: int(value) if isinstance(value, float) and value.is_integer() else value
        for field, value in given.items()
        if field in known and value is not None
    }
