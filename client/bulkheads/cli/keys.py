"""`bulkheads status --by-key`."""

import math
from dataclasses import dataclass

import click

from bulkheads.cli.output import brief_duration, notice, print_json, quote_if_empty, table, without_empty
from bulkheads.cli.selection import Selection, Survey
from bulkheads.local.key_limits import KeyLimits, LimitsByKey
from bulkheads.pool.state import KeyState


@dataclass(frozen=True, slots=True)
class _BusyKey:
    bulkhead: str
    use: KeyState
    limits: KeyLimits
    is_fair: bool


def show_busiest_keys(
    selection: Selection, survey: Survey, most: int, output: str, *, is_named: bool
) -> None:
    found = []
    for pool in survey.pools:
        name, limits = pool.status.name, pool.status.limits
        by_key, is_fair = LimitsByKey(limits.per_key), limits.order == "FairShare"
        found += [
            _BusyKey(name, use, by_key[use.key], is_fair) for use in selection.admin.busiest_keys(name, most)
        ]
    if output == "json":
        print_json([_as_json(each) for each in found])
    elif found:
        heading, *lines = table(_rows(selection, found, is_named=is_named))
        click.secho(heading, bold=True)
        click.echo("\n".join(lines))
    elif survey.pools:
        notice(f"no key holds, waits or is paused in {selection}")


def _rows(selection: Selection, found: list[_BusyKey], *, is_named: bool) -> list[dict[str, object]]:
    """The key comes last, so that a long one does not push the numbers off the screen."""
    rows: list[dict[str, object]] = [
        {
            "BULKHEAD": None if is_named else selection.label(each.bulkhead),
            "IN-USE": _out_of(each.use.in_use, each.limits.max_parallelization),
            "QUEUED": _out_of(each.use.queued, each.limits.max_queueing),
            "SHARE": each.limits.share if each.is_fair else None,
            "PAUSE": brief_duration(each.use.paused_for) if each.use.paused_for else None,
            "KEY": quote_if_empty(each.use.key),
        }
        for each in found
    ]
    return without_empty(rows, "BULKHEAD", "SHARE", "PAUSE")


def _out_of(used: int, limit: float) -> str:
    return str(used) if limit == math.inf else f"{used}/{limit}"


def _if_set(limit: float) -> float | None:
    return None if limit == math.inf else limit


def _as_json(key: _BusyKey) -> dict[str, object]:
    namespace, _, name = key.bulkhead.partition("/")
    return {
        "namespace": namespace,
        "name": name,
        "key": key.use.key,
        "inUse": key.use.in_use,
        "queued": key.use.queued,
        "pausedForSeconds": key.use.paused_for,
        "maxParallelization": _if_set(key.limits.max_parallelization),
        "maxQueueing": _if_set(key.limits.max_queueing),
        "share": key.limits.share,
    }
