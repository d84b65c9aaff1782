"""Listening, the health check, and stopping."""

import asyncio
import logging
import math
import resource
import signal
import socket
import sys
from contextlib import suppress
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from bulkheads.cli.output import Failure, notice
from bulkheads.cli.proxy import answers, headers
from bulkheads.cli.proxy.exchange import Exchange, Route, decide_keep_alive
from bulkheads.cli.proxy.settings import Address, Settings
from bulkheads.cli.proxy.upstream import PARSER_LIMITS, READ_BUFFER, Upstream
from bulkheads.integrations._outgoing import RequestLimiter

HEALTH_PATH = "/_bulkheads/health"

_MOST_CONNECTIONS = 20_000
_SPARE_FILES = 100
_BACKLOG = 4096
_STOP_CHECK_INTERVAL = 0.02
_TOO_MANY_CONNECTIONS = (
    b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nProxy-Status: bulkheads\r\n"
    b"Content-Length: 0\r\nConnection: close\r\n\r\n"
)


async def serve(limiter: RequestLimiter, settings: Settings) -> None:
    """Returns after SIGTERM or SIGINT, once the requests have finished or a second signal has come."""
    headers.keep_bytes()
    logging.getLogger("aiohttp.server").addFilter(_is_no_fault_of_a_client)
    signals = asyncio.Semaphore(0)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.release)

    server = _ProxyServer(limiter, settings)
    try:
        if settings.health_listen:
            checks = web.Server(_check_health, access_log=None, keepalive_timeout=settings.client_timeout)
            await _listen(checks, settings.health_listen)
        listener = await _listen(server, settings.listen)
        notice(
            f"passing requests from {Address(*listener.sockets[0].getsockname()[:2])} to {settings.upstream}"
        )
        await signals.acquire()
        listener.close()
        notice("stopping once the requests have finished")
        ends = [asyncio.create_task(each) for each in (server.finish(), signals.acquire())]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await server.close()


class _ProxyServer(web.Server):
    def __init__(self, limiter: RequestLimiter, settings: Settings) -> None:
        super().__init__(
            self._handle,
            handler_cancellation=True,
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=settings.client_timeout,
            read_bufsize=READ_BUFFER,
            **PARSER_LIMITS,  # type: ignore[arg-type]
        )
        self._is_stopping = False
        self._route = Route(
            settings, limiter, Upstream(settings), answers.ProxyAnswers(), lambda: self._is_stopping
        )
        self._room = _room_for_connections()
        self._requests: set[asyncio.Task[Any]] = set()

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._room -= 1
        if sys.platform == "linux":
            # Or a client that stops reading would keep its connection for good, once the rest is buffered.
            milliseconds = math.ceil(self._route.settings.client_timeout * 1000)
            transport.get_extra_info("socket").setsockopt(
                socket.SOL_TCP, socket.TCP_USER_TIMEOUT, milliseconds
            )
        if self._room < 0:
            transport.write(_TOO_MANY_CONNECTIONS)
            transport.close()

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._room += 1

    async def finish(self) -> None:
        """aiohttp's own shutdown stops reading at once, which would cut off the uploads."""
        self._is_stopping = True
        while self.connections:
            if not self._requests:
                for connection in self.connections:
                    connection.force_close()  # It first sends what it has been given.
            await asyncio.sleep(_STOP_CHECK_INTERVAL)

    async def close(self) -> None:
        for task in self._requests:
            task.cancel()
        await asyncio.gather(*self._requests, return_exceptions=True)
        await self._route.upstream.close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        # The task goes on after this returns, to write the response.
        task = asyncio.current_task()
        assert task
        self._requests.add(task)
        task.add_done_callback(self._requests.discard)

        answer = answers.HEALTHY if request.raw_path == HEALTH_PATH else answers.to_unsupported(request)
        if answer is None:
            try:
                exchange = Exchange(self._route, request)
            except ValueError as error:
                answer = self._route.answers.to_bad_option(error)
            else:
                return await exchange.run()
        return decide_keep_alive(answers.as_response(answer), request, self._route)


async def _check_health(request: web.BaseRequest) -> web.StreamResponse:
    return (
        answers.as_response(answers.HEALTHY) if request.raw_path == HEALTH_PATH else web.Response(status=404)
    )


async def _listen(server: web.Server, address: Address) -> asyncio.Server:
    try:
        return await asyncio.get_running_loop().create_server(server, *address, backlog=_BACKLOG)
    except OSError as error:
        raise Failure(f"cannot listen on {address}: {error.strerror}") from None


def _room_for_connections() -> int:
    """Each may need a second file, for the upstream. Many systems allow only 1,024 unless asked."""
    wanted = 2 * _MOST_CONNECTIONS + _SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with suppress(ValueError):  # macOS has a lower ceiling than it reports.
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < wanted else wanted, hard))
        wanted = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return (wanted - _SPARE_FILES) // 2


def _is_no_fault_of_a_client(record: logging.LogRecord) -> bool:
    """A malformed request has had its 400, and its text may hold credentials."""
    return not (
        record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError)
    )
