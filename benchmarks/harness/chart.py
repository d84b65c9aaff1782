"""The charts in the docs."""

import statistics
from itertools import groupby

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.harness.contenders import OURS


def draw_rates(rates, path):
    """`rates` holds each library's cycles a second under each load: threads' loads first, then asyncio's."""
    figure = Figure(figsize=(9, 6.5), layout="constrained")
    panels = figure.subplots((len(rates) + 1) // 2, 2, squeeze=False).T.flat
    for panel, (load, by_library) in zip(panels, rates.items(), strict=False):
        colours = ["#1f6feb" if library == OURS else "#a8b0b9" for library in by_library]
        bars = panel.barh(list(by_library), list(by_library.values()), color=colours)
        panel.bar_label(bars, fmt="{:,.0f}", padding=3)
        panel.set_title(load, loc="left", fontsize=10, fontweight="bold")
        panel.set(xticks=[], xlim=(0, 1.25 * max(by_library.values())))
        panel.invert_yaxis()
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Acquire and release cycles a second (each panel has its own scale)")
    _save(figure, path)


def draw_adaptation(runs, path):
    """`runs` holds, under its name, each run of benchmarks.postgres."""
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    columns = figure.subplots(3, len(runs), sharex=True, squeeze=False).T
    for (limit, latency, speed), (name, run) in zip(columns, runs.items(), strict=True):
        seconds = {
            second: [took for _, took in queries]
            for second, queries in groupby(run.queries, lambda query: int(query[0]))
            if second + 1 <= run.seconds
        }
        limit.step(*zip(*run.limits, strict=True), where="post")
        latency.plot(list(seconds), [1000 * statistics.fmean(each) for each in seconds.values()])
        speed.plot(list(seconds), [len(each) for each in seconds.values()])
        limit.set(title=name, ylabel="Limit", yscale="log")
        latency.set(ylabel="Mean latency, ms", yscale="log")
        speed.set(ylabel="Queries a second", xlabel="Seconds", ylim=(0, None))
        for panel in (limit, latency):
            panel.yaxis.set_major_formatter("{x:g}")
            panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            panel.yaxis.set_minor_formatter("")
    _save(figure, path)


def _save(figure, path):
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
