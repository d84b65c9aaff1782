"""One core for what is measured, and the others for what surrounds it. Linux only."""

import os
from contextlib import contextmanager

_FIRST, *_REST = sorted(os.sched_getaffinity(0))
MEASURED, OTHERS = {_FIRST}, set(_REST or [_FIRST])


@contextmanager
def running_on(cores):
    """Processes and threads that start within the block stay on these cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
