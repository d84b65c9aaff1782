"""Waiting on sockets in a thread, in a way that another thread can cut short."""

import selectors
import socket
from contextlib import suppress

from bulkheads.engine.network import Watched
from bulkheads.engine.pipeline import Pipeline
from bulkheads.runtime import greenlets


class Poller:
    """Only one thread at a time may `wait`. Any may `release` it, so it can be a signal's waker."""

    def __init__(self) -> None:
        """Raises OSError if the process is out of descriptors."""
        self._wakeup, self._waker = socket.socketpair()
        self._wakeup.setblocking(False)
        self._waker.setblocking(False)
        self._selector: selectors.BaseSelector | None = None
        self._watched: tuple[Watched, ...] = ()

    def wait(self, watched: tuple[Watched, ...], timeout: float | None) -> list[Pipeline]:
        """Returns the pipelines that are ready."""
        selector = self._selector
        if selector is None or watched is not self._watched:
            selector = self._watch(watched)
        ready = []
        for key, _ in selector.select(timeout):
            if key.data is not None:
                ready.append(key.data)
            else:
                with suppress(OSError):
                    self._wakeup.recv(4096)
        return ready

    def locked(self) -> bool:
        return True

    def release(self) -> None:
        with suppress(OSError):
            self._waker.send(b"!")

    def close(self) -> None:
        self._selector, self._watched = None, ()
        self._wakeup.close()
        self._waker.close()

    def _watch(self, watched: tuple[Watched, ...]) -> selectors.BaseSelector:
        """It is made here, because gevent ties a selector to the thread that makes it."""
        # poll() needs no descriptor of its own, but gevent and eventlet support only their default.
        selector = selectors.DefaultSelector() if greenlets.is_patched() else selectors.PollSelector()
        selector.register(self._wakeup, selectors.EVENT_READ)
        for descriptor, events, pipeline in watched:
            selector.register(descriptor, events, pipeline)
        if self._selector:
            self._selector.close()
        self._selector, self._watched = selector, watched
        return selector
