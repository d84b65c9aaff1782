"""The options of one call."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from typing import Any, TypedDict
from uuid import UUID

from bulkheads.spec import MAX_KEY_LENGTH, MAX_PRIORITY, Duration, check_integer, check_seconds

Key = str | int | UUID

_NO_KEYS: Mapping[str, int] = {}


class CallOptions(TypedDict, total=False):
    timeout: Duration | None
    """Seconds to wait in the queue. None takes `queueTimeout`, 0 never queues, `math.inf` waits for ever."""
    key: Key | None
    """The tenant, host or other subject whose `perKey` limits the call must also fit."""
    weight: int
    """The slots that the call takes. Default 1."""
    priority: int
    """From -1000 to 1000; higher goes first. Default 0."""
    context: Any
    """Any object. It comes back as `context` on the error, if the call is refused."""
    cancel_on_lost: bool
    """Cancel the caller's asyncio task if the permit is lost."""


class Call:
    """Checked options. Never changed once made, so calls may share one."""

    __slots__ = (
        "cancel_on_lost",
        "context",
        "enclosing",
        "enclosing_keys",
        "key",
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
        context: Any = None,
        cancel_on_lost: bool = False,
    ) -> None:
        self.timeout = None if timeout is None else check_seconds("timeout", timeout)
        self.key = None if key is None else _key_text(key)
        self.weight = check_integer("weight", weight, 1)
        self.priority = check_integer("priority", priority, -MAX_PRIORITY, MAX_PRIORITY)
        self.context = context
        self.cancel_on_lost = cancel_on_lost
        self.enclosing = 0
        """The slots that the blocks around the call hold in the same bulkhead."""
        self.enclosing_keys: Mapping[str, int] = _NO_KEYS
        """The same, for each key."""

    def within(self, enclosing: int, enclosing_keys: Mapping[str, int]) -> Call:
        nested = copy(self)
        nested.enclosing, nested.enclosing_keys = enclosing, enclosing_keys
        return nested


def _key_text(key: object) -> str:
    if isinstance(key, str):
        text = str.__str__(key)
    elif isinstance(key, int) and not isinstance(key, bool):
        text = str(int(key))
    elif isinstance(key, UUID):
        text = str(key)
    else:
        raise TypeError(f"key must be text, an integer or a UUID, not {type(key).__name__}")
    if len(text) > MAX_KEY_LENGTH:
        raise ValueError(f"key must be at most {MAX_KEY_LENGTH} characters, not {len(text)}")
    return text


PLAIN = Call()
