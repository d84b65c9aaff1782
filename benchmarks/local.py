"""What needs no Redis: LocalBulkhead, the import and a bare thread switch: python -m benchmarks.local"""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import threading
import time

from benchmarks.harness import report
from bulkheads import LocalBulkhead

CYCLES = 50_000
TIME_IMPORT = """
import time, redis
began = time.perf_counter()
import bulkheads
print(time.perf_counter() - began)
"""


def time_in_threads():
    bulkhead, semaphore = LocalBulkhead(10), threading.Semaphore(10)
    began = time.perf_counter()
    for _ in range(CYCLES):
        with bulkhead.permit():
            pass
    between = time.perf_counter()
    for _ in range(CYCLES):
        with semaphore:
            pass
    return between - began, time.perf_counter() - between


async def time_in_asyncio():
    bulkhead, semaphore = LocalBulkhead(10), asyncio.Semaphore(10)
    began = time.perf_counter()
    for _ in range(CYCLES):
        async with bulkhead.permit():
            pass
    between = time.perf_counter()
    for _ in range(CYCLES):
        async with semaphore:
            pass
    return between - began, time.perf_counter() - between


def time_wakes(threads=64, laps=200):
    """Microseconds for a thread's sleep on a lock and its waking, among so many, with no library at all."""
    sleepers, all_asleep = [], threading.Semaphore(0)

    def sleep_often():
        for _ in range(laps):
            lock = threading.Lock()
            lock.acquire()
            sleepers.append(lock)
            if len(sleepers) == threads:
                all_asleep.release()
            lock.acquire()

    for _ in range(threads):
        threading.Thread(target=sleep_often).start()
    began = time.perf_counter()
    for _ in range(laps):
        while len(sleepers) < threads:
            all_asleep.acquire()
        locks, sleepers[:] = sleepers[:], []
        for lock in locks:
            lock.release()
    return (time.perf_counter() - began) / threads / laps * 1e6


def time_imports(rounds):
    """With bytecode, as pip installs it. The first run compiles it."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-E", "-X", f"pycache_prefix={cache}", "-c", TIME_IMPORT]
        return [1000 * float(subprocess.check_output(command)) for _ in range(rounds + 1)][1:]


def main():
    rounds = range(report.options(__doc__, rounds=15, seconds=None).parse_args().rounds)
    report.heading("Uncontended cycle", "LocalBulkhead, µs", "Semaphore, µs", "Ratio")
    for label, run in (("threads", time_in_threads), ("asyncio", lambda: asyncio.run(time_in_asyncio()))):
        ours, theirs = zip(*(run() for _ in rounds), strict=True)
        each = (f"{statistics.median(times) / CYCLES * 1e6:.2f}" for times in (ours, theirs))
        report.row(label, *each, report.with_spread(report.ratios(ours, theirs), ".2f"))

    report.heading("Import", "Added, ms")
    added = time_imports(len(rounds))
    report.row("`import bulkheads` after `import redis`", report.with_spread(added, ".1f"))

    report.heading("The machine", "µs")
    report.row(
        "A sleep and a wake among 64 threads", report.with_spread([time_wakes() for _ in rounds], ".1f")
    )


if __name__ == "__main__":
    main()
