"""The adaptive limit in a seeded simulation: python -m benchmarks.adaptive

The controller was tuned on seeds below 100. Each cell has the median of the seeds, and the worst in brackets.
"""

from math import inf
from statistics import median

from benchmarks.adaptive.limiters import Adaptive, Fixed, Gradient2InPods
from benchmarks.adaptive.scenarios import COMPARED, SCENARIOS
from benchmarks.adaptive.scores import score
from benchmarks.adaptive.simulation import Simulation
from benchmarks.harness import report

LIMITERS = {
    "adaptive": Adaptive,
    "fixed at 100": lambda scenario: Fixed(scenario.stages[0].capacity),
    "Gradient2": Gradient2InPods,
}


def cell(values, form, worst=max):
    typical, extreme = (
        f"{value:{form}}" if value < inf else "never" for value in (median(values), worst(values))
    )
    return f"{typical} ({extreme})"


def compare(scenario, limiter_name, seeds):
    scores = [score(Simulation(scenario, LIMITERS[limiter_name](scenario), seed).run()) for seed in seeds]
    report.row(
        scenario.title,
        limiter_name,
        cell([100 * each.goodput for each in scores], ".1f", worst=min),
        cell([each.p99 for each in scores], ".2f"),
        cell([each.mean for each in scores], ".2f"),
        cell([100 * each.overloaded for each in scores], ".1f"),
        ", ".join(cell(times, ".0f") for times in zip(*(each.settling for each in scores), strict=True)),
    )


def main():
    parser = report.options(__doc__, rounds=20, seconds=None)
    parser.add_argument("scenarios", nargs="*", default=SCENARIOS, help=", ".join(SCENARIOS))
    parser.add_argument("--first-seed", type=int, default=3001)
    parser.add_argument("--alone", action="store_true", help="leave out the other limiters")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.rounds)
    report.heading("Scenario", "Limiter", "Goodput, %", "p99", "Mean", "Overloaded, %", "Settled after, s")
    for name in options.scenarios:
        for limiter_name in LIMITERS if name in COMPARED and not options.alone else ["adaptive"]:
            compare(SCENARIOS[name], limiter_name, seeds)


if __name__ == "__main__":
    main()
