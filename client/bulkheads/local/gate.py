"""The gate of a local pool: its lock and its alarm."""

import math
import threading
import weakref
from asyncio import AbstractEventLoop, Future
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

from bulkheads.local.rules import LocalPool
from bulkheads.runtime import process
from bulkheads.runtime.threads import Worker
from bulkheads.spec import Limits
from bulkheads.status import Status
from bulkheads.waiting.call import Call
from bulkheads.waiting.signals import (
    CHECK_INTERVAL,
    UNAIDED_CHECK_INTERVAL,
    Signal,
    check_until_set,
    sleep_in_task,
    sleep_in_thread,
    wake,
)
from bulkheads.waiting.ticket import Ticket

_alarms = Worker("bulkheads-alarm")
_gates: weakref.WeakSet[LocalGate] = weakref.WeakSet()


class LocalGate:
    """The pool is changed only inside `run`, which holds the lock."""

    def __init__(self, pool: LocalPool) -> None:
        self.name = pool.name
        self.pool = pool
        self._make_lock()
        _gates.add(self)

    def _make_lock(self) -> None:
        self._lock = threading.RLock()
        # A finalizer or a signal handler may call in on the thread that is inside `run`.
        self._is_inside = False
        self._postponed: list[Callable[[], None]] = []
        self._alarm = math.inf

    @property
    def limits(self) -> Limits:
        return self.pool.limits

    @property
    def rate_names(self) -> frozenset[str]:
        return self.pool.rate_names

    def run[T](self, step: Callable[[T], None], argument: T) -> None:
        process.check()
        pool = self.pool
        with self._lock:
            if self._is_inside:
                self._postponed.append(partial(step, argument))
                return
            try:
                self._is_inside = True
                step(argument)
                if pool.to_wake or self._postponed or pool.due < self._alarm:
                    self._follow_up()
            except BaseException:
                pool.rebuild()
                pool.to_wake += pool.holders()
                self._follow_up()
                raise
            finally:
                self._is_inside = False

    def enter(self, ticket: Ticket) -> None:
        self.run(self.pool.arrive, ticket)

    def claim(self, ticket: Ticket) -> bool:
        return ticket.error is None

    def leave(self, ticket: Ticket, *, may_wait: bool) -> None:
        self.run(self.pool.depart, ticket)

    def wait(self, signal: Signal) -> bool:
        with self._lock:
            if self._is_inside:
                return False
        while not signal.is_set:
            interval = CHECK_INTERVAL if _alarms.is_running else UNAIDED_CHECK_INTERVAL
            sleep_in_thread(signal, threading.Lock(), interval)
            if not signal.is_set:
                self._catch_up()
        return True

    def wait_async(self, signal: Signal, loop: AbstractEventLoop) -> Future[None]:
        if self._alarm < math.inf and not _alarms.is_running:
            check_until_set(signal, loop, self._catch_up)
        return sleep_in_task(signal, loop)

    def expiry(self, ticket: Ticket) -> float:
        if not _alarms.is_running:
            self._catch_up()
        return ticket.since + (self.limits.max_hold or math.inf)

    def id_of(self, ticket: Ticket) -> str:
        return f"local-{id(ticket):x}"

    def settle_late(self, ticket: Ticket, real: Mapping[str, int]) -> None:
        self.run(partial(self.pool.settle_late, ticket), real)

    def report_deferral(self, call: Call, seconds: float | None) -> None:
        self.run(partial(self.pool.defer, call), seconds)

    def report_overload(self, key: str | None, seconds: float) -> None:
        self.run(partial(self.pool.pause, key), seconds)

    def status(self) -> Status:
        process.check()
        with self._lock:
            return self.pool.status()

    def resize(self, changes: dict[str, Any]) -> None:
        process.check()
        with self._lock:
            self.run(self.pool.resize, replace(self.limits, **changes))

    def _follow_up(self) -> None:
        pool = self.pool
        # Any step here can set off a finalizer that postpones more.
        while pool.to_wake or self._postponed or pool.due < self._alarm:
            wake(pool.to_wake)
            pool.to_wake = []
            if self._postponed:
                self._postponed[0]()
                del self._postponed[0]
            if (due := pool.due) < self._alarm:
                _alarms.submit(partial(_ring, weakref.ref(self)), due)
                self._alarm = due

    def _catch_up(self) -> None:
        """Do what is due. The alarm calls this, and so do callers, in case it is held up."""
        self.run(self._on_time, monotonic())

    def _on_time(self, now: float) -> None:
        if now >= self._alarm:
            self._alarm = math.inf
            self.pool.on_time(now)


def _ring(reference: Callable[[], LocalGate | None]) -> None:
    if gate := reference():
        gate._catch_up()


def _start_afresh() -> None:
    """The holders and waiters are in threads that are gone."""
    for gate in list(_gates):
        gate._make_lock()
        gate.pool.disown()


process.on_fresh_start(_start_afresh)
