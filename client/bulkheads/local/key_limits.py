"""The limits that apply to each key: its override's, and else those of `perKey`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from bulkheads.spec import KeyOverride, PerKey, Rate


class KeyLimits(NamedTuple):
    max_parallelization: float = math.inf
    max_queueing: float = math.inf
    rates: Sequence[Rate] = ()
    share: int = 1

    def replaced_by(self, given: PerKey | KeyOverride) -> KeyLimits:
        fields = {name: getattr(given, name, None) for name in self._fields}
        return KeyLimits(**self._asdict() | {name: each for name, each in fields.items() if each is not None})


UNLIMITED = KeyLimits()


class LimitsByKey(dict[str | None, KeyLimits]):
    """Any key can be looked up. None stands for a call without one."""

    def __init__(self, per_key: PerKey | None) -> None:
        self._usual = UNLIMITED.replaced_by(per_key) if per_key else UNLIMITED
        self[None] = UNLIMITED
        for override in per_key.overrides if per_key else ():
            self[str(override.key)] = self._usual.replaced_by(override)

    def __missing__(self, key: str) -> KeyLimits:
        return self._usual
