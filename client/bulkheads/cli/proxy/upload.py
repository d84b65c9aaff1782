"""A request's body, on its way to the upstream."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from sys import getsizeof
from typing import ClassVar

from aiohttp import HttpVersion11, web

_READ_AHEAD_EACH = 8 << 20
_READ_AHEAD_IN_ALL = 64 << 20


class Upload:
    """For a body that has not arrived whole. `on_progress` is called for each piece that is passed on."""

    _held_by_all: ClassVar[int] = 0

    def __init__(self, request: web.BaseRequest, timeout: float, on_progress: Callable[[], None]) -> None:
        self.failure: Exception | None = None
        """What went wrong on the client's side."""
        self._request, self._timeout, self._on_progress = request, timeout, on_progress
        self._pieces: deque[bytes] = deque()

    async def read_ahead_during(self, wait: Awaitable[None]) -> None:
        """That a client has left shows only after all that it sent, so a queued body must be read."""
        reader = asyncio.create_task(self._read_ahead())
        try:
            await wait
        finally:
            reader.cancel()
        await asyncio.wait([reader])

    async def __aiter__(self) -> AsyncIterator[bytes]:
        request = self._request
        if request.version >= HttpVersion11 and request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        yield b""  # This sends the head, which the client may want answered before it goes on.
        while piece := self._take_piece() if self._pieces else await self._read():
            self._on_progress()
            yield piece

    def close(self) -> None:
        while self._pieces:
            self._take_piece()

    async def _read_ahead(self) -> None:
        held = 0
        with suppress(Exception):  # The next read raises it again.
            while held < _READ_AHEAD_EACH and Upload._held_by_all < _READ_AHEAD_IN_ALL:
                if not (piece := await self._request.content.readany()):
                    return
                self._pieces.append(piece)
                size = getsizeof(piece)
                held, Upload._held_by_all = held + size, Upload._held_by_all + size

    def _take_piece(self) -> bytes:
        piece = self._pieces.popleft()
        Upload._held_by_all -= getsizeof(piece)
        return piece

    async def _read(self) -> bytes:
        try:
            async with asyncio.timeout(self._timeout):
                return await self._request.content.readany()
        except Exception as failure:
            self.failure = failure
            raise
