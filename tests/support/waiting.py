"""Waiting for a state, in place of sleeping."""

import asyncio
import gc
import threading
import time

import pytest

_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 0.01, 0.05
_MOST_DELAY = 0.02
"""The part of a wait by which it may end late. Long waits are where polling costs the most."""


def wait_until(predicate, timeout=15, message=None, *, interval=None):
    """Return the first true value of `predicate()`, or fail the test after `timeout` seconds.

    `message` says what was awaited. It may be a function, called only on failure.
    """
    __tracebackhide__ = True
    poll, began = _poller(predicate, timeout, message), time.monotonic()
    while not (value := poll()):
        time.sleep(_interval_since(began) if interval is None else interval)
    return value


async def wait_until_async(predicate, timeout=15, message=None, *, interval=None):
    """`wait_until`, letting the event loop run meanwhile. The predicate is a plain function."""
    __tracebackhide__ = True
    poll, began = _poller(predicate, timeout, message), time.monotonic()
    while not (value := poll()):  # noqa: ASYNC110 (the state is often in another process)
        await asyncio.sleep(_interval_since(began) if interval is None else interval)
    return value


def collect_garbage():
    """`gc.collect()` does nothing while another thread is collecting, so try until this one has a turn."""
    collectors = set()

    def note(_, details):
        if details["generation"] == 2:
            collectors.add(threading.get_ident())

    def has_collected():
        gc.callbacks.append(note)
        gc.collect()
        gc.callbacks.remove(note)
        return threading.get_ident() in collectors

    wait_until(has_collected, message="a garbage collection")


def _interval_since(began):
    return min(max((time.monotonic() - began) * _MOST_DELAY, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)


def _poller(predicate, timeout, message):
    deadline = time.monotonic() + timeout

    def poll():
        __tracebackhide__ = True
        expired = time.monotonic() > deadline  # read first, so that the last look comes after the deadline
        value = predicate()
        if expired and not value:
            awaited = message() if callable(message) else message or predicate
            pytest.fail(f"Waited {timeout} s in vain: {awaited} (last value: {value!r})")
        return value

    return poll
