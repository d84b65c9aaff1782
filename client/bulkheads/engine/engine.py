"""The threads and the lock behind a client.

Callers write their own batches when the window is open. One thread reads the replies, renews leases and
keeps time; a second makes connections, which can block.
"""

from __future__ import annotations

import logging
import math
import selectors
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from time import monotonic

from bulkheads.engine.line import Line
from bulkheads.engine.listener import Listener, Ready
from bulkheads.engine.session import Session
from bulkheads.transport.connection import REPLY_TIMEOUT, Connection
from bulkheads.transport.failures import RedisFailure
from bulkheads.transport.topology import Node, Topology
from bulkheads.waiting.worker import Forks, Worker, log, log_later, notifier

_TICK = 0.1
_SHORTEST_SLEEP = 0.002
_PRIMARY_CHECK_INTERVAL = 1.0
_SESSIONS_KEPT = 10_000


class Engine:
    def __init__(self, topology: Topology) -> None:
        self.topology = topology.fresh()
        self.lock = threading.RLock()
        self.active: dict[Session, None] = {}
        """The sessions that need ticks. With none, the engine's thread sleeps."""
        self.is_closing = False

        self._sessions: dict[str, Session] = {}
        self._forget_at = _SESSIONS_KEPT
        self._lines: dict[Node, Line] = {}
        # The thread that is at work under the lock. A finalizer or signal handler may call in on it.
        self._worker = 0
        self._mail: deque[Callable[[float], None]] = deque()
        self._dialler = Worker("bulkheads-dial")
        self._last_tick = self._next_tick = self._close_by = math.inf
        self._wake_waiters = True
        self._is_closed = False
        self._forks = Forks.count

        self.listener = Listener(self._read_in_loop)
        self._thread = threading.Thread(target=self._run, name="bulkheads-engine", daemon=True)
        self._thread.start()

    # For callers.

    def session(self, name: str) -> Session:
        if len(self._sessions) > self._forget_at:
            self._forget_at = 2 * len(self._sessions)
            self._post(self._forget_idle_sessions)
        return self._sessions.get(name) or self._sessions.setdefault(name, Session(name, self))

    def caller_may_sleep(self) -> bool:
        return threading.get_ident() not in (self._worker, self._thread.ident)

    def pump(self, session: Session, window: int) -> bool:
        caller = threading.get_ident()
        with self.lock:
            if self._worker:
                return False
            try:
                self._worker = caller
                if self.is_closing:
                    session.surrender("its client was closed", wake_waiters=self._wake_waiters)
                if self._is_closed:
                    session.dismiss_callers()
                    return True
                if session not in self.active:
                    self._activate(session)
                session.pump(monotonic(), window)
            except BaseException:
                self._activate(session)
                session.repair(monotonic())
                self.listener.rouse()
                raise
            finally:
                self._worker = 0
        return caller != self._thread.ident

    def close(self, *, wake_waiters: bool = True) -> None:
        """Give back all that is held, and stop. This does not block: `join` does."""
        self._wake_waiters = wake_waiters
        self._post(self._begin_closing)

    def join(self) -> None:
        if self.caller_may_sleep():
            self._thread.join(2 * REPLY_TIMEOUT)

    def disown(self) -> None:
        """In a forked child: let go of the parent's sockets, and tell Redis nothing."""
        self.lock, self._worker = threading.RLock(), 0
        self.is_closing = self._is_closed = True
        self._wake_waiters = False
        for session in self._sessions.values():
            session.ledger.forget()
        self._close_sockets()

    # Under the lock.

    def line_to(self, node: Node, now: float) -> Line:
        line = self._lines.get(node) or self._lines.setdefault(node, Line(node))
        line.wanted = now
        self._dial_if_due(line, now)
        return line

    def _activate(self, session: Session) -> None:
        self.active[session] = None
        if self._next_tick == math.inf:
            self.listener.rouse()

    def _dial_if_due(self, line: Line, now: float) -> None:
        if line.link is None and not line.dialling and now >= line.dial_at:
            self._dialler.submit(partial(self._dial, line))
            line.dialling = True

    def _read(self, ready: Ready, now: float) -> bool:
        """Deliver replies and hints. Returns whether there is work that only a tick does."""
        needs_tick = False
        for key, events in ready:
            line: Line | None = key.data
            if line and line.link:
                if events & selectors.EVENT_WRITE:
                    line.write()
                for session in line.read(line.link, now):
                    self.active[session] = None
                    self._pump(session, now)
                needs_tick = needs_tick or bool(line.broken) or key.events != line.link.interest
        return needs_tick

    def _pump(self, session: Session, now: float) -> None:
        session.pump(now)
        if session.ledger.is_restating:
            # A recovery lasts 3 s, so it must not go at the pace of a slow loop.
            self.listener.take_over()
        # Only timeouts need to be punctual. Renewals go out with the next tick.
        if (due := session.ledger.deadlines.first) < self._next_tick:
            self._next_tick = max(due, now + _SHORTEST_SLEEP)

    # On the thread of an event loop that listens.

    def _read_in_loop(self) -> None:
        reader = threading.get_ident()
        with self.lock:
            if self._worker or self._is_closed:
                return
            try:
                self._worker, due = reader, self._next_tick
                if self._read(self.listener.selector.select(0), monotonic()) or self._next_tick < due:
                    self.listener.rouse()
            except BaseException:
                for line in self._lines.values():
                    line.interrupt()
                for session in self.active:
                    session.repair(monotonic())
                self.listener.rouse()
                raise
            finally:
                self._worker = 0

    # On the dialler's thread.

    def _dial(self, line: Line) -> None:
        try:
            result: Connection | RedisFailure = self.topology.connect(line.node)
        except RedisFailure as failure:
            result = failure
        except Exception as error:
            result = RedisFailure(f"the server does not answer as Redis does: {error!r}", misconfigured=True)
        self._post(partial(self._on_dialled, line, result))
        if self._is_closed and isinstance(result, Connection):
            result.close()

    def _check_primary(self, line: Line, link: Connection) -> None:
        """Sentinel leaves the old primary writable for a while, so its clients must ask."""
        if line.link is not link:
            return
        try:
            self.topology.confirm(link)
        except RedisFailure:
            self._post(partial(self._on_superseded, line, link))
        else:
            self._dialler.submit(
                partial(self._check_primary, line, link), monotonic() + _PRIMARY_CHECK_INTERVAL
            )

    def _post(self, job: Callable[[float], None]) -> None:
        self._mail.append(job)
        self.listener.rouse()

    # On the engine's thread.

    def _run(self) -> None:
        while not self._is_closed:
            due = self._next_tick
            try:
                ready = self.listener.wait(None if due == math.inf else due - monotonic())
            finally:
                Forks.halt_unless(self._forks)
            with self.lock:
                self._worker = threading.get_ident()
                try:
                    self._serve(ready, monotonic())
                except Exception as error:
                    notifier.submit(
                        partial(log.error, "starting over after an internal error", exc_info=error)
                    )
                    self._next_tick = monotonic() + _TICK
                    for line in self._lines.values():
                        self._hang_up(line, monotonic())
                finally:
                    self._worker = 0

    def _serve(self, ready: Ready, now: float) -> None:
        was_roused = self.listener.answer_bell(ready)
        needs_tick = self._read(ready, now) or was_roused or self.is_closing
        if needs_tick or now >= self._next_tick or self._next_tick == math.inf:
            self._tick(now)

    def _tick(self, now: float) -> None:
        elapsed = min(max(now - self._last_tick, 0.0), 2 * _TICK)
        self._last_tick, self._next_tick = now, now + _TICK
        while self._mail:
            self._mail.popleft()(now)
        for line in self._lines.values():
            line.on_time(elapsed, now)
            if line.broken:
                self._hang_up(line, now)
            if line.failure:
                self._dial_if_due(line, now)
        for session in list(self.active):
            session.on_time(elapsed, now)
            self._pump(session, now)
            if not session.is_busy(now):
                del self.active[session]
        for line in self._lines.values():
            if line.link:
                self.listener.selector.modify(line.link.socket, line.link.interest, line)

        if self.is_closing and (now >= self._close_by or all(map(_is_cut_off, self.active))):
            self._finish_closing()
        elif not self.active and not any(line.needs_time for line in self._lines.values()):
            self._last_tick = self._next_tick = math.inf
            self.listener.take_over()
        elif not self.is_closing:
            self.listener.invite((ticket for each in self.active for ticket in each.ledger.tickets), now)

    def _on_dialled(self, line: Line, result: Connection | RedisFailure, now: float) -> None:
        if line.link is not None and isinstance(result, Connection):
            result.close()
            return
        line.on_dialled(result, now)
        if isinstance(result, Connection):
            self.listener.selector.register(result.socket, selectors.EVENT_READ, line)
            if self.topology.confirm_interval:
                self._dialler.submit(
                    partial(self._check_primary, line, result), now + _PRIMARY_CHECK_INTERVAL
                )
        for session in self.active:
            if session.line is line:
                # Dialling may have shown that its pool is on another node.
                session.detach(now)

    def _on_superseded(self, line: Line, link: Connection, now: float) -> None:
        if line.link is link:
            log_later(logging.WARNING, "Redis at %s is no longer the primary", link.address)
            self._hang_up(line, now)

    def _hang_up(self, line: Line, now: float) -> None:
        if line.link:
            self.listener.selector.unregister(line.link.socket)
        line.hang_up(now)

    def _forget_idle_sessions(self, now: float) -> None:
        """Names may come from requests, so there can be any number. Hanging up ends their subscriptions."""
        self._sessions = {session.name: session for session in self.active}
        self._forget_at = max(_SESSIONS_KEPT, 2 * len(self._sessions))
        for line in self._lines.values():
            self._hang_up(line, now)

    def _begin_closing(self, now: float) -> None:
        self.is_closing, self._close_by = True, now + REPLY_TIMEOUT
        self.listener.take_over()
        for session in self.active:
            session.surrender("its client was closed", wake_waiters=self._wake_waiters)

    def _finish_closing(self) -> None:
        self._is_closed = True
        for session in self.active:
            session.surrender("its client was closed", wake_waiters=self._wake_waiters)
            session.dismiss_callers()
        self._dialler.stop()
        self._close_sockets()

    def _close_sockets(self) -> None:
        self.listener.close()
        self.topology.close()
        for line in self._lines.values():
            if line.link:
                line.link.close()


def _is_cut_off(session: Session) -> bool:
    return session.line is not None and session.line.failure is not None
