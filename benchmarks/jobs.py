"""The job adapters on real workers: `python -m benchmarks.jobs [QUEUE...] [--only PART] [--scale 10]`."""

import itertools
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import report
from tests.integrations.jobs.rig import QUEUES, Rig

SECONDS, SLOTS = 0.2, 2


@contextmanager
def workers(kind, count):
    with tempfile.TemporaryDirectory() as directory, Rig(kind, Path(directory), workers=count) as rig:
        yield rig


def wait_for_ends(rig, count):
    # Counting bytes, and seldom, leaves the cores to the workers.
    def ended():
        time.sleep(0.2)
        return (rig.directory / "events").read_bytes().count(b'"end"') >= count

    rig.wait(ended, timeout=900)


def check_all_ran_once(rig, count, slots):
    runs = Counter(start["tag"] for start in rig.events("start", counted=True))
    if runs != Counter(range(count)) or rig.most_at_once() > slots:
        sys.exit(f"{rig.kind}: not all {count} jobs ran exactly once, or over {slots} ran at once")


def send_backlog(rig, count):
    for number in range(count):
        rig.queue.send("default", tag=number, seconds=SECONDS)


def behind_web(kind, scale):
    """P=4, Q=50. Twenty threads hold for 0.4 s each, so that 16 wait 1.6 s. Then come 20 jobs."""
    count, stop = 20 * scale, threading.Event()
    with workers(kind, 4) as rig, ThreadPoolExecutor(20) as threads:
        bulkhead = rig.size(4, 50)

        def serve():
            while not stop.is_set():
                with bulkhead.permit():
                    time.sleep(0.4)

        web = [threads.submit(serve) for _ in range(20)]
        try:
            rig.wait(lambda: rig.use() == (4, 16))
            sent = time.time()
            send_backlog(rig, count)
            wait_for_ends(rig, count)
        finally:
            stop.set()
        for thread in web:
            thread.result()
        check_all_ran_once(rig, count, 4)
        took = rig.events("end")[-1]["at"] - sent
    report.row(kind, f"{count} jobs behind web traffic end after, s", f"{took:.1f}", report.at_most(took, 10))


def unrelated(kind, scale):
    """A job without a limit is sent after 100 that have one."""
    count = 100 * scale
    with workers(kind, 4) as rig:
        rig.size(SLOTS)
        send_backlog(rig, count)
        sent = time.time()
        rig.queue.send("unlimited", tag="unrelated")
        delay = rig.wait_for("start", tag="unrelated", timeout=900)[0]["at"] - sent
    report.row(kind, f"a job behind {count} starts after, s", f"{delay:.2f}", report.at_most(delay, 1.7))


def backlog(kind, count):
    """A job's turn in strict order is when the job of its number would have started: the n-th start."""
    with workers(kind, 4) as rig:
        rig.size(SLOTS)
        send_backlog(rig, count)
        wait_for_ends(rig, count)
        check_all_ran_once(rig, count, SLOTS)
        starts, ends = rig.events("start"), rig.events("end")
        worked = sum(end["at"] for end in ends) - sum(start["at"] for start in starts)
        busy = 100 * worked / SLOTS / (ends[-1]["at"] - starts[0]["at"])
        distances = [abs(start["at"] - starts[start["tag"]]["at"]) for start in starts]
        distance = statistics.quantiles(distances, n=20)[-1]
        deferrals = len(rig.events("deferred")) / count
    report.row(
        kind, f"{count} jobs: distance from turn, p95, s", f"{distance:.1f}", report.at_most(distance, 3)
    )
    report.row(kind, f"{count} jobs: slots busy, %", f"{busy:.0f}", report.at_least(busy, 90))
    report.row(kind, f"{count} jobs: deferrals for each", f"{deferrals:.1f}", report.at_most(deferrals, 4))


def order(kind, scale):
    backlog(kind, 300 * scale)


def deferrals(kind, scale):
    backlog(kind, 1000 * scale)


def overhead(kind, scale):
    """The median time from one empty job to the next on one worker, with a free bulkhead and with none."""
    with workers(kind, 1) as rig:
        rig.size(SLOTS)
        for count in (50 * scale, 200 * scale):
            each = {}
            for name in ("unlimited", "default"):
                rig.forget()
                rig.queue.send("unlimited", tag="sending", held=True)
                for number in range(count):
                    rig.queue.send(name, tag=number)
                rig.let_go("sending")
                wait_for_ends(rig, count + 1)
                times = [end["at"] for end in rig.events("end")]
                each[name] = 1000 * statistics.median(b - a for a, b in itertools.pairwise(times))
            bare, limited = each["unlimited"], each["default"]
            report.row(kind, f"{count} jobs: added to {bare:.2f} for each, ms", f"{limited - bare:+.2f}", "")


def paused(kind, scale):
    """2,000 jobs meet P=0 for a minute, and then P=10."""
    count, seconds = 2000 * scale, 60
    with workers(kind, 4) as rig:
        rig.size(0)
        for number in range(count):
            rig.queue.send("default", tag=number)
        time.sleep(seconds)
        deferrals = len(rig.events("deferred"))
        rig.size(10)
        wait_for_ends(rig, count)
        if sorted(rig.tags("start")) != list(range(count)):
            sys.exit(f"{kind}: not all {count} jobs ran exactly once")
        report.row(kind, f"paused {seconds} s: deferrals for each job", f"{deferrals / count:.1f}", "")


def main():
    quick = [behind_web, unrelated, order, overhead]
    parts = {part.__name__: part for part in (*quick, deferrals, paused)}
    parser = report.options(__doc__, rounds=None, seconds=None)
    parser.add_argument("queues", nargs="*", default=QUEUES, help="default: all three")
    parser.add_argument("--only", choices=parts, help="default: all but deferrals and paused, which are slow")
    parser.add_argument("--scale", type=int, default=1, help="send so many times as many jobs")
    arguments = parser.parse_args()
    if arguments.scale < 1:
        parser.error("--scale must be 1 or more")
    if unknown := set(arguments.queues) - set(QUEUES):
        parser.error(f"unknown queue {min(unknown)!r}: choose from {', '.join(QUEUES)}")
    chosen = [parts[arguments.only]] if arguments.only else quick
    report.heading("Queue", "Figure", "Measured", "Target")
    for kind, part in itertools.product(arguments.queues, chosen):
        part(kind, arguments.scale)


if __name__ == "__main__":
    main()
