"""Runs the loops, and knows whether any of them is stuck."""

import threading
import time
from collections.abc import Callable

from bulkheads_operator.telemetry import ERRORS, log

LONGEST_WAIT = 0.25
"""How long a step may wait for work, so that its loop notices a stop."""

_STOP_SECONDS = 3.0


class Supervisor:
    def __init__(self, stuck_after: float = 120.0) -> None:
        self.ready = False
        self.stopping = threading.Event()
        self._stuck_after = stuck_after
        self._heartbeats: dict[str, float] = {}
        self._threads: list[threading.Thread] = []

    def start(self, name: str, step: Callable[[], None], *, wait_at_stop: bool = True) -> None:
        """Call `step` again and again in a thread. It handles the failures of Redis and the API server.

        Turn off `wait_at_stop` for a loop that blocks for long, and writes nothing.
        """
        self.heartbeat(name)
        thread = threading.Thread(target=self._repeat, args=(name, step), name=name, daemon=True)
        if wait_at_stop:
            self._threads.append(thread)
        thread.start()

    def heartbeat(self, name: str) -> None:
        self._heartbeats[name] = time.monotonic()

    def stuck(self) -> list[str]:
        """The loops that hang, or that crash at every step."""
        horizon = time.monotonic() - self._stuck_after
        return [name for name, last in self._heartbeats.copy().items() if last < horizon]

    def stop(self) -> None:
        """Let the steps in progress end. One that waits on a dead server is left: any write may be cut."""
        self.stopping.set()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _repeat(self, name: str, step: Callable[[], None]) -> None:
        while not self.stopping.is_set():
            try:
                step()
            except Exception:
                ERRORS["internal"].inc()
                log.exception("The %s loop failed, and will try again", name)
                self.stopping.wait(1)
            else:
                self.heartbeat(name)
