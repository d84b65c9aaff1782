"""Noticing a cost in a rate that the bulkhead lacks. It is ignored, so that a rate can be removed."""

import logging
from collections.abc import Container, Iterable

from bulkheads.runtime.threads import log_later

_MOST_WARNINGS = 100


class UnknownRates:
    def __init__(self, bulkhead: str) -> None:
        self._bulkhead = bulkhead
        self._named: set[str] = set()

    def warn_once(self, names: Iterable[str], known: Container[str]) -> None:
        for name in names:
            if name not in known and name not in self._named and len(self._named) < _MOST_WARNINGS:
                self._named.add(name)
                log_later(
                    logging.WARNING,
                    "bulkhead %s has no rate named %r, so that part of a call's cost is ignored",
                    self._bulkhead,
                    name,
                )
