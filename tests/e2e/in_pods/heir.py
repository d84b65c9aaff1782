"""Queues behind a holder, connects to it, and prints the seconds from the holder's death to the grant."""

import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from bulkheads import Bulkhead

name, holder_address = sys.argv[1:]
scarce = Bulkhead(name)
with ThreadPoolExecutor() as threads:
    waiter = threads.submit(scarce.acquire, timeout=90)
    while not (scarce.status().queued or waiter.done()):
        time.sleep(0.01)
    assert not waiter.done(), "the holder did not hold the permit"
    with socket.create_connection((holder_address, 8000), timeout=90) as holder:
        holder.recv(1)
    died = time.monotonic()
    permit = waiter.result()
    print(time.monotonic() - died)
    permit.release()
