"""A loop like that of docs/workloads.md. Arguments: the bulkhead, and whether to `handle` SIGTERM."""

import signal
import sys
import threading
import time

from bulkheads import Bulkhead

bulkhead, stopping = Bulkhead(sys.argv[1]), threading.Event()
if sys.argv[2] == "handle":
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())

while not stopping.is_set():
    with bulkhead.permit(timeout=5):
        print("began at", time.time(), flush=True)
        time.sleep(2)
print("stopped", flush=True)
