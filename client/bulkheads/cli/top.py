"""`bulkheads top`."""

import itertools
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
lazy import termios
lazy import tty

import click
lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.text import Text

from bulkheads.cli import options
from bulkheads.cli.output import brief_duration, count, notice, print_json, printable, table, without_empty
from bulkheads.cli.selection import Selection, Survey
from bulkheads.cli.status import STATE_COLOURS, as_json, state_of, use_columns
from bulkheads.pool.state import PoolState
from bulkheads.transport.failures import RedisFailure

_SINCE_LAST = ("ADMIT/S", "REJECT/S", "WAIT", "HOLD")
_BAR_WIDTH = 10


@dataclass
class _Frame:
    survey: Survey
    """With the busiest pools first."""
    rows: list[dict[str, object]]


@click.command(short_help="Watch use and rates, live.")
@options.names_argument
@options.connection_options
@options.all_namespaces_option
@options.output_option
@click.option("--interval", type=options.duration, default="1s", metavar="DURATION", help="Default: 1s.")
@click.option("--count", "limit", type=click.IntRange(1), metavar="N", help="End after N readings.")
def top(names: Sequence[str], output: str, interval: float, limit: int | None, **scope: Any) -> None:
    """Watch bulkheads, busiest first, until q or Ctrl-C.

    ADMIT/S, REJECT/S and the mean WAIT and HOLD are since the last reading. RATE is the rate that is
    nearest to its limit. Into a pipe or a file, it prints a table or a line of JSON for each reading.
    """
    if not 0.1 <= interval <= 3600:
        raise click.BadParameter("it must be from 100ms to 1h", param_hint="--interval")
    selection = Selection(names, **scope)
    # So that the terminal is restored.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if output == "text" and sys.stdout.isatty() and limit is None:
        _show_live(selection, interval)
        return
    for frame in itertools.islice(_frames(selection, lambda: time.sleep(interval)), limit):
        if output == "json":
            print_json([as_json(pool) for pool in frame.survey.pools], indent=None)
        elif frame.rows:
            click.echo("\n".join(table(frame.rows, _SINCE_LAST)) + "\n")
        for text in (*frame.survey.notices, *frame.survey.problems):
            notice(text)
    sys.exit(1 if frame.survey.problems else 0)


def _frames(selection: Selection, pause: Callable[[], object]) -> Iterator[_Frame]:
    """An outage is shown and outlasted. Only what waiting will not cure ends it."""
    before: dict[str, PoolState] = {}
    then = 0.0
    while True:
        try:
            survey = selection.survey()
        except RedisFailure as failure:
            if failure.misconfigured:
                raise
            survey = Survey(problems=[str(failure)])
        now = time.monotonic()
        survey.pools.sort(key=lambda pool: (-_load(pool), -pool.status.queued, pool.status.name))
        rows = [
            {"NAME": selection.label(pool.status.name)}
            | use_columns(pool)
            | _since_last(before.get(pool.status.name), pool, now - then)
            | {"RATE": _fullest_rate(pool)}
            for pool in survey.pools
        ]
        yield _Frame(survey, without_empty(rows, "PAUSE", "DEFERRED", "RATE"))
        before, then = {pool.status.name: pool for pool in survey.pools}, now
        pause()


def _load(pool: PoolState) -> float:
    """The part in use of its slots, or of a rate if that is more."""
    return max([pool.status.in_use / max(pool.status.current_limit, 1), *_rate_loads(pool).values()])


def _rate_loads(pool: PoolState) -> dict[str, float]:
    return {rate.name: pool.status.rates_used[rate.name] / rate.limit for rate in pool.status.limits.rates}


def _fullest_rate(pool: PoolState) -> str | None:
    if not (loads := _rate_loads(pool)):
        return None
    name = max(loads, key=loads.__getitem__)
    return f"{loads[name]:.0%} {name}"


def _since_last(before: PoolState | None, pool: PoolState, seconds: float) -> dict[str, object]:
    if before is None:
        return dict.fromkeys(_SINCE_LAST)
    admitted = pool.status.admitted - before.status.admitted
    rejected = pool.status.rejected - before.status.rejected
    released = pool.released - before.released
    waited, held = pool.wait_seconds - before.wait_seconds, pool.hold_seconds - before.hold_seconds
    if min(admitted, rejected, released, waited, held) < 0:  # Redis lost the pool, and its counters.
        return dict.fromkeys(_SINCE_LAST)
    values = (
        f"{admitted / seconds:.1f}",
        f"{rejected / seconds:.1f}",
        brief_duration(waited / admitted) if admitted else None,
        brief_duration(held / released) if released else None,
    )
    return dict(zip(_SINCE_LAST, values, strict=True))


def _show_live(selection: Selection, interval: float) -> None:

    console = Console()
    live = Live(console=console, screen=True, auto_refresh=False)
    with suppress(KeyboardInterrupt), _keyboard() as keys, live:
        for frame in _frames(selection, lambda: _pause(keys, interval)):
            lines = _screen(selection, frame, console.width, console.height)
            page = Text("\n", no_wrap=True, overflow="ellipsis").join(Text(*line) for line in lines)
            live.update(page, refresh=True)


def _screen(selection: Selection, frame: _Frame, width: int, height: int) -> Iterable[tuple[str, str]]:
    """Each line, with its style."""
    survey = frame.survey
    yield f"{time.strftime('%X')}  {count(len(survey.pools), 'bulkhead')}  (q quits)  {selection}", "dim"
    remarks = [(text, "red") for text in survey.problems] + [(text, "dim") for text in survey.notices]
    yield from ((printable(text), style) for text, style in remarks)
    if not frame.rows:
        return
    room = max(height - len(remarks) - 3, 2)
    rows = frame.rows if len(frame.rows) <= room else frame.rows[: room - 1]
    heading, *lines = _fit(rows, width)
    yield "", ""
    yield heading, "bold"
    for line, pool in zip(lines, survey.pools, strict=False):
        filled = round(min(_load(pool), 1) * _BAR_WIDTH)
        has_room = len(heading) + 2 + _BAR_WIDTH <= width
        bar = f"  {'#' * filled:.<{_BAR_WIDTH}}" if has_room else ""
        yield line + bar, STATE_COLOURS.get(state_of(pool), "")
    if len(rows) < len(frame.rows):
        yield f"and {len(frame.rows) - len(rows)} less busy", "dim"


def _fit(rows: list[dict[str, object]], width: int) -> list[str]:
    """Shorten long names in the middle, so that they do not push the numbers off the screen."""
    others = len(table([row | {"NAME": ""} for row in rows], _SINCE_LAST)[0]) - len("NAME")
    most = max(width - others, 12)

    def shorten(name: str) -> str:
        return name if len(name) <= most else f"{name[: (most - 1) // 2]}~{name[-(most // 2) :]}"

    return table([row | {"NAME": shorten(str(row["NAME"]))} for row in rows], _SINCE_LAST)


@contextmanager
def _keyboard() -> Iterator[list[int]]:
    """The descriptors to read single keys from: stdin, if it is a terminal."""

    if not os.isatty(0):
        yield []
        return
    settings = termios.tcgetattr(0)
    try:
        tty.setcbreak(0)
        yield [0]
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, settings)


def _pause(keys: list[int], seconds: float) -> None:
    end = time.monotonic() + seconds
    while select.select(keys, [], [], max(end - time.monotonic(), 0))[0]:
        if os.read(0, 1) in (b"q", b"Q", b""):
            raise KeyboardInterrupt
