"""The gate of a pool in Redis: what a caller's own thread or task does, outside the engine's lock."""

import math
from asyncio import AbstractEventLoop, Future
from collections.abc import Callable, Mapping
from functools import partial
from threading import get_ident
from time import monotonic

from bulkheads.engine.engine import Engine
from bulkheads.engine.lease import LAPSED
from bulkheads.engine.session import WINDOW, Release, Session
from bulkheads.waiting.call import Call
from bulkheads.waiting.signals import (
    CHECK_INTERVAL,
    UNAIDED_CHECK_INTERVAL,
    Signal,
    check_until_set,
    sleep_in_task,
    sleep_in_thread,
)
from bulkheads.waiting.ticket import HOLDING, Ticket


class RedisGate:
    def __init__(self, name: str, engine: Engine) -> None:
        self.name = name
        self._engine = engine
        self._session = Session(name, engine.network)
        self._ledger = self._session.ledger
        self._unclaimed = self._ledger.table.unclaimed
        self._flushing_loop: AbstractEventLoop | None = None

    @property
    def is_idle(self) -> bool:
        return self._session not in self._engine.active

    @property
    def address(self) -> str:
        """That of its Redis."""
        return str(self._engine.network.topology)

    @property
    def rate_names(self) -> frozenset[str]:
        return self._ledger.codec.rate_names

    def enter(self, ticket: Ticket) -> None:
        self._session.arrivals.append(ticket)

    def claim(self, ticket: Ticket) -> bool:
        return self._unclaimed.pop(ticket, False)

    def leave(self, ticket: Ticket, *, may_wait: bool) -> Signal | None:
        release = Release(ticket)
        self._session.departures.append(release)
        if may_wait:
            return release
        self._engine.run(self._engine.flush_at_once, self._session)
        return None

    def wait(self, signal: Signal) -> bool:
        if not self._flush():
            return False
        if not signal.is_set:
            wait_in_thread(self._engine, signal)
        return True

    def wait_async(self, signal: Signal, loop: AbstractEventLoop) -> Future[None] | None:
        engine, session = self._engine, self._session
        if self._flushing_loop is not loop or session not in engine.active:
            is_alone = session.last_woken <= 1 and len(self._ledger.table.open) + len(session.arrivals) <= 1
            if is_alone or session not in engine.active:
                self._flush_in_loop(loop)
                if signal.is_set:
                    return None
            else:
                # The loop's other ready tasks add their tickets first, and all share one batch.
                self._flushing_loop = loop
                loop.call_soon(self._flush_in_loop, loop)
        if engine.obstacle:
            check_until_set(signal, loop, engine.catch_up)
        return sleep_in_task(signal, loop)

    def expiry(self, ticket: Ticket) -> float:
        lease = self._ledger.lease
        if monotonic() >= lease.end:
            # Under the lock, so that a reply which is being read cannot make a lost permit good again.
            self._engine.run(self._lose_if_lapsed, ticket)
        return min(lease.end, ticket.since + (self._ledger.limits.max_hold or math.inf))

    def id_of(self, ticket: Ticket) -> str:
        return self._ledger.codec.id_of(ticket)

    def report_overload(self, key: str | None, seconds: float) -> None:
        self._tell_pool(partial(self._ledger.report_overload, key, seconds))

    def settle_late(self, ticket: Ticket, real: Mapping[str, int]) -> None:
        self._tell_pool(lambda now: self._ledger.settle_late(ticket, real))

    def report_deferral(self, call: Call, seconds: float | None) -> None:
        self._tell_pool(lambda now: self._ledger.extras.defer(call, seconds))

    def _tell_pool(self, note: Callable[[float], None]) -> None:
        """`note` adds something to the next batch, which is then sent."""
        engine = self._engine
        if engine.obstacle and not engine.closing_cause:
            engine.start()
        if not engine.run(self._note_and_flush, note):
            engine.post(partial(self._note_and_flush, note))

    def _note_and_flush(self, note: Callable[[float], None], now: float) -> None:
        if not self._engine.closing_cause:
            note(now)
            self._engine.flush_at_once(self._session, now)

    def _lose_if_lapsed(self, ticket: Ticket, now: float) -> None:
        if ticket.state is HOLDING and now >= self._ledger.lease.end:
            ticket.lose(LAPSED)

    def _flush(self) -> bool:
        engine = self._engine
        if engine.obstacle and not engine.closing_cause:
            engine.start()
        elif len(self._ledger.in_flight) >= WINDOW and not engine.closing_cause:
            # The next reply will flush, so this caller need not queue for the lock.
            return engine.thread_inside != get_ident()
        return engine.run(engine.flush, self._session)

    def _flush_in_loop(self, loop: AbstractEventLoop) -> None:
        self._flushing_loop = None
        self._flush()
        if readers := self._engine.readers:
            is_reading = readers.loop_reader and readers.loop_reader.loop() is loop
            if not is_reading and readers.note_loop(loop):
                self._engine.run(readers.give_to_loop, loop)


def wait_in_thread(engine: Engine, signal: Signal) -> None:
    """Block until the signal is set, reading for the engine if nobody else waits."""
    while not signal.is_set and (engine.obstacle or engine.closing_cause or not engine.readers):
        sleep_in_thread(signal, engine.new_lock(), UNAIDED_CHECK_INTERVAL)
        engine.catch_up()
    if readers := engine.readers:
        try:
            readers.waiting_threads.add(signal)
            while not signal.is_set:
                if not readers.thread_may_read():
                    sleep_in_thread(signal, engine.new_lock(), CHECK_INTERVAL)
                elif ready := readers.wait_in_caller(signal, CHECK_INTERVAL):
                    engine.run(engine.read, ready)
                if not signal.is_set:
                    engine.catch_up()
        finally:
            readers.waiting_threads.discard(signal)
