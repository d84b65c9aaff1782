"""Loads one bulkhead from several processes, and prints a line of JSON about each second.

Arguments: the bulkhead's name, and its `when_unavailable`. The parent is the witness. A body tells it of its
start after the grant and of its end before the release, through one pipe, so it never counts too many.
"""

import asyncio
import json
import multiprocessing
import signal
import sys
import time
from collections import Counter

from bulkheads import Bulkhead, BulkheadError

PROCESSES = 3
# Each process has callers that keep the bulkhead full. The slow one holds its permit through a failover.
HOLD_TIMES = (0.05, 0.05, 5.0)
# Those mostly wait, so more calls arrive at this interval, whatever becomes of the earlier ones.
ARRIVAL_INTERVAL = 0.1

START, END, TICK = "start", "end", "tick"


async def keep_calling(bulkhead, events):
    async def call(hold_time):
        try:
            async with bulkhead.permit():
                events.put(START)
                await asyncio.sleep(hold_time)
                events.put(END)
        except BulkheadError as error:
            events.put(f"{type(error).__name__}: {error}")
            await asyncio.sleep(ARRIVAL_INTERVAL)

    async def call_for_ever(hold_time):
        while True:
            await call(hold_time)

    async with asyncio.TaskGroup() as tasks:
        for hold_time in HOLD_TIMES:
            tasks.create_task(call_for_ever(hold_time))
        while True:
            tasks.create_task(call(0.005))
            await asyncio.sleep(ARRIVAL_INTERVAL)


def caller(name, when_unavailable, events):
    asyncio.run(keep_calling(Bulkhead(name, when_unavailable=when_unavailable), events))


def clock(events):
    while True:
        time.sleep(1)
        events.put(TICK)


def witness(events, processes):
    running, last_start = 0, time.monotonic()
    while all(process.is_alive() for process in processes):
        starts, peak, pause, refusals = 0, running, 0.0, Counter()
        while (event := events.get()) != TICK:
            if event == START:
                now = time.monotonic()
                running, starts = running + 1, starts + 1
                peak, pause, last_start = max(peak, running), max(pause, now - last_start), now
            elif event == END:
                running -= 1
            else:
                refusals[event] += 1
        pause = max(pause, time.monotonic() - last_start)
        print(json.dumps({"starts": starts, "peak": peak, "pause": pause, "refusals": refusals}), flush=True)
    sys.exit("A caller has crashed")


def main(name, when_unavailable):
    forks = multiprocessing.get_context("fork")
    events = forks.SimpleQueue()
    jobs = [(caller, (name, when_unavailable, events))] * PROCESSES + [(clock, (events,))]
    processes = [forks.Process(target=target, args=arguments, daemon=True) for target, arguments in jobs]
    for process in processes:
        process.start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    witness(events, processes)


main(*sys.argv[1:])
