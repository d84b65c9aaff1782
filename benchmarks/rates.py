"""Rates, beside the rate limiters on PyPI, in turns against one Redis: python -m benchmarks.rates"""

import asyncio
import math
import statistics
import time
from bisect import bisect_left
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from benchmarks.harness import report
from benchmarks.harness.bench_redis import new_target, running_redis
from benchmarks.harness.contenders import OURS
from benchmarks.harness.load import Load, make_tasks_callers, measure, new_processes
from benchmarks.harness.rate_limiters import RATE_LIMITERS
from bulkheads import Rate

AMPLE_RATE, SCARCE_RATE = 1_000_000, 100
PROCESSES, CALLERS = 4, 200
# Until then, the first callers find a rested rate.
WARM_UP = 1.5
# Calls of different processes that are closer together than this have no order.
SAME_MOMENT = 0.02


class Call(NamedTuple):
    asked: float
    started: float = math.inf


def rated_target(server, rate):
    return new_target(server.url, CALLERS, rates=[Rate("requests", rate, 1)])


def with_room(server, options):
    report.heading("Callers, with room", "Library", "Calls a second", "Ours over it")
    for callers in (1, 64):
        speeds = defaultdict(list)
        for _ in range(options.rounds):
            for library, limiter in RATE_LIMITERS.items():
                contender, target = partial(limiter, rate=AMPLE_RATE), rated_target(server, AMPLE_RATE)
                result = measure(contender, target, Load("asyncio", callers), options.seconds, [server])
                speeds[library].append(result.rate)
        for library, each in speeds.items():
            ratio = "" if library == OURS else report.with_spread(report.ratios(speeds[OURS], each), ".2f")
            report.row(callers, library, report.with_spread(each), ratio)


def with_waiters(server, options):
    title = f"{CALLERS} callers on {SCARCE_RATE} a second"
    figures = "Rate used, %", "Overtaken, %", "Fullest second", "Scripts for a start", "Longest wait, s"
    report.heading(title, *figures)
    for library, limiter in RATE_LIMITERS.items():
        calls, start, scripts = crowd_of(limiter, rated_target(server, SCARCE_RATE), server, options.waiting)
        end = start + options.waiting
        starts = sorted(call.started for call in calls if call.started < end)
        measured = len(starts) - bisect_left(starts, start)
        report.row(
            library,
            f"{100 * measured / (SCARCE_RATE * options.waiting):.1f}",
            f"{100 * statistics.mean(overtaken(call for call in calls if call.asked > start)):.1f}",
            max(bisect_left(starts, at + 1) - position for position, at in enumerate(starts)),
            f"{scripts / measured:.1f}",
            f"{max(min(call.started, end) - call.asked for call in calls):.1f}",
        )


def overtaken(calls):
    """For each call, whether one that asked after it started before it."""
    calls = sorted(calls)
    first_start_from = [*accumulate((call.started for call in reversed(calls)), min, initial=math.inf)][::-1]
    for call in calls:
        yield first_start_from[bisect_left(calls, (call.asked + SAME_MOMENT,))] + SAME_MOMENT < call.started


def crowd_of(limiter, target, server, seconds):
    """Returns all the calls, when the measured time began, and the scripts that Redis ran in it."""
    all_started = new_processes.Barrier(PROCESSES)
    with ProcessPoolExecutor(PROCESSES, new_processes, initializer=all_started.wait) as processes:
        list(processes.map(int, range(PROCESSES)))
        start = time.monotonic() + WARM_UP
        work = [processes.submit(call_until, start + seconds, limiter, target) for _ in range(PROCESSES)]
        scripts_before = scripts_at(start, server)
        scripts = scripts_at(start + seconds, server) - scripts_before
        return [call for each in work for call in each.result()], start, scripts


def scripts_at(moment, server):
    time.sleep(max(moment - time.monotonic(), 0))
    commands = server.info("commandstats")
    return sum(commands[name]["calls"] for name in ("cmdstat_eval", "cmdstat_evalsha") if name in commands)


def call_until(end, limiter, target):
    calls = []

    async def keep_calling(caller):
        while time.monotonic() < end:
            position = len(calls)
            calls.append(Call(time.monotonic()))
            async with caller():
                calls[position] = Call(calls[position].asked, time.monotonic())

    async def main():
        callers = await make_tasks_callers(partial(limiter, rate=SCARCE_RATE), target, CALLERS // PROCESSES)
        tasks = [asyncio.create_task(keep_calling(caller)) for caller in callers]
        failed, _ = await asyncio.wait(tasks, timeout=end - time.monotonic())
        for task in failed:
            task.result()
        # What follows is the callers being cancelled.
        return list(calls)

    return asyncio.run(main())


def main():
    parser = report.options(__doc__)
    parser.add_argument("--waiting", type=float, default=10, help="the seconds of each run with waiters")
    parser.add_argument("--only", choices=("room", "waiters"))
    options = parser.parse_args()
    with running_redis() as server:
        if options.only != "waiters":
            with_room(server, options)
        if options.only != "room":
            with_waiters(server, options)


if __name__ == "__main__":
    main()
