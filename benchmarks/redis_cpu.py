"""Redis's CPU for an unbatched cycle, beside another version's: python -m benchmarks.redis_cpu [OTHER_PYTHON]

A client has one caller in each of many pools. So no two calls share a script, but they are pipelined, and the
figure is the cost of the scripts and not that of waking Redis for each.
"""

import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks.harness import report
from benchmarks.harness.bench_redis import running_redis

LOAD = Path(__file__).with_name("harness") / "unbatched_load.py"
CLIENTS = {"with room": 1, "with waiters": 3}
"""Each pool has one slot, so with several clients a call waits, and is handed the slot by another."""


def cost(python, server, clients, seconds):
    server.call("FLUSHALL")
    command = [python, "-P", LOAD, server.url, str(clients), str(seconds)]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main():
    parser = report.options(__doc__, rounds=7)
    parser.add_argument("other", nargs="?", help="a Python that has another version of bulkheads")
    options = parser.parse_args()
    pythons = [sys.executable, *filter(None, [options.other])]
    report.heading(
        "Unbatched cycle", "Redis CPU, µs", *(["The other version's", "Ratio"] if options.other else [])
    )
    with running_redis() as server:
        for label, clients in CLIENTS.items():
            costs = defaultdict(list)
            for _ in range(options.rounds):
                for python in pythons:
                    costs[python].append(cost(python, server, clients, options.seconds))
            cells = [report.with_spread(each, ".1f") for each in costs.values()]
            if options.other:
                cells.append(report.with_spread(report.ratios(*costs.values()), ".2f"))
            report.row(label, *cells)


if __name__ == "__main__":
    main()
