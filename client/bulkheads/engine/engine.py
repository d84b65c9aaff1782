"""The lock and the clock behind a client.

The rule for threads: the sessions and the network are touched only inside `Engine.run`, which holds the one
lock. Any thread may call it, and nothing inside it blocks or runs users' code. Outside it, a caller only
appends to its session's `arrivals` and `departures`, claims its grant, and waits. It may also glance at the
ledger to save itself a flush, where a stale view only delays that flush until the next reply or tick.

The background thread is one more caller of `run`. It keeps time, and reads when no caller does.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from threading import get_ident
from time import monotonic
from typing import cast

from bulkheads.engine.network import Network
from bulkheads.engine.pipeline import Pipeline
from bulkheads.engine.readers import Readers
from bulkheads.engine.session import Session
from bulkheads.runtime import process
from bulkheads.runtime.threads import BackgroundThread, log, notifier
from bulkheads.transport.connection import REPLY_TIMEOUT
from bulkheads.transport.failures import RedisFailure
from bulkheads.transport.topology import Topology
from bulkheads.waiting.signals import Signal, wake

_TICK = 0.1
_SHORTEST_SLEEP = 0.002


class Engine:
    def __init__(self, topology: Topology) -> None:
        self.network = Network(topology, self.post)
        self.readers: Readers | None = None
        self.active: dict[Session, None] = {}
        """The sessions that need ticks. With none, the background thread sleeps."""
        self.obstacle: RedisFailure | None = RedisFailure("the client has not started")
        """Why the engine cannot work. `start` tries to remove it."""
        self.closing_cause = ""
        self.closed = Signal()
        self.thread_inside = 0
        """The thread that is inside `run`. A finalizer or a signal handler may call in on it."""
        self.new_lock = threading.Lock
        """For callers to sleep on. It suits the engine's threads, whatever is monkey-patched later."""

        self._lock = threading.RLock()
        self._needs_repair = False
        self._posted: deque[Callable[[float], None]] = deque()
        self._last_tick = self._next_tick = self._close_by = math.inf
        self._thread = BackgroundThread("bulkheads-engine", self._work)
        self._generation = process.generation

    def run[T](self, step: Callable[[T, float], None], argument: T) -> bool:
        """Call `step(argument, now)` under the lock. Returns False at once if this thread is inside."""
        process.check()
        with self._lock:
            if self.thread_inside:
                return False
            try:
                self.thread_inside = get_ident()
                now = monotonic()
                if self._needs_repair:
                    self._repair(now)
                step(argument, now)
                if self.network.needs_tending:
                    self._tend(now)
            except BaseException:
                self._needs_repair = True
                self._tick_by(monotonic())
                raise
            finally:
                self.thread_inside = 0
        return True

    # Outside the lock.

    def start(self) -> None:
        """Open what the engine needs. If it cannot, `obstacle` says why, and callers try again."""
        try:
            if self.readers is None:
                self.run(self._open_readers, None)
        except OSError as error:
            self.obstacle = RedisFailure(f"the client cannot open a socket: {error}")
            return
        # All at once, so that a limit which is reached later stops neither a reconnection nor `on_lost`.
        if self.readers and self._thread.start() and self.network.dialler.start():
            self.obstacle = None
            notifier.start()
        else:
            self.obstacle = RedisFailure("the client cannot start a thread")

    def catch_up(self) -> None:
        """For a caller that has waited a while: do the background thread's work if that has not."""
        if self.obstacle and not self.closing_cause:
            self.start()
        if self.obstacle or monotonic() >= self._next_tick + _TICK:
            self.run(self.serve, ())

    def post(self, step: Callable[[float], None]) -> None:
        """Have a tick come at once, and call `step(now)`. This takes no lock, so it is safe anywhere."""
        self._posted.append(step)
        if self.readers:
            self.readers.wake_background()

    def close(self, cause: str) -> None:
        """Give back all that is held, and stop. This does not block: `closed` is set at the end."""
        self.closing_cause = cause
        self.post(self._begin_closing)

    def join_threads(self) -> None:
        """Once it is closed, wait until none of the library's threads has anything left to do."""
        self._thread.join(REPLY_TIMEOUT)
        self.network.dialler.join(REPLY_TIMEOUT)
        notifier.wait_until_idle(REPLY_TIMEOUT)

    def disown(self, cause: str) -> None:
        """The other threads are gone, as in a forked child: let go of the sockets, and tell Redis nothing."""
        self._lock, self.thread_inside, self._needs_repair = threading.RLock(), 0, False
        self.closing_cause, self.closed.is_set = cause, True
        for session in self.active:
            session.disown(cause)
        self.active = {}
        self.network.disown()
        if self.readers:
            self.readers.disown()

    def _work(self) -> None:
        readers = cast(Readers, self.readers)
        while not self.closed.is_set:
            due = self._next_tick
            try:
                ready = readers.wait_in_background(None if due == math.inf else due - monotonic())
            finally:
                process.park_if_outdated(self._generation)
            try:
                self.run(self.serve, ready)
            except Exception as error:
                notifier.submit(partial(log.error, "starting over after an internal error", exc_info=error))
                self._next_tick = monotonic() + _TICK
        readers.close()

    # Steps for `run`.

    def flush(self, session: Session, now: float, *, at_once: bool = False) -> None:
        if session not in self.active and not self.closed.is_set:
            self.active[session] = None
            self._tick_by(now + _TICK)
        if self.closing_cause or self.obstacle:
            self._turn_away(session, now)
        else:
            session.flush(now, at_once=at_once)
        # Only these need to be punctual. Renewals go out with the next tick.
        ledger, next_tick = session.ledger, self._next_tick
        if (
            ledger.table.deadlines.first < next_tick
            or ledger.resend_at < next_tick
            or ledger.call_at < next_tick
        ):
            due = min(ledger.table.deadlines.first, ledger.resend_at, ledger.call_at)
            self._tick_by(max(due, now + _SHORTEST_SLEEP))

    def flush_at_once(self, session: Session, now: float) -> None:
        self.flush(session, now, at_once=True)

    def read(self, ready: Iterable[Pipeline], now: float) -> None:
        for pipeline in ready:
            for session in pipeline.read(now):
                self.flush(cast(Session, session), now)

    def _open_readers(self, _: None, now: float) -> None:
        self.readers = self.readers or Readers(self.network, partial(self.run, self.read))

    def serve(self, ready: Iterable[Pipeline], now: float) -> None:
        if self.closed.is_set:
            return
        self.read(ready, now)
        if self._posted or now >= self._next_tick or self.closing_cause:
            self._tick(now)

    # Inside the lock.

    def _tick(self, now: float) -> None:
        elapsed = min(max(now - self._last_tick, 0.0), 2 * _TICK)
        self._last_tick, self._next_tick = now, now + _TICK
        self._read_leftovers(now)
        while self._posted:
            self._posted[0](now)
            self._posted.popleft()
        self.network.on_time(elapsed, now)
        for session in list(self.active):
            session.on_time(now)
            self.flush(session, now)
            if not session.is_busy(now) and (now >= session.ledger.at_risk_until or self.closing_cause):
                del self.active[session]

        has_nothing_to_send = self.obstacle or all(session.is_cut_off for session in self.active)
        if self._close_by < math.inf and (now >= self._close_by or has_nothing_to_send):
            self._finish_closing(now)
        elif not (self.active or self.network.needs_ticks):
            self._last_tick = self._next_tick = math.inf
            if self.readers:
                self.readers.on_idle()

    def _read_leftovers(self, now: float) -> None:
        """A reader may be blocked, and a lone thread reads only while it waits."""
        concerned = [session for each in self.network.watched for session in each.pipeline.read(now)]
        for session in concerned:
            self.flush(cast(Session, session), now)
        if self.readers:
            self.readers.on_tick(found_unread=bool(concerned))

    def _tick_by(self, due: float) -> None:
        if due < self._next_tick:
            self._next_tick = due
            if self.readers:
                self.readers.wake_background()

    def _tend(self, now: float) -> None:
        watched = self.network.watched
        self.network.tend(now)
        if self.network.watched is not watched and self.readers:
            self.readers.on_sockets_changed()
            # Sessions that lost their connection look for another, and releases may have left the backlog.
            self._tick_by(now)

    def _repair(self, now: float) -> None:
        """After an interrupt, which may have cut a write, a read or a ledger's work in half."""
        self.network.hang_up_all(now)
        for session in self.active:
            session.repair(now)
        self._needs_repair = False

    def _turn_away(self, session: Session, now: float) -> None:
        session.take_in(now)
        if self.closing_cause:
            session.ledger.close(self.closing_cause)
        elif self.obstacle:
            session.fail(self.obstacle, now)
        if self.obstacle or self.closed.is_set:
            session.let_releases_return()
            session.wake_callers()
        else:
            session.flush(now, at_once=True)

    def _begin_closing(self, now: float) -> None:
        self._close_by = min(self._close_by, now + REPLY_TIMEOUT)
        if self.readers:
            self.readers.give_to_background()

    def _finish_closing(self, now: float) -> None:
        self.closed.is_set = True
        for session in self.active:
            self._turn_away(session, now)
        self.network.close(now)
        wake([self.closed])
        if self.readers:
            self.readers.on_sockets_changed()
