"""The gate of one pool: it moves tickets into the ledger, and the ledger's batches onto a line."""

from __future__ import annotations

import logging
import math
from asyncio import AbstractEventLoop
from time import monotonic
from typing import TYPE_CHECKING, Any

from hiredis import ReplyError

from bulkheads.engine.carpool import Carpool
from bulkheads.engine.ledger import Batch, Ledger
from bulkheads.engine.line import Line
from bulkheads.engine.listener import no_loop
from bulkheads.pool.messages import Hint
from bulkheads.transport.connection import REPLY_TIMEOUT
from bulkheads.transport.failures import RedisFailure, Remedy, classify
from bulkheads.transport.topology import Node
from bulkheads.waiting.sleep import wake
from bulkheads.waiting.ticket import HOLDING, Ticket
from bulkheads.waiting.worker import log_later

if TYPE_CHECKING:
    from bulkheads.engine.engine import Engine

WINDOW = 2
"""Batches in flight. Two let a lone caller's acquire follow its release; with more callers, what
arrives meanwhile makes one larger batch."""

_NO_WINDOW = 1 << 30
_MIGRATION_PAUSE = 0.02
_ROUTINE_SETBACKS = 2  # Scripts to load, say, and a session that has lapsed.


class Session:
    """Callers only append to `_arrivals` and `_departures`. All else happens under the engine's lock."""

    def __init__(self, name: str, engine: Engine) -> None:
        self.name = name
        self.ledger = Ledger(name)
        self.line: Line | None = None
        self._engine = engine
        self._listener = engine.listener
        self._carpool = Carpool(self.ledger)
        self._was_alone = True
        self._arrivals: list[Ticket] = []
        self._departures: list[Ticket] = []
        self._unwritten: list[Ticket] = []
        self._flushing_loop: AbstractEventLoop | None = None
        self._asked_to: Node | None = None
        self._paused_until = 0.0
        self._stalled = 0.0
        self._setbacks = 0
        self._last_error = ""

    # The gate.

    def enter(self, ticket: Ticket) -> None:
        self._arrivals.append(ticket)

    def leave(self, ticket: Ticket) -> None:
        ticket.pending = True
        self._departures.append(ticket)

    def flush(self, *, force: bool = False) -> bool:
        engine = self._engine
        self._carpool.depart()
        if force or len(self.ledger.in_flight) < WINDOW or engine.is_closing:
            return engine.pump(self, _NO_WINDOW if force else WINDOW)
        # The next reply will flush.
        return engine.caller_may_sleep()

    def flush_in_thread(self, ticket: Ticket) -> bool:
        if self._listener.caller is not no_loop:
            self._listener.note_caller(None)
        if self.ledger.last_queued and self._engine.caller_may_sleep() and self._carpool.ride(ticket):
            return True
        return self.flush()

    def flush_soon(self, loop: AbstractEventLoop) -> None:
        if self._listener.caller() is not loop:
            self._listener.note_caller(loop)
        is_alone = self._was_alone and len(self.ledger.tickets) + len(self._arrivals) <= 1
        if is_alone or self not in self._engine.active:
            self.flush()
        elif self._flushing_loop is not loop:
            self._flushing_loop = loop
            loop.call_soon(self._flush_for_loop)

    def _flush_for_loop(self) -> None:
        self._flushing_loop = None
        self.flush()

    def is_lost(self, ticket: Ticket) -> bool:
        # Under the lock, so that a reply which is being read cannot make a lost permit good again.
        if ticket.state is HOLDING and not ticket.lost and monotonic() >= self.ledger.lease_end:
            with self._engine.lock:
                if monotonic() >= self.ledger.lease_end:
                    ticket.lose("Redis was not reached for a whole lease")
        return ticket.lost

    def expiry(self, ticket: Ticket) -> float:
        limits = self.ledger.pool.limits
        return min(self.ledger.lease_end, ticket.since + ((limits and limits.max_hold) or math.inf))

    # Under the engine's lock.

    def pump(self, now: float, window: int = WINDOW) -> None:
        """Take in what callers brought, send what the window allows, and wake whoever has an answer."""
        ledger = self.ledger
        if self._departures or not self._carpool.holds_arrivals:
            self._take_in()
        line = self.line
        if line is None or line.link is None:
            line = self._find_line(now)
        link = line and line.link
        if line and link:
            while (
                len(ledger.in_flight) < window
                and now >= self._paused_until
                and (batch := ledger.next_batch(now))
            ):
                line.send(link, self, batch, self._asked_to is not None)
            if link.backlog or line.broken:
                self._listener.rouse()
            elif self._unwritten and not ledger.owes_releases(now):
                self._let_leavers_go()
        elif line is None or line.failure:
            self._let_leavers_go()
        if ledger.decided:
            self._was_alone = len(ledger.decided) == 1
            if not self._was_alone:
                self._carpool.note_woken(ledger.decided)
            wake(ledger.decided)
            ledger.decided = []

    def _take_in(self) -> None:
        self._carpool.depart()
        # Copied first and deleted last, so that an interrupt in between loses no ticket.
        if arrivals := self._arrivals[:]:
            self.ledger.add(arrivals)
            del self._arrivals[: len(arrivals)]
        if departures := self._departures[:]:
            self.ledger.remove(departures)
            self._unwritten += departures
            del self._departures[: len(departures)]

    def _find_line(self, now: float) -> Line | None:
        if not self.ledger.is_busy(now):
            return None
        node = self._asked_to or self._engine.topology.route(self.ledger.pool.keys[0])
        line = self.line = self._engine.line_to(node, now)
        if line.failure:
            self._asked_to = None
            self.ledger.stay_failed(str(line.failure), now, misconfigured=line.failure.misconfigured)
        return line

    def _let_leavers_go(self) -> None:
        self.ledger.decided += self._unwritten
        self._unwritten = []

    def on_reply(self, batch: Batch, reply: Any, now: float) -> None:
        self.ledger.on_reply(batch, reply, now)
        if type(reply) is not list:
            self._setbacks += 1
            if reply == b"absent":
                self._stalled = 0.0
                self._let_leavers_go()
        elif batch.first_slot != 0:
            self._stalled, self._setbacks, self._last_error = 0.0, 0, ""

    def on_hint(self, message: bytes, now: float) -> None:
        self.ledger.on_hint(Hint.decode(message), now)

    def on_error(self, line: Line, batch: Batch, error: ReplyError, now: float) -> None:
        if not self.ledger.awaits(batch):
            return
        self._setbacks += 1
        code = str(error).partition(" ")[0]
        try:
            if code == "NOSCRIPT":
                line.load_scripts()
            elif code in ("MOVED", "ASK"):
                node, _ = self._engine.topology.redirect(self.ledger.pool.keys[0], line.node, str(error))
                self._asked_to, self.line = (node if code == "ASK" else None), None
            elif classify(error)[0] is Remedy.RECONNECT:
                # The primary has moved, or the login has expired. A new connection finds out.
                line.broken = classify(error)[1]
            elif code == "TRYAGAIN":
                self._paused_until = now + _MIGRATION_PAUSE
            else:
                raise classify(error)[1]
        except RedisFailure as failure:
            self._fail(failure, now)
        else:
            self._last_error = str(classify(error)[1])
            self.ledger.restate(now)

    def on_time(self, elapsed: float, now: float) -> None:
        ledger = self.ledger
        ledger.on_time(now)
        # A driver may be held up, by a signal handler for one.
        self._carpool.depart()
        if not ledger.tickets:
            self._carpool.note_woken([])
        self._stalled = (
            self._stalled + elapsed if ledger.unsent or ledger.in_flight or self._unwritten else 0.0
        )
        # A silent line is noticed first. This is for one that answers, but never with a decision.
        if self._stalled < REPLY_TIMEOUT + 0.2:
            return
        if ledger.in_flight and self.line and self.line.is_answering and self._setbacks <= _ROUTINE_SETBACKS:
            # Its batch is only waiting behind those of other pools.
            self._let_leavers_go()
        else:
            self._fail(RedisFailure(self._last_error or "Redis gave no decision in time"), now)

    def is_busy(self, now: float) -> bool:
        return bool(self._arrivals or self._departures or self._unwritten) or self.ledger.is_busy(now)

    def detach(self, now: float) -> None:
        self.line = None
        self._setbacks += bool(self.ledger.in_flight)
        self.ledger.restate(now)

    def repair(self, now: float) -> None:
        """After an interrupt, which may have cut a write, a read or the ledger's work in half."""
        if self.line:
            self.line.interrupt()
        self.ledger.repair(now)

    def surrender(self, cause: str, *, wake_waiters: bool) -> None:
        self._take_in()
        decided = self.ledger.decided[:]
        self.ledger.surrender(cause)
        if not wake_waiters:
            self.ledger.decided = decided

    def dismiss_callers(self) -> None:
        """For an engine that has no line any more."""
        self._let_leavers_go()
        wake(self.ledger.decided)
        self.ledger.decided = []

    def _fail(self, failure: RedisFailure, now: float) -> None:
        if str(failure) != self._last_error:
            log_later(logging.WARNING, "bulkhead %s is unavailable: %s", self.name, failure)
        self._stalled, self._last_error = 0.0, str(failure)
        self.ledger.fail(str(failure), now, misconfigured=failure.misconfigured)
        self._let_leavers_go()
