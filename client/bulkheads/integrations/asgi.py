"""ASGI middleware, for FastAPI, Starlette, Django and the like on an asyncio server."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping
from inspect import isawaitable
from typing import Any, Unpack

from bulkheads.api.limiter import Limiter
from bulkheads.api.options import GuardOptions
from bulkheads.api.permit import Permit
from bulkheads.errors import BulkheadError
from bulkheads.integrations._answers import Answer, Answers, check_on_refused
from bulkheads.integrations._web import Choice, Chooser, Limit
from bulkheads.spec import Duration, check_integer

__all__ = ["BulkheadMiddleware", "Limit"]

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

# Most requests are decided sooner, and so never pay for a task that listens.
_LISTEN_AFTER = 0.02
# Roughly a message's memory beside its body, so that tiny chunks fill the buffer too.
_MESSAGE_BYTES = 256
_LARGEST_BUFFER = 1 << 30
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
        max_buffer: int = 256 * 1024,
        websockets: bool = False,
        **options: Unpack[GuardOptions],
    ) -> None:
        self.app = app
        self._answers = Answers(retry_after)
        self._chooser = Chooser(bulkhead, options, _label, self._answers)
        self._on_refused = check_on_refused(on_refused)
        self._max_buffer = check_integer("max_buffer", max_buffer, 0, _LARGEST_BUFFER)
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

        inbox = _Inbox(receive, self._max_buffer)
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


class _Inbox:
    """Listens to a client while it is queued, and then replays what it heard to the application."""

    def __init__(self, receive: Receive, room: int) -> None:
        self.client_left = False
        self.receiver = self._receive = receive
        self._room = room
        self._listener: asyncio.Task[None] | None = None
        self._wait: asyncio.Timeout | None = None

    async def wait_for(self, permit: Permit) -> BulkheadError | None:
        """Take the permit in the request's own task, unless the client leaves first. Return any refusal."""
        timer = asyncio.get_running_loop().call_later(_LISTEN_AFTER, self._start_listening)
        try:
            async with asyncio.timeout(None) as self._wait:
                await permit.__aenter__()
        except BulkheadError as refusal:
            return refusal
        except TimeoutError:
            if not self.client_left:
                raise
        finally:
            self._wait = None
            timer.cancel()
        return None

    def close(self) -> None:
        if self._listener:
            self._listener.cancel()
        del self.receiver  # It may refer to this inbox, which would keep the body until a collection.

    def _start_listening(self) -> None:
        self._heard: deque[Message | Exception] = deque()
        self._listener = asyncio.create_task(self._listen())
        self.receiver = self._replay

    async def _listen(self) -> None:
        while self._wait and self._room > 0:
            try:
                message = await self._receive()
            except Exception as error:
                self._heard.append(error)
                return
            self._heard.append(message)
            self._room -= len(message.get("body", b"")) + _MESSAGE_BYTES
            if self._wait and message["type"].endswith(".disconnect"):
                self.client_left = True
                self._wait.reschedule(0)
                return

    async def _replay(self) -> Message:
        # The listener's last read is left to finish, because cancelling a read may lose its message.
        if not self._heard and self._listener and not self._listener.done():
            await asyncio.shield(self._listener)
        if not self._heard:
            return await self._receive()
        if isinstance(message := self._heard.popleft(), Exception):
            raise message
        return message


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
