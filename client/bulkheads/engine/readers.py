"""Who waits on the sockets.

A caller that waits alone reads Redis's replies itself, which saves two switches of thread. That is a lone
thread, or an event loop whose tasks are the only callers. Otherwise the background thread reads.

Nothing here takes a lock. Reading is safe for anybody at any time, and the background thread reads at each
tick whatever is chosen here, so a race or a blocked reader can at worst delay a reply until then.
"""

import weakref
from asyncio import AbstractEventLoop
from contextlib import suppress
from time import monotonic

from bulkheads.engine.loop_reader import LoopReader, Read
from bulkheads.engine.network import Network
from bulkheads.engine.pipeline import Pipeline
from bulkheads.engine.poller import Poller
from bulkheads.runtime import greenlets
from bulkheads.waiting.signals import Signal

_CALM = 0.05
"""How long a caller must have been alone before it reads, so that the role does not keep changing hands."""


class Readers:
    def __init__(self, network: Network, read: Read) -> None:
        """Raises OSError if the process is out of descriptors."""
        self.waiting_threads: set[Signal] = set()
        """A thread adds its signal for as long as it waits."""
        self.loop_reader: LoopReader | None = None
        self._background_reads = True
        self._loops: set[weakref.ref[AbstractEventLoop]] = set()
        """Those that have waited since the engine was last idle, and still run."""
        self._calm_at = 0.0
        self._network, self._read = network, read
        self._background_poller = Poller()
        try:
            self._caller_poller = Poller()
        except OSError:
            self._background_poller.close()
            raise

    # For a thread that waits.

    def thread_may_read(self) -> bool:
        if len(self.waiting_threads) > 1 or self._loops or greenlets.is_patched():
            self.give_to_background()
            return False
        if self._background_reads and monotonic() >= self._calm_at:
            self._background_reads = False
            # Another thread may have come just now, and found the background thread still reading.
            return self.thread_may_read()
        return not self._background_reads

    def wait_in_caller(self, signal: Signal, timeout: float) -> list[Pipeline]:
        signal.waker = poller = self._caller_poller
        try:
            return [] if signal.is_set else poller.wait(self._network.watched, timeout)
        finally:
            signal.waker = None

    # For a task that waits.

    def note_loop(self, loop: AbstractEventLoop) -> bool:
        """Returns whether the loop, which is not reading, should begin to."""
        reference = weakref.ref(loop)
        is_newcomer = reference not in self._loops
        self._loops.add(reference)
        if is_newcomer or self.waiting_threads or len(self._loops) > 1:
            self.give_to_background()
            return False
        return monotonic() >= self._calm_at and not greenlets.is_patched()

    def give_to_loop(self, loop: AbstractEventLoop, now: float) -> None:
        """Under the engine's lock, so that no socket is closed meanwhile."""
        self.give_to_background()
        watched = self._network.watched
        if watched and not any(each.pipeline.connection.backlog for each in watched):
            with suppress(OSError):
                self.loop_reader = LoopReader(loop, watched, self._read)
                self._background_reads = False

    # For the background thread, and for whoever holds the engine's lock.

    def give_to_background(self) -> None:
        self._calm_at = monotonic() + _CALM
        if reader := self.loop_reader:
            self.loop_reader = None
            reader.stop()
        if not self._background_reads:
            self._background_reads = True
            self.wake_background()

    def wait_in_background(self, timeout: float | None) -> list[Pipeline]:
        return self._background_poller.wait(self._network.watched if self._background_reads else (), timeout)

    def wake_background(self) -> None:
        self._background_poller.release()

    def on_sockets_changed(self) -> None:
        self.give_to_background()
        self.wake_background()
        self._caller_poller.release()

    def on_tick(self, *, found_unread: bool) -> None:
        if reader := self.loop_reader:
            if found_unread and not reader.has_read:
                self.give_to_background()
            reader.has_read = False
        for reference in list(self._loops):
            if not ((loop := reference()) and loop.is_running()):
                self._loops.discard(reference)
                self.give_to_background()

    def on_idle(self) -> None:
        self.give_to_background()
        self._loops.clear()

    def close(self) -> None:
        self._background_poller.close()
        self._caller_poller.close()

    def disown(self) -> None:
        """In a forked child: close its copies of the descriptors."""
        if self.loop_reader:
            self.loop_reader.close_descriptors()
        self.close()
