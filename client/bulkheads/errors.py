"""Why a call did not run."""

import pickle
from contextlib import suppress
from enum import StrEnum
from typing import Any

from bulkheads.spec import Limits


class Reason(StrEnum):
    """Why a bulkhead rejected a call. Members that start with `KEY_` are about `perKey`."""

    FULL = "full"
    KEY_FULL = "key_full"
    DRAINING = "draining"
    KEY_DRAINING = "key_draining"
    TOO_HEAVY = "too_heavy"
    KEY_TOO_HEAVY = "key_too_heavy"
    DISPLACED = "displaced"
    NESTED = "nested"
    TIMEOUT = "timeout"
    RATE = "rate"
    KEY_RATE = "key_rate"
    PAUSED = "paused"


_EXPLANATIONS = {
    Reason.FULL: "it has no free slot and no room in its queue for the call",
    Reason.KEY_FULL: "the call's key is at one of its limits, and the call has no room to queue",
    Reason.DRAINING: "more is in use than its limit, so arrivals are shed",
    Reason.KEY_DRAINING: "the call's key uses more than its limit, so its arrivals are shed",
    Reason.TOO_HEAVY: "the call's weight or cost is above the limit",
    Reason.KEY_TOO_HEAVY: "the call's weight or cost is above the limit for one key",
    Reason.DISPLACED: "a call of higher priority, or of a less busy key, took its place in the queue",
    Reason.NESTED: "the blocks that enclose the call hold slots that it would wait for in vain",
    Reason.TIMEOUT: "the call's turn did not come before its timeout",
    Reason.RATE: "a rate is used up for now, and the call cannot queue",
    Reason.KEY_RATE: "a rate of the call's key is used up for now, and the call cannot queue",
    Reason.PAUSED: "a caller reported an overload and paused it, and the call cannot queue",
}


class BulkheadError(Exception):
    """The base of this library's errors.

    `bulkhead` is the bulkhead's name, `key` is the call's key, and `context` is its `context=` object.
    `retry_after` is the seconds until a rate or a pause would let the call in, if one of those held it back.
    """

    context: Any = None
    key: str | None = None
    retry_after: float | None = None

    def __init__(self, bulkhead: str, *details: object) -> None:
        super().__init__(bulkhead, *details)
        self.bulkhead = bulkhead

    def __reduce__(self) -> tuple[Any, ...]:
        """Job queues pickle failures. A context that cannot go with its error arrives as None."""
        state = dict(vars(self))
        with suppress(Exception):
            state["pickled_context"] = pickle.dumps(state.pop("context"))
        return type(self), self.args, state

    def __setstate__(self, state: dict[str, Any] | None) -> None:
        vars(self).update(state or {})
        if pickled := vars(self).pop("pickled_context", None):
            with suppress(Exception):
                self.context = pickle.loads(pickled)


class BulkheadRejectedError(BulkheadError):
    """The bulkhead turned the call away. `reason` says why, and `limits` are those in force."""

    def __init__(self, bulkhead: str, reason: Reason, limits: Limits) -> None:
        super().__init__(bulkhead, reason, limits)
        self.reason = reason
        self.limits = limits

    def __str__(self) -> str:
        return f"bulkhead {self.bulkhead} rejected the call: {_EXPLANATIONS[self.reason]} ({self.limits})"


class BulkheadTimeoutError(BulkheadRejectedError):
    """The call reached its timeout in the queue, and did not run."""


class BulkheadNotFoundError(BulkheadError):
    """No bulkhead has this namespace and name, or it was deleted."""

    def __str__(self) -> str:
        namespace, _, name = self.bulkhead.rpartition("/")
        return (
            f"bulkhead {self.bulkhead} was not found: check that a Bulkhead named {name!r} is Ready "
            f"in namespace {namespace!r}, and that its operator uses this Redis"
        )


class BulkheadUnavailableError(BulkheadError):
    """Redis could not decide the call. `cause` says why.

    `misconfigured` marks causes that waiting will not cure, such as a wrong password. Those are
    raised whatever `when_unavailable` says.
    """

    def __init__(self, bulkhead: str, cause: str, misconfigured: bool = False) -> None:
        super().__init__(bulkhead, cause, misconfigured)
        self.cause = cause
        self.misconfigured = misconfigured

    def __str__(self) -> str:
        return f"bulkhead {self.bulkhead} is unavailable: {self.cause}"


def rejection(
    bulkhead: str, reason: Reason, limits: Limits, retry_after: float = 0.0
) -> BulkheadRejectedError:
    kind = BulkheadTimeoutError if reason is Reason.TIMEOUT else BulkheadRejectedError
    error = kind(bulkhead, reason, limits)
    if retry_after > 0:
        error.retry_after = retry_after
    return error
