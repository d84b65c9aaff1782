"""What the adapters for HTTP clients share: a request's permit, and what its response says of overload."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, Literal, get_args
from weakref import ref

from bulkheads.api.limiter import Limiter
from bulkheads.api.options import GuardOptions, call_maker
from bulkheads.api.permit import AcquiredPermit, Permit
from bulkheads.integrations._requests import check_options, limiter_of
from bulkheads.integrations._retry_after import seconds_asked_for
from bulkheads.spec import check_choice

PauseScope = Literal["bulkhead", "key"]

PERMIT = "bulkheads.permit"
"""Where a response keeps its permit."""

# 529 is Anthropic's status for an overload.
_OVERLOADED = frozenset({429, 503, 529})
_NO_OWNER = 0


class RequestOptions(GuardOptions, total=False):
    """As for `permit()`, but they may be functions of the request."""

    pause_scope: PauseScope
    """What a response's Retry-After pauses: the whole bulkhead, which is the default, or the call's key."""


class RequestPermit(AcquiredPermit):
    """The permit for one sending of a request."""

    __slots__ = ("_task", "pause_scope")

    pause_scope: PauseScope

    def take(self) -> None:
        self._take()

    async def take_async(self) -> None:
        await self._take_async()

    def note_response(self, status: int, headers: Mapping[str, str]) -> None:
        """Call it before the release, so that a pause is in force before the slot goes to a waiter."""
        if status in _OVERLOADED:
            scope = "bulkhead" if self._call.key is None else self.pause_scope
            self.overloaded(seconds_asked_for(headers), scope=scope)

    def outlive_task(self) -> None:
        """Hold the task weakly. Its result may be the response, which could then never be dropped."""
        if not isinstance(self._owner, int):
            self._task, self._owner = ref(self._owner), _NO_OWNER

    def _notice_loss(self, cause: str) -> None:
        if self._owner == _NO_OWNER and self._call.cancel_on_lost:
            self._owner = self._task() or _NO_OWNER
        super()._notice_loss(cause)


class RequestLimiter:
    """An adapter's checked settings. `describe` gives a request's default label."""

    def __init__(
        self, bulkhead: Limiter | str, options: RequestOptions, describe: Callable[[Any], str]
    ) -> None:
        self._bulkhead = limiter_of(bulkhead)
        call_options: Any = {"label": describe, **options}
        self._pause_scope: PauseScope = call_options.pop("pause_scope", "bulkhead")
        check_choice("pause_scope", self._pause_scope, get_args(PauseScope))
        if self._pause_scope == "key" and options.get("key") is None:
            raise ValueError("pause_scope='key' pauses a request's key, so it needs the option key")
        check_options(call_options)
        self._make_call = call_maker(call_options)
        # Requests are sent from deep inside the client, so the place to name is where the adapter was made.
        maker = sys._getframe(2)
        self._site = (maker.f_code, maker.f_lasti)

    def permit_for(self, request: object) -> RequestPermit:
        """A permit that is yet to be taken."""
        permit = RequestPermit(self._bulkhead, self._make_call((request,), {}), self._site)
        permit.pause_scope = self._pause_scope
        return permit


def label(method: str, host: str, target: str) -> str:
    """Without the query, which often holds credentials. `host` must come without the URL's own."""
    return f"{method} {host}{target.partition('?')[0]}"


def kept_permit(kept: Mapping[str, Any]) -> Permit:
    try:
        permit: Permit = kept[PERMIT]
    except KeyError:
        raise ValueError("this response has no permit: its request did not go through a bulkhead") from None
    return permit
