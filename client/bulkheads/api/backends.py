"""Where a `Bulkhead` finds its pool: in its client's Redis, unless another backend overrides that."""

from typing import Protocol

from bulkheads.status import Status
from bulkheads.waiting.ticket import Gate


class Backend(Protocol):
    """Names are `namespace/name`."""

    def gate(self, name: str) -> Gate: ...

    def status(self, name: str) -> Status:
        """Raises a BulkheadError if there is none."""


version = 0
"""Bulkheads remember their gates until this changes."""

_overrides: list[Backend] = []


def forget_gates() -> None:
    global version
    version += 1


def override() -> Backend | None:
    return _overrides[-1] if _overrides else None


def add_override(backend: Backend) -> None:
    """Have every Bulkhead use this backend, whatever its client."""
    _overrides.append(backend)
    forget_gates()


def remove_override(backend: Backend) -> None:
    _overrides.remove(backend)
    forget_gates()
