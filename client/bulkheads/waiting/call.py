"""The options of one call."""

from collections.abc import Mapping
from copy import copy
from typing import Any, TypedDict

from bulkheads.spec import (
    MAX_PRIORITY,
    Duration,
    as_text,
    check_cost,
    check_integer,
    check_key,
    check_seconds,
)
from bulkheads.spec import Key as Key
from bulkheads.waiting.jobs import Job

MAX_LABEL_LENGTH = 200

_EMPTY: Mapping[str, int] = frozendict()


class CallOptions(TypedDict, total=False):
    timeout: Duration | None
    """Seconds to wait in the queue. None takes `queueTimeout`, 0 never queues, `math.inf` waits for ever."""
    key: Key | None
    """The tenant, host or other subject whose `perKey` limits the call must also fit."""
    weight: int
    """The slots that the call takes. Default 1."""
    priority: int
    """From -1000 to 1000; higher goes first. Default 0."""
    cost: Mapping[str, int] | None
    """What the call spends of each rate, by the rate's name. It costs 1 in a rate that it does not name."""
    label: Key | None
    """What `bulkheads holders` shows for the call, such as a request's id. It is cut to 200 characters."""
    context: Any
    """Any object. It comes back as `context` on the error, if the call is refused."""
    cancel_on_lost: bool
    """Cancel the caller's asyncio task if the permit is lost."""


class Call:
    """Checked options. Never changed once made, so calls may share one."""

    __slots__ = (
        "cancel_on_lost",
        "context",
        "cost",
        "enclosing",
        "enclosing_keys",
        "job",
        "key",
        "label",
        "priority",
        "timeout",
        "weight",
    )

    def __init__(
        self,
        *,
        timeout: Duration | None = None,
        key: Key | None = None,
        weight: int = 1,
        priority: int = 0,
        cost: Mapping[str, int] | None = None,
        label: Key | None = None,
        context: Any = None,
        cancel_on_lost: bool = False,
    ) -> None:
        self.timeout = None if timeout is None else check_seconds("timeout", timeout)
        self.key = None if key is None else check_key(key)
        self.weight = check_integer("weight", weight, 1)
        self.priority = check_integer("priority", priority, -MAX_PRIORITY, MAX_PRIORITY)
        self.cost = _EMPTY if cost is None else check_cost(cost)
        # Cut and not refused, because it often comes from a request, and decides nothing.
        self.label = None if label is None else as_text("label", label)[:MAX_LABEL_LENGTH]
        self.context = context
        self.cancel_on_lost = cancel_on_lost
        self.enclosing = 0
        """The slots that the blocks around the call hold in the same bulkhead."""
        self.enclosing_keys: Mapping[str, int] = _EMPTY
        """The same, for each key."""
        self.job: Job | None = None

    def within(self, enclosing: int, enclosing_keys: Mapping[str, int]) -> Call:
        nested = copy(self)
        nested.enclosing, nested.enclosing_keys = enclosing, enclosing_keys
        return nested

    def as_try_of(self, job: Job, label: str, timeout: float) -> Call:
        """`label` is for a call that has none."""
        attempt = copy(self)
        attempt.job, attempt.timeout = job, timeout
        attempt.label = label[-MAX_LABEL_LENGTH:] if self.label is None else self.label
        return attempt


PLAIN = Call()
