"""Plain calls on request: python plain_load.py URL NAME. A line in is `STYLE CALLERS PERMITS SECONDS`.

A line out is the cycles a second. It runs as a script under any version of bulkheads, so it imports nothing
else from this checkout.
"""

import asyncio
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from bulkheads import Bulkhead, Client, Limits
from bulkheads.pool.admin import ABSENT, Change, PoolAdmin


def cycle_in_thread(bulkhead, end):
    cycles = 0
    while time.monotonic() < end:
        with bulkhead.permit():
            cycles += 1
    return cycles


async def cycle_in_task(bulkhead, end):
    cycles = 0
    while time.monotonic() < end:
        async with bulkhead.permit():
            cycles += 1
    return cycles


async def cycle_in_tasks(bulkhead, end, callers):
    return sum(await asyncio.gather(*(cycle_in_task(bulkhead, end) for _ in range(callers))))


def speed(bulkhead, style, callers, seconds):
    end = time.monotonic() + seconds
    if style == "asyncio":
        return asyncio.run(cycle_in_tasks(bulkhead, end, callers)) / seconds
    with ThreadPoolExecutor(callers) as threads:
        return sum(threads.map(cycle_in_thread, [bulkhead] * callers, [end] * callers)) / seconds


if __name__ == "__main__":
    url, name = sys.argv[1:]
    client, bulkheads = Client(url), {}
    for line in sys.stdin:
        style, callers, permits, seconds = line.split()
        if permits not in bulkheads:
            pool = f"bench/{name}-{permits}"
            with PoolAdmin(url) as admin:
                admin.write(Change(pool, Limits(int(permits), 1000), revision=ABSENT, intent="new"))
            bulkheads[permits] = Bulkhead(pool, client=client)
        print(speed(bulkheads[permits], style, int(callers), float(seconds)), flush=True)
