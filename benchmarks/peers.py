"""This library and its peers from PyPI, in turns, against one Redis: python -m benchmarks.peers"""

import re
import statistics
from collections import defaultdict
from dataclasses import dataclass, replace

from benchmarks.harness import report
from benchmarks.harness.bench_redis import far_away, new_target, running_redis
from benchmarks.harness.contenders import CONTENDERS, OURS
from benchmarks.harness.load import Load, measure


@dataclass(frozen=True)
class Row:
    label: str
    load: Load
    permits: int
    is_remote: bool = False
    """Whether Redis is a round trip of 1 ms away."""

    def __str__(self):
        return f"{self.load.style}, {self.label}"


def rows_for(style):
    return [
        Row("16 processes of 1 caller", Load(style, 1, 16), 64),
        Row("16 processes of 1 caller on 4 permits", Load(style, 1, 16), 4),
        Row("1 caller", Load(style, 1), 64),
        Row("64 callers", Load(style, 64), 64),
        Row("4 x 16 on 8 permits", Load(style, 16, 4), 8),
        Row("1 caller, 1 ms away", Load(style, 1), 64, is_remote=True),
        Row(
            "16 processes on 8 permits, 5 ms bodies, 1 ms away", Load(style, 1, 16, 0.005), 8, is_remote=True
        ),
    ]


ROWS = [
    *rows_for("threads"),
    Row("1 caller beside 1 thread that computes", Load("threads", 1, computing=1), 64),
    Row("1 caller beside 4 threads that compute", Load("threads", 1, computing=4), 64),
    *rows_for("asyncio"),
]
ROUND_TRIP = 0.001


def run(row, server, proxy, options):
    """Each library's results, one for each round."""
    results = defaultdict(list)
    # Beside threads that compute, one cycle can take a tenth of a second.
    seconds = options.seconds * max(1, row.load.computing)
    for _ in range(options.rounds):
        for library, contender in CONTENDERS[row.load.style].items():
            target = replace(
                new_target(server.url, row.permits), url=(proxy if row.is_remote else server).url
            )
            results[library].append(measure(contender, target, row.load, seconds, [server]))
    return results


def column(results, field):
    return [getattr(result, field) for result in results]


def median(results, field):
    return statistics.median(column(results, field))


def print_comparison(row, results):
    ours = results[OURS]
    peers = {library: each for library, each in results.items() if library != OURS}
    fastest = max(peers, key=lambda name: median(peers[name], "rate"))
    rates = column(ours, "rate"), column(peers[fastest], "rate")
    if row.load.body:
        for library in (OURS, fastest):
            busy = [100 * running / row.permits for running in column(results[library], "running")]
            report.row(row, f"slots busy with {library}, %", report.with_spread(busy, ".1f"))
        # A slot cannot be busy while its release travels to Redis and the grant travels back.
        body = median(ours, "running") / median(ours, "rate")
        report.row(row, "the physical limit, %", f"{100 * body / (body + ROUND_TRIP):.1f}")
    elif row.load.computing:
        times = report.ratios(*reversed(rates))
        report.row(row, f"time of a cycle over {fastest}", report.with_spread(times, ".2f"))
    else:
        report.row(row, f"speed over {fastest}", report.with_spread(report.ratios(*rates), ".2f"))


def main():
    parser = report.options(__doc__)
    parser.add_argument("--only", default="", help="run the rows whose name matches this pattern")
    parser.add_argument("--chart", metavar="FILE", help="also draw the speeds, as SVG or PNG")
    options = parser.parse_args()
    measured = []
    report.heading("Load", "Library", "Cycles a second", "p99, ms", "Redis CPU per cycle, µs")
    with running_redis() as server, far_away(server, ROUND_TRIP) as proxy:
        for row in (row for row in ROWS if re.search(options.only, str(row))):
            measured.append((row, results := run(row, server, proxy, options)))
            for library, each in results.items():
                p99, cpu = median(each, "p99") * 1e3, median(each, "redis_cpu") * 1e6
                report.row(row, library, report.with_spread(column(each, "rate")), f"{p99:.2f}", f"{cpu:.1f}")
    report.heading("Load", "Figure", "Measured")
    for row, results in measured:
        print_comparison(row, results)
    if options.chart:
        from benchmarks.harness.chart import draw_rates

        rates = {
            str(row): {library: median(each, "rate") for library, each in results.items()}
            for row, results in measured
            if not (row.load.body or row.load.computing or row.is_remote)
        }
        draw_rates(rates, options.chart)


if __name__ == "__main__":
    main()
