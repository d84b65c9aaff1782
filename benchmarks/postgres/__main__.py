"""An adaptive limit in front of PostgreSQL, through the operator: python -m benchmarks.postgres

200 callers in 4 processes run with no limit, with several fixed limits, and with an adaptive one that starts
at its ceiling of 200. The first seconds of each run are left out of its figures.
"""

import statistics
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context

from benchmarks.harness import report
from benchmarks.harness.chart import draw_adaptation
from benchmarks.harness.resizes import BULKHEADS, Api
from benchmarks.postgres.callers import QUERIES, call_until
from benchmarks.postgres.server import running_postgres
from bulkheads import Bulkhead, Client
from bulkheads_operator.sandbox import Sandbox, exit_on_signals
from tests.support.waiting import wait_until

PROCESSES, CALLERS = 4, 200
FIXED_LIMITS = (3, 8, 20, 60, CALLERS)
NO_LIMIT, ADAPTIVE = "No limit", "Adaptive"
WARM_UP, ADAPTIVE_WARM_UP = 3, 20


@dataclass
class Run:
    """Times are in seconds from the first query."""

    queries: list[tuple[float, float]]
    limits: list[tuple[float, int]]
    warm_up: float
    seconds: float

    @property
    def latencies(self):
        return [took for ended, took in self.queries if self.warm_up <= ended < self.seconds]

    @property
    def throughput(self):
        return len(self.latencies) / (self.seconds - self.warm_up)

    @property
    def milliseconds(self):
        return 1000 * statistics.fmean(self.latencies)


class Bench:
    def __init__(self, sandbox, client, postgres_url, processes):
        self._api, self._bulkhead = Api(sandbox.api_server), Bulkhead("database", client=client)
        self._redis_url, self._postgres_url, self._processes = sandbox.redis.url, postgres_url, processes
        self._api.create("database", maxParallelization=CALLERS, maxQueueing=CALLERS)
        self._bulkhead.wait_ready(60)

    def run(self, query, limit, seconds):
        """`limit` is a number, NO_LIMIT or ADAPTIVE."""
        self._declare(limit if isinstance(limit, int) else CALLERS, is_adaptive=limit == ADAPTIVE)
        warm_up = ADAPTIVE_WARM_UP if limit == ADAPTIVE else WARM_UP
        ends, limits = time.time() + warm_up + seconds, []
        redis_url = None if limit == NO_LIMIT else self._redis_url
        arguments = (ends, CALLERS // PROCESSES, query, self._postgres_url, redis_url)
        calls = [self._processes.submit(call_until, *arguments) for _ in range(PROCESSES)]
        while time.time() < ends:
            limits.append((time.time(), self._bulkhead.status().current_limit))
            time.sleep(0.25)
        queries = sorted(each for call in calls for each in call.result())
        began = queries[0][0]
        return Run(
            [(ended - began, took) for ended, took in queries],
            [(moment - began, size) for moment, size in limits if moment >= began],
            warm_up,
            ends - began,
        )

    def _declare(self, size, *, is_adaptive):
        spec = {"maxParallelization": size, "adaptive": {} if is_adaptive else None}
        self._api.request("PATCH", f"{BULKHEADS}/database", {"spec": spec})

        def is_enforced():
            limits = self._bulkhead.status().limits
            return (limits.max_parallelization, bool(limits.adaptive)) == (size, is_adaptive)

        wait_until(is_enforced)


def compare(bench, query, options):
    """Returns the last adaptive run."""
    runs = defaultdict(list)
    for _ in range(options.rounds):
        for limit in (NO_LIMIT, *FIXED_LIMITS):
            runs[limit].append(bench.run(query, limit, options.seconds))
        runs[ADAPTIVE].append(bench.run(query, ADAPTIVE, 8 * options.seconds))
    speeds = {limit: [run.throughput for run in each] for limit, each in runs.items()}
    latencies = {limit: [run.milliseconds for run in each] for limit, each in runs.items()}

    report.heading(f"Limit, for {query}", "Queries a second", "Mean latency of a query, ms")
    for limit in runs:
        report.row(limit, report.with_spread(speeds[limit]), report.with_spread(latencies[limit], ".1f"))
    best = max(FIXED_LIMITS, key=lambda limit: statistics.median(speeds[limit]))
    speed = report.ratios(speeds[ADAPTIVE], speeds[best])
    latency = report.ratios(latencies[ADAPTIVE], latencies[NO_LIMIT])
    found = [size for run in runs[ADAPTIVE] for moment, size in run.limits if moment >= run.warm_up]
    report.heading("The adaptive limit", "Measured", "Target")
    report.row("Its size", report.with_spread(found), "")
    report.row(
        f"Throughput, over that of the best fixed limit ({best})",
        report.with_spread(speed, ".2f"),
        report.at_least(statistics.median(speed), 0.9),
    )
    report.row(
        "Latency, over that with no limit",
        report.with_spread(latency, ".3f"),
        report.at_most(statistics.median(latency), 0.333),
    )
    return runs[ADAPTIVE][-1]


def main():
    parser = report.options(__doc__, rounds=3, seconds=3)
    parser.add_argument("queries", nargs="*", default=QUERIES, help=", ".join(QUERIES))
    parser.add_argument("--chart", help="draw the adaptive runs in this file")
    options = parser.parse_args()
    with (
        exit_on_signals(),
        Sandbox() as sandbox,
        running_postgres(sandbox.directory) as postgres_url,
        Client(sandbox.redis.url, namespace="default") as client,
        ProcessPoolExecutor(PROCESSES, get_context("spawn")) as processes,
    ):
        bench = Bench(sandbox, client, postgres_url, processes)
        runs = {query: compare(bench, query, options) for query in options.queries}
    if options.chart:
        draw_adaptation(runs, options.chart)


if __name__ == "__main__":
    main()
