"""Callers that acquire and release as fast as they can, in new processes, for a fixed time."""

import asyncio
import inspect
import multiprocessing
import time
from array import array
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass

from benchmarks.harness.report import p99

# Long enough for every caller to start and connect.
_WARM_UP = 0.4

new_processes = multiprocessing.get_context("forkserver")
new_processes.set_forkserver_preload(["benchmarks.harness.bench_redis"])


@dataclass(frozen=True)
class Load:
    style: str
    """`threads` or `asyncio`."""
    callers: int
    """In each process."""
    processes: int = 1
    body: float = 0.0
    """Seconds for which a caller sleeps while it holds its permit."""
    computing: int = 0
    """Other threads in each process, which only compute, and so compete for the interpreter's lock."""


@dataclass(frozen=True)
class Result:
    rate: float
    """Cycles a second."""
    p99: float
    """Seconds from asking for a permit to having released it."""
    redis_cpu: float
    """Seconds for each cycle."""
    running: float
    """The mean number of bodies that ran at once."""


class Meter:
    """One process's record of the cycles that ended within the measured time."""

    def __init__(self, start, end):
        self.start, self.end = start, end
        self.cycles = array("d")
        self.running = 0.0

    def add_body(self, began):
        self.running += max(0.0, min(time.monotonic(), self.end) - max(began, self.start))


def measure(contender, target, load, seconds, servers, warm_up=_WARM_UP):
    all_started = new_processes.Barrier(load.processes)
    with ProcessPoolExecutor(load.processes, new_processes, initializer=all_started.wait) as processes:
        list(processes.map(int, range(load.processes)))
        start = time.monotonic() + warm_up
        meter = Meter(start, start + seconds)
        work = [processes.submit(_work, contender, target, load, meter) for _ in range(load.processes)]
        cpu_before = _cpu_at(meter.start, servers)
        cpu = _cpu_at(meter.end, servers) - cpu_before
        meters = [each.result() for each in work]
    cycles = [duration for each in meters for duration in each.cycles]
    return Result(
        rate=len(cycles) / seconds,
        p99=p99(cycles),
        redis_cpu=cpu / len(cycles),
        running=sum(each.running for each in meters) / seconds,
    )


def cpu_seconds(server):
    cpu = server.info("cpu")
    return cpu["used_cpu_user"] + cpu["used_cpu_sys"]


def _cpu_at(moment, servers):
    time.sleep(max(0.0, moment - time.monotonic()))
    return sum(map(cpu_seconds, servers))


def _work(contender, target, load, meter):
    if load.style == "asyncio":
        asyncio.run(_run_tasks(contender, target, load, meter))
    else:
        make_caller = contender(target)
        callers = [make_caller() for _ in range(load.callers)]
        with ThreadPoolExecutor(load.callers + load.computing) as threads:
            for _ in range(load.computing):
                threads.submit(_compute, meter)
            list(threads.map(lambda caller: _cycle_in_thread(caller, load.body, meter), callers))
    return meter


def _compute(meter):
    # It starts once the callers have connected, which takes many turns at the interpreter's lock.
    time.sleep(max(0.0, meter.start - _WARM_UP / 4 - time.monotonic()))
    while time.monotonic() < meter.end:
        sum(number * number for number in range(1000))


async def make_tasks_callers(contender, target, count):
    make_caller = contender(target)
    callers = [make_caller() for _ in range(count)]
    return [await caller if inspect.isawaitable(caller) else caller for caller in callers]


async def _run_tasks(contender, target, load, meter):
    callers = await make_tasks_callers(contender, target, load.callers)
    await asyncio.gather(*(_cycle_in_task(caller, load.body, meter) for caller in callers))


def _cycle_in_thread(caller, body, meter):
    now = time.monotonic()
    while now < meter.end:
        began = now
        with caller():
            if body:
                entered = time.monotonic()
                time.sleep(body)
                meter.add_body(entered)
        if meter.start <= (now := time.monotonic()) < meter.end:
            meter.cycles.append(now - began)


async def _cycle_in_task(caller, body, meter):
    now = time.monotonic()
    while now < meter.end:
        began = now
        async with caller():
            if body:
                entered = time.monotonic()
                await asyncio.sleep(body)
                meter.add_body(entered)
        if meter.start <= (now := time.monotonic()) < meter.end:
            meter.cycles.append(now - began)
