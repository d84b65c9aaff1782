"""How a caller sleeps and is woken: the one place where threads and asyncio differ.

A sleeper sets its waker and then looks at `is_set`. `wake` sets `is_set` and then looks at the waker. So
neither needs a lock, and a wake that comes twice does no harm.
"""

from _thread import LockType
from asyncio import AbstractEventLoop, Future, _get_running_loop
from collections.abc import Callable, Iterable
from typing import Protocol

from bulkheads.runtime import greenlets

CHECK_INTERVAL = 0.5
"""A sleeping thread wakes this often, in case the background thread that keeps its time is held up."""

UNAIDED_CHECK_INTERVAL = 0.05
"""Callers keep their own time at this pace while no background thread can be started."""


class ThreadWaker(Protocol):
    """A lock on which a thread sleeps, or anything else that wakes one in the same way."""

    def locked(self) -> bool: ...

    def release(self) -> None: ...


class Signal:
    """Something that one thread or task waits for."""

    __slots__ = ("is_set", "waker")

    def __init__(self) -> None:
        self.is_set = False
        self.waker: ThreadWaker | Future[None] | None = None

    def abandon(self) -> None:
        """It was set for a task whose event loop is closed."""


def sleep_in_thread(signal: Signal, lock: LockType, seconds: float) -> None:
    """Sleep on a new lock until the signal is set, but no longer than `seconds`."""
    lock.acquire()
    signal.waker = lock
    if not signal.is_set:
        greenlets.acquire(lock, seconds)
    signal.waker = None


def sleep_in_task(signal: Signal, loop: AbstractEventLoop) -> Future[None]:
    """The result is done once the signal is set."""
    waker = signal.waker = loop.create_future()
    if signal.is_set:
        _resume([(signal, waker)])
    return waker


def check_until_set(signal: Signal, loop: AbstractEventLoop, check: Callable[[], None]) -> None:
    """Have the loop call `check` again and again, in the place of a background thread."""

    def check_again() -> None:
        if signal.waker is not None and not signal.is_set:
            check()
            loop.call_later(UNAIDED_CHECK_INTERVAL, check_again)

    loop.call_later(UNAIDED_CHECK_INTERVAL, check_again)


def wake(signals: Iterable[Signal]) -> None:
    """Set the signals. Another thread's event loop is woken once, however many of its tasks are."""
    own_loop = _get_running_loop()
    by_loop: dict[AbstractEventLoop, list[tuple[Signal, Future[None]]]] = {}
    for signal in signals:
        signal.is_set = True
        if (waker := signal.waker) is None:
            pass
        elif not isinstance(waker, Future):
            if waker.locked():
                waker.release()
        elif (loop := waker.get_loop()) is not own_loop:
            by_loop.setdefault(loop, []).append((signal, waker))
        else:
            if not waker.done():
                waker.set_result(None)
            signal.waker = None
    for loop, sleepers in by_loop.items():
        _wake_in(loop, sleepers)


def _wake_in(loop: AbstractEventLoop, sleepers: list[tuple[Signal, Future[None]]]) -> None:
    try:
        loop.call_soon_threadsafe(_resume, sleepers)
    except RuntimeError:
        for signal, _ in sleepers:
            signal.abandon()
    for signal, waker in sleepers:
        # A task whose loop never runs again must be collectable, so that its permit is.
        if signal.waker is waker:
            signal.waker = None


def _resume(sleepers: list[tuple[Signal, Future[None]]]) -> None:
    for signal, waker in sleepers:
        if not waker.done():
            waker.set_result(None)
        if signal.waker is waker:
            signal.waker = None
