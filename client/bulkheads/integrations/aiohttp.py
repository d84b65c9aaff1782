"""Middleware for aiohttp's client, with which each request holds a permit until its response's body ends."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, Unpack

from aiohttp import ClientHandlerType, ClientMiddlewareType, ClientRequest, ClientResponse, StreamReader
from aiohttp.connector import Connection

from bulkheads.api.limiter import Limiter
from bulkheads.api.permit import Permit
from bulkheads.integrations._aiohttp_bodies import notice_malformed_body
from bulkheads.integrations._outgoing import (
    PERMIT,
    RequestLimiter,
    RequestOptions,
    RequestPermit,
    kept_permit,
    label,
)
from bulkheads.runtime.dropped import Watch, watcher

__all__ = ["middleware", "permit_of"]


def middleware(bulkhead: Limiter | str, **options: Unpack[RequestOptions]) -> ClientMiddlewareType:
    """For `aiohttp.ClientSession(middlewares=[...])`. Put it after any middleware that retries.

    `bulkhead` may be a name. The options are those of `permit()`, which may be functions of the request,
    and `pause_scope`. A request that is refused raises the BulkheadError.
    """
    limiter = RequestLimiter(bulkhead, options, _describe)

    async def send_with_permit(request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
        permit, is_streaming = limiter.permit_for(request), False
        try:
            await permit.take_async()
            response = await send(request)
            permit.note_response(response.status, response.headers)
            vars(response)[PERMIT] = permit
            # A body that has arrived whole has given its connection back.
            if connection := response.connection:
                response, is_streaming = _hold_until_end(response, connection, permit), True
            return response
        finally:
            if not is_streaming:
                await permit.release_async()

    return send_with_permit


def permit_of(response: ClientResponse) -> Permit:
    """The permit that its request was sent with, to `settle`, before or after the body has been read."""
    return kept_permit(vars(response))


def _hold_until_end(response: ClientResponse, connection: Connection, permit: RequestPermit) -> Any:
    """Returns the response for the caller.

    aiohttp itself refers to a response and to its content until the body has arrived, so neither is ever
    collected. The caller gets twins that share their state, and dropping those closes the real response.
    """
    permit.outlive_task()
    connection.add_callback(permit.release)
    if isinstance(response, _ResponseTwin):  # It has come through another bulkhead, which watches it.
        return response
    notice_malformed_body(response)
    response_class: type = type(response)
    twin: Any = object.__new__(_twin_class(response_class))
    twin.__dict__ = vars(response)
    twin.content = content = _ContentTwin(response.content)
    watch = watcher.add(content, partial(_close_dropped, response, permit, asyncio.get_running_loop()))
    object.__setattr__(content, "watch", watch)
    connection.add_callback(partial(watcher.remove, watch))
    return twin


def _close_dropped(response: ClientResponse, permit: Permit, loop: asyncio.AbstractEventLoop) -> None:
    with suppress(RuntimeError):  # The loop is closed.
        loop.call_soon_threadsafe(response.close)
    permit.release()


class _ResponseTwin:
    __slots__ = ()

    def __del__(self) -> None:
        """aiohttp's would close the connection, though the caller may have kept the content."""


@cache
def _twin_class(response_class: type) -> type:
    return type(response_class.__name__, (_ResponseTwin, response_class), {"__slots__": ("content",)})


def _watched(name: str) -> Callable[..., Any]:
    async def read(self: _ContentTwin, *args: Any, **kwargs: Any) -> Any:
        with self.watch:
            return await getattr(self.real, name)(*args, **kwargs)

    return read


class _ContentTwin(StreamReader):
    __slots__ = ("__weakref__", "real", "watch")

    real: StreamReader
    watch: Watch

    def __init__(self, real: StreamReader) -> None:
        object.__setattr__(self, "real", real)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.real, name, value)

    # The other ways to read are built on these.
    read, readany, readchunk, readuntil = map(_watched, ("read", "readany", "readchunk", "readuntil"))


def _describe(request: ClientRequest) -> str:
    return label(request.method, request.url.host_port_subcomponent or "", request.url.raw_path)
