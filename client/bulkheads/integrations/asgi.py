"""ASGI middleware, for FastAPI, Starlette, Django and the like on an asyncio server."""

from collections.abc import Awaitable, Callable, MutableMapping
from inspect import isawaitable
from typing import Any, Unpack

from bulkheads.api.limiter import Limiter
from bulkheads.api.options import GuardOptions
from bulkheads.errors import BulkheadError
from bulkheads.integrations._answers import Answer, Answers, check_on_refused
from bulkheads.integrations._inbox import DEFAULT_BUFFER, Inbox, Message, Receive, check_max_buffer
from bulkheads.integrations._web import Choice, Chooser, Limit
from bulkheads.spec import Duration

__all__ = ["BulkheadMiddleware", "Limit"]

Scope = MutableMapping[str, Any]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

_TRY_AGAIN_LATER = 1013


class BulkheadMiddleware:
    """Holds a permit from before `app` is called until it returns, which is after a stream's last chunk.

    `bulkhead` is a bulkhead, its name or a `Limit`, or a plain or async function of the scope that returns
    one of those, or None to exempt the request. The options are those of `permit()`, and may be functions
    of the scope.

    A refusal is a 503. Its Retry-After is the error's `retry_after`, or else this one. Instead,
    `on_refused(scope, error)` may return an ASGI application, such as a Starlette response.

    To notice that a queued client has left, the middleware reads its request until it has `max_buffer`
    bytes. WebSockets pass untouched, unless `websockets` is set: then each holds a permit while it is open.
    """

    def __init__(
        self,
        app: App,
        bulkhead: Limiter | str | Limit | Callable[[Scope], Choice | Awaitable[Choice]],
        *,
        on_refused: Callable[[Scope, BulkheadError], App | Awaitable[App | None] | None] | None = None,
        retry_after: Duration = 1,
        max_buffer: int = DEFAULT_BUFFER,
        websockets: bool = False,
        **options: Unpack[GuardOptions],
    ) -> None:
        self.app = app
        self._answers = Answers(retry_after)
        self._chooser = Chooser(bulkhead, options, _label, self._answers)
        self._on_refused = check_on_refused(on_refused, may_be_async=True)
        self._max_buffer = check_max_buffer(max_buffer)
        self._limited_types = ("http", "websocket") if websockets else ("http",)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        choice = self._chooser.choose(scope) if scope["type"] in self._limited_types else None
        if choice is not None and isawaitable(choice):
            choice = await choice
        if choice is None:
            return await self.app(scope, receive, send)
        permit = self._chooser.permit_for(scope, choice)
        if isinstance(permit, Answer):
            return await _send_answer(permit, scope, send)

        inbox = Inbox(receive, self._max_buffer)
        try:
            refusal = await inbox.wait_for(permit)
            if inbox.client_left:
                return None
            if refusal is None:
                return await self.app(scope, inbox.receiver, send)
            return await self._refuse(refusal, scope, inbox.receiver, send)
        finally:
            inbox.close()
            await permit.release_async()

    async def _refuse(self, refusal: BulkheadError, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._answers.to_refusal(refusal)
        response = self._on_refused(scope, refusal) if self._on_refused else None
        if isawaitable(response):
            response = await response
        if response is None or not _can_respond(scope):
            await _send_answer(answer, scope, send)
        else:
            await response(scope, receive, send)


def _label(scope: Scope) -> str:
    return f"{scope.get('method', 'WebSocket')} {scope.get('path', '')}"


def _can_respond(scope: Scope) -> bool:
    return scope["type"] == "http" or "websocket.http.response" in (scope.get("extensions") or ())


async def _send_answer(answer: Answer, scope: Scope, send: Send) -> None:
    if not _can_respond(scope):
        await send({"type": "websocket.close", "code": _TRY_AGAIN_LATER})
        return
    kind = "http.response" if scope["type"] == "http" else "websocket.http.response"
    headers = [(name.lower().encode(), value.encode()) for name, value in answer.headers.items()]
    await send({"type": f"{kind}.start", "status": answer.status.value, "headers": headers})
    await send({"type": f"{kind}.body", "body": answer.body})
