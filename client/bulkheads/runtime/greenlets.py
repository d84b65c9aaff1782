"""Blocking safely under gevent and eventlet, which may patch some modules and not others, at any time."""

import time
from _thread import LockType
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from types import BuiltinFunctionType

_POLL_INTERVAL = 0.005


def is_patched() -> bool:
    """Whether the caller may be a greenlet, whose fellows stop while it blocks in the operating system."""
    return type(time.sleep) is not BuiltinFunctionType


def acquire(lock: LockType, timeout: float) -> bool:
    """Like `lock.acquire`, but a lock that was not patched is polled, so that other greenlets can run."""
    if not (is_patched() and type(lock) is LockType):
        return lock.acquire(True, timeout)
    give_up_at = monotonic() + timeout
    while not lock.acquire(False):
        if monotonic() >= give_up_at:
            return False
        time.sleep(_POLL_INTERVAL)
    return True


@contextmanager
def holding(lock: LockType) -> Iterator[None]:
    """Like `with lock`, for one that is held across I/O."""
    while not acquire(lock, 60):
        pass
    try:
        yield
    finally:
        lock.release()
