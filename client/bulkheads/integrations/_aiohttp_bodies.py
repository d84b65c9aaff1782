"""At a malformed chunk, aiohttp closes the connection but leaves the reader waiting, with its permit."""

from __future__ import annotations

import asyncio

from aiohttp import ClientPayloadError, ClientResponse

_CHECK_INTERVAL = 1.0


def notice_malformed_body(response: ClientResponse) -> None:
    """Make such a body fail. The checks end when the response gives its connection back."""
    connection, loop = response.connection, asyncio.get_running_loop()
    if connection is None or (protocol := connection.protocol) is None:
        return
    timer: asyncio.TimerHandle

    def check() -> None:
        nonlocal timer
        if not connection.closed:
            timer = loop.call_later(_CHECK_INTERVAL, check)
        elif protocol.exception() and not response.content.exception():
            response.content.set_exception(ClientPayloadError("the response's body is malformed"))

    timer = loop.call_later(_CHECK_INTERVAL, check)
    connection.add_callback(lambda: timer.cancel())
