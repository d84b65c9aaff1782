"""What a bulkhead's owner asked to happen around its calls: the fallback, and the callbacks."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from bulkheads.errors import BulkheadRejectedError, BulkheadUnavailableError
from bulkheads.runtime.threads import log
from bulkheads.waiting.instant_gate import InstantGate
from bulkheads.waiting.ticket import UNCOUNTED, Gate, Ticket

OnRejected = Callable[[BulkheadRejectedError], object]


class PermitSource(Protocol):
    """A bulkhead, as its permits see it."""

    _policy: Policy

    @property
    def name(self) -> str: ...

    def _gate(self) -> Gate: ...


@dataclass(frozen=True, slots=True)
class Policy:
    on_rejected: OnRejected | None = None
    on_lost: Callable[[Any], object] | None = None
    # The three ways to meet an outage, other than refusing the call.
    allows: bool = False
    waits: bool = False
    fallback: PermitSource | None = None

    def __post_init__(self) -> None:
        for label, callback in (("on_rejected", self.on_rejected), ("on_lost", self.on_lost)):
            if callback is not None and (not callable(callback) or inspect.iscoroutinefunction(callback)):
                raise TypeError(f"{label} must be a plain function, not {callback!r:.60}")

    def next_gate(self, refused: Ticket) -> Gate | None:
        """The gate that decides a refused call instead, if any does."""
        error = refused.error
        if not isinstance(error, BulkheadUnavailableError) or error.misconfigured:
            return None
        # A gate marks the call so if it was only observing.
        if self.allows or refused.state is UNCOUNTED:
            return InstantGate(refused.gate.name)
        return self.fallback._gate() if self.fallback else None

    def tell_of_rejection(self, error: BulkheadRejectedError, gate: Gate) -> None:
        """Call `on_rejected`, and also the fallback's if that did the rejecting."""
        callbacks = [self.on_rejected]
        if (
            self.fallback
            and self.fallback._gate() is gate
            and self.fallback._policy.on_rejected not in callbacks
        ):
            callbacks.append(self.fallback._policy.on_rejected)
        for callback in filter(None, callbacks):
            try:
                callback(error)
            except Exception:
                log.exception("on_rejected of bulkhead %s failed", error.bulkhead)
