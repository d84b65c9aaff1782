"""`bulkheads apply`."""

import signal
import sys
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

import click

from bulkheads.cli.options import connection_options, output_option, resolve_namespace
from bulkheads.cli.output import Failure, notice, print_json
from bulkheads.cli.selection import open_admin, raise_if_misconfigured
from bulkheads.pool.admin import ABSENT, Change, PoolAdmin, Verdict
from bulkheads.pool.state import PoolState
from bulkheads.spec import Limits
from bulkheads.transport.failures import RedisFailure
lazy from bulkheads.manifests import ManifestError, Manifests, read_manifests

_ATTEMPTS = 10
_RECOVERY_PATIENCE = 15.0
_RECOVERY_CHECK_INTERVAL = 0.1
_WATCH_INTERVAL = 1.0


@click.command(short_help="Set limits from YAML, with no cluster.")
@click.option(
    "-f",
    "--filename",
    "files",
    multiple=True,
    required=True,
    metavar="FILE",
    help="A YAML or JSON file, a directory of them, or - for stdin. May be repeated.",
)
@connection_options
@output_option
@click.option("--dry-run", is_flag=True, help="Say what would change, and write nothing.")
@click.option("--watch", is_flag=True, help="Keep running, to apply edits and restore what Redis loses.")
def apply(
    files: Sequence[str],
    namespace: str | None,
    redis_url: str | None,
    output: str,
    dry_run: bool,
    watch: bool,
) -> None:
    """Write Bulkheads from Kubernetes YAML straight into Redis, for Compose files and laptops.

    Nothing is written unless every Bulkhead is valid and no operator owns any. Other kinds are skipped.
    It returns when the bulkheads admit calls, which takes 3 s for a new one.

    No operator restores these bulkheads if Redis loses its data: apply again, or use --watch.
    """
    if watch and (dry_run or "-" in files):
        raise click.UsageError("--watch cannot be used with --dry-run or stdin")
    manifests = _read(files, namespace)
    if skipped := Counter(manifests.other_kinds):
        notice("skipped other kinds: " + ", ".join(f"{kind} ({number})" for kind, number in skipped.items()))
    admin = open_admin(redis_url)
    if watch:
        _watch(admin, files, namespace, output, manifests.limits)
    results, unready = _reconcile(admin, manifests.limits, dry_run=dry_run)
    _report(results, output, " (dry run)" if dry_run else "")
    if dry_run:
        return
    if "created" in results.values():
        notice("no operator restores these if Redis loses its data: apply again then, or use --watch")
        with suppress(RedisFailure):
            if risk := admin.eviction_risk():
                notice(risk)
    _await_admission(admin, unready)


def _read(files: Sequence[str], namespace: str | None) -> Manifests:

    try:
        manifests = read_manifests(files, resolve_namespace(namespace), other_namespaces=namespace is None)
    except ManifestError as error:
        raise Failure(*error.problems) from None
    if adaptive := [name for name, limits in manifests.limits.items() if limits.adaptive]:
        advice = "spec.adaptive needs the operator, which moves the limit: use kubectl, or remove that field"
        raise Failure(*(f"{name}: {advice}" for name in adaptive))
    return manifests


def _inspect(admin: PoolAdmin, names: Iterable[str]) -> dict[str, PoolState | None]:
    pools, found = {}, admin.inspect_all(names)
    raise_if_misconfigured(found.values())
    for name, pool in found.items():
        if isinstance(pool, RedisFailure):
            raise Failure(f"{name}: {pool}")
        pools[name] = pool
    return pools


def _reconcile(
    admin: PoolAdmin, wanted: Mapping[str, Limits], *, dry_run: bool = False
) -> tuple[dict[str, str], list[str]]:
    """Return what became of each pool, and those that may not admit calls yet.

    One that changes between the look and the write is looked at again.
    """
    results: dict[str, str] = {}
    unready: list[str] = []
    names = list(wanted)
    for _ in range(_ATTEMPTS):
        pools = _inspect(admin, names)
        if owned := [name for name, pool in pools.items() if pool and pool.origin.owner and not pool.deleted]:
            raise Failure(*(f"an operator owns {name}: change its Bulkhead with kubectl" for name in owned))
        results |= {name: _result(pool, wanted[name]) for name, pool in pools.items()}
        unready += _unready(pools)
        # An absent pool may have been lost while its holders still run, so it must count them first.
        changes = [
            Change(name, wanted[name], revision=pool.revision if pool else ABSENT, intent="restore")
            for name, pool in pools.items()
            if results[name] != "unchanged" and not dry_run
        ]
        verdicts = dict(zip((change.name for change in changes), admin.write_all(changes), strict=True))
        if failed := [f"{name}: {each}" for name, each in verdicts.items() if isinstance(each, RedisFailure)]:
            raise Failure(*failed)
        names = [name for name, verdict in verdicts.items() if verdict is not Verdict.WRITTEN]
        if not names:
            return results, unready
    raise Failure(*(f"{name} was not written, because something else keeps changing it" for name in names))


def _result(pool: PoolState | None, limits: Limits) -> str:
    if pool is None or pool.deleted:
        return "created"
    return "unchanged" if pool.status.limits == limits else "configured"


def _report(results: Mapping[str, str], output: str, remark: str = "") -> None:
    if output == "json":
        keys = ("namespace", "name", "result")
        items = [dict(zip(keys, (*name.split("/"), each), strict=True)) for name, each in results.items()]
        print_json(items, indent=None)
    else:
        click.echo("\n".join(f"{name} {result}{remark}" for name, result in results.items()))


def _unready(pools: Mapping[str, PoolState | None]) -> list[str]:
    return [name for name, pool in pools.items() if not pool or pool.deleted or pool.status.recovering]


def _await_admission(admin: PoolAdmin, names: list[str]) -> None:
    give_up = time.monotonic() + _RECOVERY_PATIENCE
    while names := _unready(_inspect(admin, names)):
        if time.monotonic() > give_up:
            raise Failure(*(f"{name} was written but admits nobody: is Redis restarting?" for name in names))
        time.sleep(_RECOVERY_CHECK_INTERVAL)


def _watch(
    admin: PoolAdmin, files: Sequence[str], namespace: str | None, output: str, wanted: Mapping[str, Limits]
) -> NoReturn:
    """While the files are invalid, their last valid limits are kept in force."""
    # As a container's first process, it would otherwise ignore SIGTERM.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    reported: set[str] = set()
    told: list[str] = []
    while True:
        problems: list[str] = []
        try:
            wanted = _read(files, namespace).limits
        except Failure as failure:
            problems += failure.problems
        try:
            results, _ = _reconcile(admin, wanted)
            if news := {
                name: each for name, each in results.items() if each != "unchanged" or name not in reported
            }:
                _report(news, output)
            reported = set(results)
        except RedisFailure as failure:
            problems.append(str(failure))
        except Failure as failure:
            problems += failure.problems
        for problem in problems:
            if problem not in told:
                notice(problem)
        told = problems
        time.sleep(_WATCH_INTERVAL)
