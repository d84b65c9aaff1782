"""Waits for a permit of the bulkhead `paused`, through outages, and prints when it got it."""

import time

from bulkheads import Bulkhead

with Bulkhead("paused", when_unavailable="wait").permit(timeout=300):
    print("admitted at", time.time(), flush=True)
