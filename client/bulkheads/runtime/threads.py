"""Background threads that start on first use, and that are tried again when they cannot."""

import logging
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from heapq import heappop, heappush
from itertools import count
from time import monotonic

from bulkheads.runtime import process

log = logging.getLogger("bulkheads")

Job = Callable[[], object]

_LONGEST_SLEEP = 3600.0
_RESTART_PAUSE = 0.1
_TIME_TO_FALL_ASLEEP = 0.005


class BackgroundThread:
    """A daemon thread that runs `work` until that returns. If it raises instead, a new thread takes over."""

    def __init__(self, name: str, work: Callable[[], None]) -> None:
        self.is_running = False
        self._name, self._work = name, work
        self._taken = threading.Lock()
        self._thread: threading.Thread | None = None

    def start(self) -> bool:
        """Returns whether it runs. It takes no lock, so it is safe anywhere."""
        if self.is_running:
            return True
        if sys.is_finalizing():
            return False
        try:
            threading.Thread(target=self._run, name=self._name, daemon=True).start()
        except RuntimeError:
            return False
        return True

    def join(self, timeout: float) -> None:
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(timeout)

    def _run(self) -> None:
        # Two callers may have started one at once.
        if not self._taken.acquire(blocking=False):
            return
        self._thread, ident = threading.current_thread(), threading.get_ident()
        self.is_running = True
        try:
            self._work()
        except BaseException:
            self.is_running = False
            self._taken.release()
            time.sleep(_RESTART_PAUSE)
            self.start()
            raise
        if threading.get_ident() != ident:
            # gevent has patched `threading` since, which would now fail to note this thread's end.
            self._taken.acquire()


class _JobQueue:
    """A worker's jobs and its thread, in one generation of the process.

    It is not built on `queue`, which gevent replaces with one that real threads cannot share.
    """

    def __init__(self, name: str) -> None:
        self.thread = BackgroundThread(name, self._work)
        self.is_stopping = False
        self._new: deque[tuple[float, Job]] = deque()
        self._scheduled: list[tuple[float, int, Job]] = []
        self._order = count()
        # The thread sleeps by taking this lock a second time.
        self._wakeup = threading.Lock()
        self._generation = process.generation

    def put(self, job: Job, at: float) -> None:
        self._new.append((at, job))
        if self._wakeup.locked():
            with suppress(RuntimeError):  # Another thread was quicker.
                self._wakeup.release()

    def _work(self) -> None:
        scheduled = self._scheduled
        while True:
            process.park_if_outdated(self._generation)
            while self._new:
                heappush(scheduled, (self._new[0][0], next(self._order), self._new.popleft()[1]))
            if scheduled and scheduled[0][0] <= monotonic():
                try:
                    heappop(scheduled)[2]()
                except BaseException:
                    log.exception("a background job failed")
            elif self.is_stopping:
                return
            else:
                due = scheduled[0][0] if scheduled else math.inf
                self._wakeup.acquire(True, min(max(due - monotonic(), 0), _LONGEST_SLEEP))


class Worker:
    """Runs jobs one at a time on a thread of its own. `submit` takes no lock, so it is safe anywhere."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._queues: dict[int, _JobQueue] = {}

    @property
    def is_running(self) -> bool:
        return self._queue().thread.is_running

    def start(self) -> bool:
        """Returns whether its thread runs. If not, jobs wait for a later `start` or `submit`."""
        return self._queue().thread.start()

    def submit(self, job: Job, at: float = 0.0) -> None:
        """`at` is the earliest time to run it, on the monotonic clock."""
        self._queue().put(job, at)
        self.start()

    def stop(self, last_job: Job = lambda: None) -> None:
        """Its thread ends after the jobs that are due, and then this one."""
        jobs = self._queue()

        def finish() -> None:
            jobs.is_stopping = True
            last_job()

        jobs.put(finish, monotonic())

    def join(self, timeout: float) -> None:
        self._queue().thread.join(timeout)

    def wait_until_idle(self, timeout: float) -> None:
        """Wait until the jobs that are due now have run."""
        done = threading.Event()
        self.submit(done.set, monotonic())
        done.wait(timeout)
        # Its thread needs the interpreter's lock once more, to go back to sleep.
        time.sleep(_TIME_TO_FALL_ASLEEP)

    def _queue(self) -> _JobQueue:
        generation = process.generation
        return self._queues.get(generation) or self._queues.setdefault(generation, _JobQueue(self._name))


notifier = Worker("bulkheads-notify")
"""Runs users' callbacks and log handlers, so that neither can delay a renewal."""


def log_later(level: int, message: str, *arguments: object) -> None:
    notifier.submit(partial(log.log, level, message, *arguments))
