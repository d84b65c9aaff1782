"""Markdown tables, and figures set against their targets."""

import argparse
import statistics


def options(description, *, rounds=5, seconds=1.0):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    if rounds:
        parser.add_argument("--rounds", type=int, default=rounds)
    if seconds:
        parser.add_argument("--seconds", type=float, default=seconds, help="the length of one measurement")
    return parser


def heading(*columns):
    print()
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def with_spread(values, form=",.0f"):
    """The median, then the least and the most."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def p99(values):
    return statistics.quantiles(values, n=100, method="inclusive")[98] if len(values) > 1 else values[0]


def ratios(numerators, denominators):
    """Round by round, so that a slow spell of the machine falls on both sides."""
    return [top / bottom for top, bottom in zip(numerators, denominators, strict=True)]


def bounded(label, value, target):
    """A row for a figure that should be no more than `target`."""
    row(label, f"{value:.1f}", at_most(value, target))


def at_least(value, target):
    return f"{target:g} or more: {'met' if value >= target else 'missed'}"


def at_most(value, target):
    return f"{target:g} or less: {'met' if value <= target else 'missed'}"
