"""Waiting on sockets in an event loop."""

import os
import weakref
from asyncio import AbstractEventLoop, get_running_loop
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context

from bulkheads.engine.network import Watched
from bulkheads.engine.pipeline import Pipeline

Read = Callable[[Sequence[Pipeline]], object]


class LoopReader:
    """One spell of a loop's reading, from one set of sockets. It is made on the loop's own thread.

    The loop gets copies of the descriptors, which stay open until it has let go of them: a loop that still
    knew a closed number would never serve the next socket to get it.
    """

    def __init__(self, loop: AbstractEventLoop, watched: Sequence[Watched], read: Read) -> None:
        """Raises OSError if the process is out of descriptors."""
        self.loop = weakref.ref(loop)
        """Weak, so that an abandoned loop's permits are collected."""
        self.has_read = True
        """The engine clears this at each tick, to learn whether the loop is blocked."""
        self._read = read
        self._is_over = False
        self._descriptors: list[int] = []
        self.close_descriptors = weakref.finalize(self, _close_all, self._descriptors)
        self.close_descriptors.atexit = False
        for each in watched:
            self._descriptors.append(os.dup(each.descriptor))
        for descriptor, each in zip(self._descriptors, watched, strict=True):
            # An empty context, because the caller's would be kept alive.
            Context().run(loop.add_reader, descriptor, self._on_ready, (each.pipeline,))

    def stop(self) -> None:
        """From any thread."""
        self._is_over = True
        if loop := self.loop():
            with suppress(RuntimeError):  # It is closed.
                loop.call_soon_threadsafe(self._unregister, context=Context())

    def _unregister(self) -> None:
        for descriptor in self._descriptors:
            get_running_loop().remove_reader(descriptor)
        self.close_descriptors()

    def _on_ready(self, ready: Sequence[Pipeline]) -> None:
        if self._is_over:
            self._unregister()
        else:
            self.has_read = True
            self._read(ready)


def _close_all(descriptors: list[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())
