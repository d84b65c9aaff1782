"""The limits of each key, and of the keys that have their own."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from bulkheads.spec.rates import Rate, check_rates, read_rates
from bulkheads.spec.values import Key, check_distinct, check_integer, check_key, check_list, read_fields

MAX_OVERRIDES = 1_000
MAX_SHARE = 1_000

_LIMIT_FIELDS = {"maxParallelization": "max_parallelization", "maxQueueing": "max_queueing", "rates": "rates"}
_PER_KEY_FIELDS = {**_LIMIT_FIELDS, "overrides": "overrides"}
_OVERRIDE_FIELDS = {"key": "key", **_LIMIT_FIELDS, "share": "share"}


@dataclass(frozen=True, slots=True)
class KeyOverride:
    """One key's own limits. Each that is not None replaces that of `PerKey`.

    `share` is the key's part of the slots and rates under fair share, beside other keys' shares.
    """

    key: Key
    """It is kept as text, as a call's key is."""
    max_parallelization: int | None = None
    max_queueing: int | None = None
    rates: Sequence[Rate] | None = None
    share: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", check_key(self.key))
        label = f"perKey.overrides[{self.key!r:.80}]"
        _check_sizes(label, self.max_parallelization, self.max_queueing)
        check_integer(f"{label}.share", self.share, 1, MAX_SHARE)
        if self.rates is not None:
            object.__setattr__(self, "rates", check_rates(f"{label}.rates", self.rates))


@dataclass(frozen=True, slots=True)
class PerKey:
    """The limits of each key. Where one is None, only the bulkhead's own limit bounds a key."""

    max_parallelization: int | None = None
    max_queueing: int | None = None
    rates: Sequence[Rate] = ()
    overrides: Sequence[KeyOverride] = field(default=(), compare=False)
    _digest: bytes = field(default=b"", init=False, repr=False)
    """Compared in place of the overrides, which the operator would otherwise go through every second."""

    def __post_init__(self) -> None:
        _check_sizes("perKey", self.max_parallelization, self.max_queueing)
        overrides = check_list("perKey.overrides", self.overrides, MAX_OVERRIDES)
        for override in overrides:
            if not isinstance(override, KeyOverride):
                raise TypeError(f"each of perKey.overrides must be a KeyOverride, not {override!r:.40}")
        check_distinct("perKey.overrides", "key", (override.key for override in overrides))
        object.__setattr__(self, "rates", check_rates("perKey.rates", self.rates))
        object.__setattr__(self, "overrides", overrides)
        object.__setattr__(self, "_digest", sha256(repr(overrides).encode()).digest() if overrides else b"")


def _check_sizes(label: str, max_parallelization: int | None, max_queueing: int | None) -> None:
    for name, size in (("maxParallelization", max_parallelization), ("maxQueueing", max_queueing)):
        if size is not None:
            check_integer(f"{label}.{name}", size)


def read_per_key(given: object, ignore_unknown: bool) -> PerKey:
    def read(path: str, mapping: object, known: dict[str, str], *required: str) -> dict[str, Any]:
        fields = read_fields(path, mapping, known, required, ignore_unknown)
        if "rates" in fields:
            fields["rates"] = read_rates(f"{path}.rates", fields["rates"], ignore_unknown)
        return fields

    per_key = read("spec.perKey", given, _PER_KEY_FIELDS)
    listed = check_list("spec.perKey.overrides", per_key.pop("overrides", ()), MAX_OVERRIDES)
    overrides = []
    for position, each in enumerate(listed):
        path = f"spec.perKey.overrides[{position}]"
        fields = read(path, each, _OVERRIDE_FIELDS, "key")
        if not isinstance(fields["key"], str):
            raise TypeError(f"{path}.key must be text, so put {fields['key']!r:.40} in quotes")
        overrides.append(KeyOverride(**fields))
    return PerKey(**per_key, overrides=overrides)
