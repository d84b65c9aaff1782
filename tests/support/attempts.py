"""What a scripted process uses to run short of threads or descriptors, and to tell how its calls end."""

import os
import resource
import threading
import time
from contextlib import contextmanager, suppress

from bulkheads import BulkheadTimeoutError, BulkheadUnavailableError

_DESCRIPTOR_LIMIT = 32


@contextmanager
def no_threads():
    """The system itself refuses every new thread, whatever starts it: no such stack can be mapped."""
    before = threading.stack_size(2**60)
    with suppress(RuntimeError):
        threading.Thread().start()
        raise AssertionError("a thread could still be started")
    try:
        yield
    finally:
        threading.stack_size(before)


def take_low_descriptors():
    """Call it first, so that no descriptor that is closed in `no_descriptors` can be opened again."""
    while os.open(os.devnull, os.O_RDONLY) < _DESCRIPTOR_LIMIT:
        pass


@contextmanager
def no_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (_DESCRIPTOR_LIMIT, limits[1]))
    with suppress(OSError):
        os.close(os.open(os.devnull, os.O_RDONLY))
        raise AssertionError("a file could still be opened")
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def attempt(call):
    """How the call ended, and after how many seconds."""
    began = time.monotonic()
    try:
        call()
        outcome = "returned"
    except BulkheadTimeoutError:
        outcome = "timed out"
    except BulkheadUnavailableError as error:
        outcome = f"misconfigured: {error.cause}" if error.misconfigured else "unavailable"
    except Exception as error:
        outcome = repr(error)
    return outcome, time.monotonic() - began


def call_in_thread(bulkhead, timeout):
    with bulkhead.permit(timeout=timeout):
        pass


async def call_in_task(bulkhead, timeout):
    async with bulkhead.permit(timeout=timeout):
        pass
