"""Hooks that hear how each call ended. `bulkheads.integrations` has OpenTelemetry and Prometheus ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from bulkheads.errors import BulkheadError, BulkheadNotFoundError, BulkheadRejectedError
from bulkheads.runtime.threads import log

__all__ = ["Hook", "Outcome", "add_hook", "emit", "reason_of", "remove_hook"]


@dataclass(frozen=True, slots=True)
class Outcome:
    """How one call ended. It never holds the call's key, label or arguments."""

    bulkhead: str
    result: Literal["ran", "refused", "cancelled", "deferred"]
    """`cancelled`: the caller gave up waiting. `deferred`: a job went back to its broker."""
    reason: str | None = None
    """Why it was refused or deferred: a `Reason`, `not_found` or `unavailable`. For a call that ran:
    None, `lost` if it lost its permit, or `uncounted` if it ran while Redis was unavailable."""
    wait: float = 0.0
    """Seconds from the call to its answer."""
    hold: float | None = None
    """Seconds for which it held its permit, if it ran."""


Hook = Callable[[Outcome], object]

hooks: list[Hook] = []


def add_hook(hook: Hook) -> Hook:
    """Call `hook` with each outcome in this process, on the caller's thread, after any release.

    An exception from it is logged and goes no further. It returns the hook, so it can decorate one.
    """
    if not callable(hook):
        raise TypeError(f"a hook must be callable, not {type(hook).__name__}")
    if hook not in hooks:
        hooks.append(hook)
    return hook


def remove_hook(hook: Hook) -> None:
    if hook in hooks:
        hooks.remove(hook)


def emit(outcome: Outcome) -> None:
    """Give an outcome to every hook. Integrations report their own with it."""
    for hook in hooks[:]:
        try:
            hook(outcome)
        except Exception:
            log.exception("a telemetry hook failed")


def reason_of(error: BulkheadError) -> str:
    if isinstance(error, BulkheadRejectedError):
        return error.reason.value
    return "not_found" if isinstance(error, BulkheadNotFoundError) else "unavailable"
