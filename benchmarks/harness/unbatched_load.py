"""Prints the microseconds of Redis's CPU for each cycle: python unbatched_load.py URL CLIENTS SECONDS

It runs as a script under any version of bulkheads, so it imports nothing else from this checkout.
"""

import asyncio
import sys

import redis

from bulkheads import Bulkhead, Client, Limits
from bulkheads.pool.admin import ABSENT, Change, PoolAdmin

NAMES = [f"bench/pool-{number}" for number in range(100)]
WARM_UP = 0.3


async def measure(url, clients, seconds):
    cycles, is_over = 0, False

    async def cycle(bulkhead):
        nonlocal cycles
        while not is_over:
            async with bulkhead.permit():
                await asyncio.sleep(0)
            cycles += 1
            # Otherwise the next arrival could share a batch with this release.
            await asyncio.sleep(0)

    def reading():
        cpu = server.info("cpu")
        return cpu["used_cpu_user"] + cpu["used_cpu_sys"], cycles

    server = redis.Redis.from_url(url)
    callers = asyncio.gather(*(cycle(Bulkhead(name, client=client)) for client in clients for name in NAMES))
    await asyncio.sleep(WARM_UP)
    cpu_before, cycles_before = reading()
    await asyncio.sleep(seconds)
    cpu_after, cycles_after = reading()
    is_over = True
    await callers
    return 1e6 * (cpu_after - cpu_before) / (cycles_after - cycles_before)


if __name__ == "__main__":
    url, count, seconds = sys.argv[1:]
    with PoolAdmin(url) as admin:
        admin.write_all([Change(name, Limits(1, 100), revision=ABSENT, intent="new") for name in NAMES])
    print(asyncio.run(measure(url, [Client(url) for _ in range(int(count))], float(seconds))))
