"""The transports of httpx and httpx2, which have the same interface but different classes."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any, ClassVar, Self, Unpack

from bulkheads.api.limiter import Limiter
from bulkheads.integrations import _forward_proxy
from bulkheads.integrations._outgoing import PERMIT, RequestLimiter, RequestOptions, RequestPermit, label
from bulkheads.runtime.dropped import watcher

_MOST_IDLE_CONNECTIONS = 100


class Body:
    """A response's stream, which releases its permit when it ends, fails, is closed or is dropped."""

    def __init__(self, stream: Any, permit: RequestPermit) -> None:
        self._stream, self._permit = stream, permit
        self._watch = watcher.add(self, partial(_close_and_release, stream.close, permit))

    def __iter__(self) -> Iterator[bytes]:
        try:
            yield from self._watch.follow(self._stream)
        finally:
            self.close()

    def close(self) -> None:
        watcher.remove(self._watch)
        _close_and_release(self._stream.close, self._permit)


class AsyncBody:
    def __init__(self, stream: Any, permit: RequestPermit) -> None:
        self._stream, self._permit = stream, permit
        permit.outlive_task()
        close = partial(_close_in_loop, stream, asyncio.get_running_loop())
        self._watch = watcher.add(self, partial(_close_and_release, close, permit))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(self._stream)
        try:
            while True:
                with self._watch:
                    chunk = await anext(chunks, None)
                if chunk is None:
                    return
                yield chunk
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        watcher.remove(self._watch)
        try:
            await self._stream.aclose()
        finally:
            await self._permit.release_async()


def _close_and_release(close: Callable[[], None], permit: RequestPermit) -> None:
    try:
        close()
    finally:
        permit.release()


def _close_in_loop(stream: Any, loop: asyncio.AbstractEventLoop) -> None:
    if not loop.is_closed():
        asyncio.run_coroutine_threadsafe(stream.aclose(), loop)


class _Transport:
    _library: Any
    _body_class: ClassVar[type]
    _needed_base: ClassVar[type]
    _default: ClassVar[type]

    def __init__(
        self, bulkhead: Limiter | str, transport: Any = None, **options: Unpack[RequestOptions]
    ) -> None:
        if not isinstance(transport, self._needed_base | None):
            needed = f"{self._library.__name__}.{self._needed_base.__name__}"
            raise TypeError(f"transport must be an {needed}, not {transport!r:.80}")
        self._limiter = RequestLimiter(bulkhead, options, _describe)
        self._direct = transport or self._make_default()
        # A client that is given a transport stops reading HTTPS_PROXY and its like, so they are read here.
        self._proxied = {
            scheme: self._make_default(proxy=url)
            for scheme in ("http", "https")
            if transport is None and (url := _forward_proxy.configured(scheme))
        }
        self._transports: list[Any] = [self._direct, *self._proxied.values()]

    def _make_default(self, proxy: str | None = None) -> Any:
        # The bulkhead is the limit: a request that holds a permit should not wait for a connection too.
        limits = self._library.Limits(max_connections=None, max_keepalive_connections=_MOST_IDLE_CONNECTIONS)
        return self._default(limits=limits, proxy=proxy)

    def _transport_for(self, url: Any) -> Any:
        proxied = self._proxied and self._proxied.get(url.scheme)
        return proxied if proxied and not _forward_proxy.is_exempt(url.netloc.decode()) else self._direct

    def _hand_over(self, permit: RequestPermit, response: Any) -> bool:
        """Returns whether the response now holds the permit. One that has been read already does not."""
        permit.note_response(response.status_code, response.headers)
        response.extensions[PERMIT] = permit
        if response.is_closed:
            return False
        response.stream = self._body_class(response.stream, permit)
        return True


class SyncTransport(_Transport):
    def handle_request(self, request: Any) -> Any:
        permit, is_streaming = self._limiter.permit_for(request), False
        try:
            permit.take()
            response = self._transport_for(request.url).handle_request(request)
            is_streaming = self._hand_over(permit, response)
            return response
        finally:
            if not is_streaming:
                permit.release()

    def __enter__(self) -> Self:
        for transport in self._transports:
            transport.__enter__()
        return self

    def __exit__(self, *failure: object) -> None:
        for transport in self._transports:
            transport.__exit__(*failure)

    def close(self) -> None:
        for transport in self._transports:
            transport.close()


class AsyncTransport(_Transport):
    async def handle_async_request(self, request: Any) -> Any:
        permit, is_streaming = self._limiter.permit_for(request), False
        try:
            await permit.take_async()
            response = await self._transport_for(request.url).handle_async_request(request)
            is_streaming = self._hand_over(permit, response)
            return response
        finally:
            if not is_streaming:
                await permit.release_async()

    async def __aenter__(self) -> Self:
        for transport in self._transports:
            await transport.__aenter__()
        return self

    async def __aexit__(self, *failure: object) -> None:
        for transport in self._transports:
            await transport.__aexit__(*failure)

    async def aclose(self) -> None:
        for transport in self._transports:
            await transport.aclose()


def _describe(request: Any) -> str:
    return label(request.method, request.url.netloc.decode(), request.url.raw_path.decode())
