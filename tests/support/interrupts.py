"""An exception from a signal handler, at a chosen point of the library's code."""

import itertools
import sys
from pathlib import Path

import bulkheads

LIBRARY = str(Path(bulkheads.__file__).parent)


def throw(error=KeyboardInterrupt):
    raise error


def may_run_handlers(event, function):
    """For a profiler's event. Python runs signal handlers at a call, and when a C function returns.

    It spares the return of `__enter__`, so that `with lock:` cannot leak the lock.
    """
    return event == "call" or (event == "c_return" and function.__name__ != "__enter__")


def interrupted(step, action, handler=throw):
    """Run `action`, with `handler` at that one of the places where Python runs signal handlers."""
    steps = itertools.count()
    fired = []

    def profile(frame, event, function):
        code = frame.f_code
        is_ours = code.co_filename.startswith(LIBRARY) and code.co_name != "on_dropped"
        if may_run_handlers(event, function) and is_ours and next(steps) == step:
            fired.append(True)
            handler()

    sys.setprofile(profile)
    try:
        action()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return bool(fired)
