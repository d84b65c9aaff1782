"""`bulkheads holders` and `bulkheads revoke`."""

from collections.abc import Sequence
from typing import Any

import click

from bulkheads.cli import options
from bulkheads.cli.output import brief_duration, count, notice, print_json, printable, quote_if_empty, table
from bulkheads.cli.selection import Selection, Survey
from bulkheads.pool.state import Claim
from bulkheads.transport.failures import RedisFailure

_Found = tuple[str, Claim]
"""A claim, after the name of its bulkhead."""


@click.command(short_help="List who holds and who waits.")
@options.names_argument
@options.connection_options
@options.all_namespaces_option
@options.output_option
@click.option("--pod", metavar="POD", help="Only this pod or host: `name` or `namespace/name`.")
def holders(names: Sequence[str], output: str, pod: str | None, **scope: Any) -> None:
    """List the holders, oldest first, and then the waiters in their order.

    Each has its label, or else the file and line that asked for the permit.
    """
    selection = Selection(names, **scope)
    survey = selection.survey()
    found = _claims(selection, survey, pod)
    if output == "json":
        print_json([_as_json(*each) for each in found])
    elif found:
        heading, *lines = table(_rows(selection, found, is_named=len(names) == 1), right=["AGE"])
        click.secho(heading, bold=True)
        click.echo("\n".join(lines))
    elif survey.pools:
        notice(f"nobody{f' on pod {pod}' if pod else ''} holds or awaits a permit in {selection}")
    survey.conclude()


@click.command(short_help="Free a permit, or all of a pod's.")
@click.argument("name", required=False, type=options.bulkhead_name)
@click.argument("ids", nargs=-1, metavar="[ID]...")
@options.connection_options
@options.all_namespaces_option
@options.output_option
@click.option(
    "--pod", metavar="POD", help="Free all that this pod or host holds: `name` or `namespace/name`."
)
def revoke(name: str | None, ids: Sequence[str], output: str, pod: str | None, **scope: Any) -> None:
    """Free permits by the IDs that `holders` shows, or all of a pod's.

    \b
      bulkheads revoke payments ID...
      bulkheads revoke payments --pod worker-0
      bulkheads revoke --pod worker-0            in each bulkhead of the namespace

    The slots go to the next callers at once. The holder is told, but its work goes on unless it stops
    itself, so more than the limit may then be running.
    """
    if bool(ids) == bool(pod):
        raise click.UsageError("give either NAME and the IDs that `bulkheads holders` shows, or --pod")
    selection = Selection([name] if name else [], **scope)
    survey = selection.survey()
    held = [each for each in _claims(selection, survey, pod) if each[1].state == "holding"]
    if ids:
        held = [each for each in held if each[1].id in ids]
    elif len(namespaces := {claim.identity.namespace for _, claim in held}) > 1:
        choices = " or ".join(f"{namespace}/{pod}" for namespace in sorted(namespaces))
        raise click.UsageError(printable(f"several pods have that name: use --pod {choices}"))

    results = selection.admin.revoke_all((bulkhead, claim.id) for bulkhead, claim in held)
    revoked = [each for each, result in zip(held, results, strict=True) if result == 1]
    _report_revoked(revoked, output)
    if failures := [result for result in results if isinstance(result, RedisFailure)]:
        survey.problems.append(f"{count(len(failures), 'permit')} may still be held: {failures[0]}")
    elif survey.pools:
        missed = set(ids) - {claim.id for _, claim in revoked}
        survey.problems += [f"nobody holds permit {each} of {selection}" for each in sorted(missed)]
    if pod and not (revoked or survey.problems):
        survey.problems.append(f"pod {pod} holds no permit in {selection}")
    survey.conclude()


def _report_revoked(revoked: Sequence[_Found], output: str) -> None:
    if output == "json":
        print_json([_as_json(*each) for each in revoked])
    else:
        for bulkhead, claim in revoked:
            holder = f"pod {claim.identity.pod}, process {claim.identity.pid}"
            click.echo(printable(f"revoked {claim.id} of {bulkhead} from {holder}"))
    if revoked:
        notice(
            f"freed {count(len(revoked), 'permit')}. The work itself goes on, uncounted, "
            "unless its holder stops it (`bulkheads run` does)"
        )


def _claims(selection: Selection, survey: Survey, pod: str | None) -> list[_Found]:
    return [
        (pool.status.name, claim)
        for pool in survey.pools
        if pool.status.in_use or pool.status.queued
        for claim in selection.admin.claims(pool.status.name)
        if pod in (None, claim.identity.pod, f"{claim.identity.namespace}/{claim.identity.pod}")
    ]


def _rows(selection: Selection, found: Sequence[_Found], *, is_named: bool) -> list[dict[str, object]]:
    """A column that would say nothing is left out, so that the usual table fits a terminal."""
    weighs = any(claim.weight != 1 for _, claim in found)
    ranks = any(claim.priority for _, claim in found)
    return [
        {
            **({} if is_named else {"BULKHEAD": selection.label(bulkhead)}),
            "ID": claim.id,
            "STATE": claim.state,
            "AGE": brief_duration(claim.age),
            **({"WEIGHT": claim.weight} if weighs else {}),
            **({"PRIORITY": claim.priority} if ranks else {}),
            "POD": _pod_label(bulkhead, claim),
            "PID": claim.identity.pid,
            "KEY": quote_if_empty(claim.key),
            "LABEL/SITE": claim.site if claim.label is None else quote_if_empty(claim.label),
        }
        for bulkhead, claim in found
    ]


def _pod_label(bulkhead: str, claim: Claim) -> str | None:
    identity = claim.identity
    if identity.namespace in ("", bulkhead.partition("/")[0]):
        return identity.pod or None
    return f"{identity.namespace}/{identity.pod}"


def _as_json(bulkhead: str, claim: Claim) -> dict[str, object]:
    namespace, _, name = bulkhead.partition("/")
    return {
        "namespace": namespace,
        "name": name,
        "id": claim.id,
        "state": claim.state,
        "ageSeconds": claim.age,
        "pod": claim.identity.pod,
        "podNamespace": claim.identity.namespace or None,
        "container": claim.identity.container or None,
        "pid": claim.identity.pid,
        "key": claim.key,
        "label": claim.label,
        "site": claim.site,
        "weight": claim.weight,
        "priority": claim.priority,
    }
