"""`bulkheads status`."""

from collections.abc import Sequence
from typing import Any

import click

from bulkheads.cli.keys import show_busiest_keys
from bulkheads.cli.options import all_namespaces_option, connection_options, names_argument, output_option
from bulkheads.cli.output import brief_duration, print_json, table, without_empty
from bulkheads.cli.selection import Selection
from bulkheads.pool.state import PoolState
from bulkheads.spec import KeyOverride, PerKey, Rate

_KEYS = 20

STATE_COLOURS = {
    "Full": "yellow",
    "Paused": "yellow",
    "Draining": "yellow",
    "Recovering": "red",
    "Deleted": "red",
    "Observing": "cyan",
}


@click.command(short_help="Show limits and their use.")
@names_argument
@connection_options
@all_namespaces_option
@output_option
@click.option("--by-key", is_flag=True, help="Show the keys that hold and wait the most, the busiest first.")
@click.option(
    "--keys",
    type=click.IntRange(1),
    metavar="N",
    help=f"Like --by-key, but N for each bulkhead and not {_KEYS}.",
)
def status(names: Sequence[str], output: str, by_key: bool, keys: int | None, **scope: Any) -> None:
    """Show the limits and use of the bulkheads named, or of all in the namespace."""
    selection = Selection(names, **scope)
    survey = selection.survey()
    if by_key or keys:
        show_busiest_keys(selection, survey, keys or _KEYS, output, is_named=len(names) == 1)
    elif output == "json":
        print_json([as_json(pool) for pool in survey.pools])
    elif survey.pools:
        rows = [_row(selection.label(pool.status.name), pool) for pool in survey.pools]
        heading, *lines = table(without_empty(rows, "PAUSE", "DEFERRED", "RATES"))
        click.secho(heading, bold=True)
        for line, pool in zip(lines, survey.pools, strict=True):
            click.secho(line, fg=STATE_COLOURS.get(state_of(pool)))
    survey.conclude()


def state_of(pool: PoolState) -> str:
    use = pool.status
    conditions = {
        "Deleted": pool.deleted,
        "Recovering": use.recovering,
        "Observing": use.limits.mode == "Observe",
        "Paused": use.max_parallelization == 0 or use.paused_for > 0,
        "Draining": use.draining,
        "Full": use.in_use >= use.current_limit,
    }
    return next((state for state, holds in conditions.items() if holds), "Open")


def use_columns(pool: PoolState) -> dict[str, object]:
    use = pool.status
    return {
        "STATE": state_of(pool),
        "PAUSE": brief_duration(use.paused_for) if use.paused_for else None,
        "IN-USE": f"{use.in_use}/{use.current_limit}",
        "QUEUED": f"{use.queued}/{use.max_queueing}",
        "DEFERRED": f"{use.deferred} ({brief_duration(use.oldest_deferred_age)})" if use.deferred else None,
    }


def _row(label: str, pool: PoolState) -> dict[str, object]:
    use = pool.status
    rates = [f"{use.rates_used[rate.name]}/{rate}" for rate in use.limits.rates]
    return {
        "NAME": label,
        **use_columns(pool),
        "PEAK": use.peak_in_use,
        "ADMITTED": use.admitted,
        "REJECTED": use.rejected,
        "OVER-LIMIT": use.over_limit,
        "RATES": ", ".join(rates) or None,
    }


def as_json(pool: PoolState) -> dict[str, object]:
    use, limits = pool.status, pool.status.limits
    namespace, _, name = use.name.partition("/")
    per_key = limits.per_key and _key_limits_as_json(limits.per_key) | {
        "overrides": [
            {"key": override.key, **_key_limits_as_json(override), "share": override.share}
            for override in limits.per_key.overrides
        ]
    }
    rates = [
        _rate_as_json(rate)
        | {
            "used": use.rates_used[rate.name],
            "spent": pool.rates_spent[rate.name],
            "refunded": pool.rates_refunded[rate.name],
        }
        for rate in limits.rates
    ]
    return {
        "namespace": namespace,
        "name": name,
        "state": state_of(pool),
        "setBy": "operator" if pool.origin.owner else "apply",
        "maxParallelization": limits.max_parallelization,
        "maxQueueing": limits.max_queueing,
        "queueTimeoutSeconds": limits.queue_timeout,
        "leaseSeconds": limits.lease,
        "maxHoldSeconds": limits.max_hold,
        "maxPauseSeconds": limits.max_pause,
        "rates": rates,
        "order": limits.order,
        "perKey": per_key,
        "whileDraining": limits.while_draining,
        "mode": limits.mode,
        "adaptive": limits.adaptive
        and {
            "minParallelization": limits.adaptive.min_parallelization,
            "latencyTolerancePercent": limits.adaptive.latency_tolerance_percent,
        },
        "currentLimit": use.current_limit,
        "inUse": use.in_use,
        "queued": use.queued,
        "deferred": use.deferred,
        "oldestDeferredAgeSeconds": use.oldest_deferred_age,
        "peakInUse": use.peak_in_use,
        "pausedForSeconds": use.paused_for,
        "admitted": use.admitted,
        "rejected": use.rejected,
        "overLimit": use.over_limit,
        "overloads": pool.overloads,
        "deferrals": pool.deferrals,
        "rejections": dict(pool.rejections),
        "reclaimed": dict(pool.reclaimed),
        "released": pool.released,
        "totalWaitSeconds": pool.wait_seconds,
        "totalHoldSeconds": pool.hold_seconds,
    }


def _key_limits_as_json(limits: PerKey | KeyOverride) -> dict[str, object]:
    return {
        "maxParallelization": limits.max_parallelization,
        "maxQueueing": limits.max_queueing,
        "rates": None if limits.rates is None else [_rate_as_json(rate) for rate in limits.rates],
    }


def _rate_as_json(rate: Rate) -> dict[str, object]:
    return {"name": rate.name, "limit": rate.limit, "perSeconds": rate.per, "burst": rate.burst}
