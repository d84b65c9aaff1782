"""Noticing that an ASGI client has left while its request waits for a permit."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from bulkheads.api.permit import Permit
from bulkheads.errors import BulkheadError
from bulkheads.spec import check_integer

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]

DEFAULT_BUFFER = 256 * 1024

# Most requests are decided sooner, and so never pay for a task that listens.
_LISTEN_AFTER = 0.02
# Roughly a message's memory beside its body, so that tiny chunks fill the buffer too.
_MESSAGE_BYTES = 256
_LARGEST_BUFFER = 1 << 30


def check_max_buffer(max_buffer: int) -> int:
    return check_integer("max_buffer", max_buffer, 0, _LARGEST_BUFFER)


class Inbox:
    """Listens to a client while it is queued, and then replays what it heard to the application."""

    def __init__(self, receive: Receive, room: int) -> None:
        self.client_left = self.has_whole_body = False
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

    def stop_listening(self) -> None:
        if self._listener:
            self._listener.cancel()
            self._listener = None

    def close(self) -> None:
        self.stop_listening()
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
            self.has_whole_body |= message["type"] == "http.request" and not message.get("more_body")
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
