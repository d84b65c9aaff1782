"""Plain calls, beside those of an earlier commit: python -m benchmarks.regression COMMIT

The machine's speed drifts by more than a change of the code does. So the two take many short turns.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import report
from benchmarks.harness.bench_redis import running_redis

ROOT = Path(__file__).parents[1]
LOAD = Path(__file__).with_name("harness") / "plain_load.py"
LOADS = {
    "threads, 1 caller": "threads 1 64",
    "threads, 64 callers": "threads 64 64",
    "asyncio, 1 caller": "asyncio 1 64",
    "asyncio, 64 callers": "asyncio 64 64",
    "asyncio, 64 callers on 8 permits": "asyncio 64 8",
}
# One process can be luckier than another of the same version, for as long as it lives.
PROCESSES = 5


@contextmanager
def checkout(commit):
    with tempfile.TemporaryDirectory() as directory:
        archive = subprocess.check_output(["git", "archive", commit, "client"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
        yield Path(directory)


@contextmanager
def calling(root, server):
    """Gives a function that measures a load, with the version of bulkheads that is under `root`."""
    command = [sys.executable, "-P", LOAD, server.url, uuid.uuid4().hex]
    env = {**os.environ, "PYTHONPATH": str(root / "client")}
    with subprocess.Popen(
        command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:

        def speed(load, seconds):
            print(load, seconds, file=child.stdin, flush=True)
            return float(child.stdout.readline())

        yield speed


def time_ratios(now, before, load, options):
    for version in (now, before):
        version(load, options.seconds)
    for turn in range(options.rounds):
        order = (now, before) if turn % 2 else (before, now)
        speeds = {version: version(load, options.seconds) for version in order}
        yield speeds[before] / speeds[now]


def main():
    parser = report.options(__doc__, rounds=10, seconds=0.1)
    parser.add_argument("commit")
    options = parser.parse_args()
    ratios = {label: [] for label in LOADS}
    with running_redis() as server, checkout(options.commit) as earlier:
        for _ in range(PROCESSES):
            with calling(ROOT, server) as now, calling(earlier, server) as before:
                for label, load in LOADS.items():
                    ratios[label] += time_ratios(now, before, load, options)
    report.heading("Load", f"Time of a cycle over that of {options.commit}", "Quartiles")
    for label, each in ratios.items():
        lower, median, upper = statistics.quantiles(each)
        report.row(label, f"{median:.3f}", f"{lower:.2f} to {upper:.2f}")


if __name__ == "__main__":
    main()
