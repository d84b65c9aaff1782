"""Noticing that the process's other threads are gone: after a fork, or while the interpreter shuts down.

Any lock may have been held by one of them, so whatever has a lock or a thread then starts afresh.
"""

import os
import threading
from collections.abc import Callable
from os import getpid
from sys import is_finalizing

generation = 0
"""Rises each time that the process starts afresh."""

_pid = getpid()
_handled: tuple[int, bool] | None = (_pid, False)
_callbacks: list[Callable[[], None]] = []
# One for each pid, so that a child never meets its parent's.
_locks: dict[int, threading.RLock] = {}


def on_fresh_start(callback: Callable[[], None]) -> None:
    _callbacks.append(callback)


def check() -> None:
    """Call this before taking a lock or using a socket. uWSGI forks without running Python's hooks."""
    if getpid() != _pid or is_finalizing():
        _start_afresh()


def park_if_outdated(own_generation: int) -> None:
    """Under gevent a parent's threads are greenlets, which live on in a forked child. Stop one for good.

    It may not simply end: `threading` has forgotten it.
    """
    if generation != own_generation:
        threading.Event().wait()


def _start_afresh() -> None:
    global _handled, _pid, generation
    pid = getpid()
    with _locks.setdefault(pid, threading.RLock()):
        if _handled == (pid, is_finalizing()):
            return
        _handled = (pid, is_finalizing())
        generation += 1
        for callback in _callbacks:
            callback()
        # Set last, so that the child's other threads wait at the lock until now.
        _pid = pid


def _after_fork() -> None:
    global _handled
    # In a new pid namespace, a child may have its parent's pid.
    _handled = None
    _locks.clear()
    _start_afresh()


os.register_at_fork(after_in_child=_after_fork)
