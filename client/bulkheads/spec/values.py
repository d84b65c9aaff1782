"""Checking names, numbers, durations and mappings, with errors that name what is wrong."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from functools import cache
from typing import Any
from uuid import UUID

Duration = float | timedelta
Key = str | int | UUID

MAX_SIZE = 1_000_000
MAX_PRIORITY = 1_000
MAX_KEY_LENGTH = 512
MAX_DURATION_LENGTH = 32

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


def format_duration(seconds: float) -> str:
    """As people write it in a resource, to the millisecond: `1m30s`."""
    left, terms = round(seconds * 1000) * _NANOSECONDS["ms"], []
    for unit in ("h", "m", "s", "ms"):
        amount, left = divmod(left, _NANOSECONDS[unit])
        if amount:
            terms.append(f"{amount}{unit}")
    return "".join(terms) or "0s"


def read_duration(label: str, text: object, least: str, most: str) -> float:
    """A duration of a resource, within its bounds. Redis keeps whole milliseconds."""
    seconds = parse_duration(label, text)
    if not _bound(least) <= seconds <= _bound(most):
        raise ValueError(f"{label} must be from {least} to {most}, not {text}")
    return round(seconds, 3)


def check_duration(label: str, value: object, least: str, most: str) -> float:
    """As `read_duration`, for seconds or a timedelta."""
    seconds = check_seconds(label, value)
    if not _bound(least) <= seconds <= _bound(most):
        raise ValueError(f"{label} must be from {least} to {most}, not {seconds:g}s")
    return round(seconds, 3)


@cache
def _bound(text: str) -> float:
    return parse_duration("a bound", text)


def check_choice(label: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{label} must be {' or '.join(choices)}, not {value!r:.40}")


def check_key(key: object) -> str:
    text = as_text("key", key)
    if len(text) > MAX_KEY_LENGTH:
        raise ValueError(f"key must be at most {MAX_KEY_LENGTH} characters, not {len(text)}")
    return text


def as_text(label: str, value: object) -> str:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return str(int(value))
    if isinstance(value, UUID):
        return str(value)
    raise TypeError(f"{label} must be text, an integer or a UUID, not {type(value).__name__}")


def check_list(label: str, given: object, most: int) -> tuple[Any, ...]:
    if not isinstance(given, list | tuple):
        raise TypeError(f"{label} must be a list, not {given!r:.40}")
    if len(given) > most:
        raise ValueError(f"{label} may have at most {most} entries, not {len(given)}")
    return tuple(given)


def check_distinct(label: str, what: str, values: Iterable[str]) -> None:
    seen = set()
    for value in values:
        if value in seen:
            raise ValueError(f"{label} has the {what} {value!r:.80} more than once")
        seen.add(value)


def read_fields(
    path: str, given: object, known: Mapping[str, str], required: Iterable[str], ignore_unknown: bool
) -> dict[str, Any]:
    """One mapping of a resource, under the Python names that `known` gives its fields."""
    if not isinstance(given, Mapping):
        raise TypeError(f"{path} must be a mapping, not {given!r:.40}")
    unknown = [field for field in given if field not in known]
    if unknown and not ignore_unknown:
        raise ValueError(f"{path} has an unknown field {unknown[0]!r:.40}; it takes {', '.join(known)}")
    for field in required:
        if given.get(field) is None:
            raise ValueError(f"{path}.{field} is required")
    # The API server drops nulls, and reads 10.0 as 10.
    return {
        known[field]: int(value) if isinstance(value, float) and value.is_integer() else value
        for field, value in given.items()
        if field in known and value is not None
    }
