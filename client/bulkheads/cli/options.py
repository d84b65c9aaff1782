"""The options that several subcommands take."""

import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from bulkheads.api.client import NAMESPACE_VARIABLE, default_namespace
from bulkheads.cli.output import MISCONFIGURED, Failure
from bulkheads.spec import check_cost, check_namespace, parse_duration, split_name
from bulkheads.transport.target import topology_of, url_from_environment


def duration(text: str) -> float:
    """Seconds, from `1m30s`, `90` or `inf`."""
    if text == "inf":
        return math.inf
    return float(text) if re.fullmatch(r"[0-9]*\.?[0-9]+", text) else parse_duration("it", text)


def bulkhead_name(text: str) -> str:
    split_name(text)
    return text


def _read_cost(given: Sequence[str]) -> dict[str, int]:
    cost = {}
    for each in given:
        name, _, amount = each.partition("=")
        if not re.fullmatch(r"-?[0-9]{1,30}", amount):
            raise click.BadParameter(
                f"give a rate's name and a whole number, as in tokens=1200, not {each!r:.80}"
            )
        if name in cost:
            raise click.BadParameter(f"the rate {name!r:.80} is named more than once")
        cost[name] = int(amount)
    try:
        return check_cost(cost)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def connection_options[F: Callable[..., Any]](command: F) -> F:
    namespace = click.option(
        "-n",
        "--namespace",
        type=check_namespace,
        metavar="NAMESPACE",
        help=f"Default: ${NAMESPACE_VARIABLE}, else the pod's namespace, else `default`.",
    )
    url = click.option(
        "--redis-url",
        metavar="URL",
        help="Default: what the file $BULKHEADS_REDIS_URL_FILE holds, else $BULKHEADS_REDIS_URL.",
    )
    return namespace(url(command))


all_namespaces_option = click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace.")
cost_option = click.option(
    "--cost",
    multiple=True,
    callback=lambda context, parameter, given: _read_cost(given),
    metavar="NAME=N",
    help="What a permit spends of the rate NAME. May be repeated. Default: 1 of each rate.",
)
names_argument = click.argument("names", nargs=-1, type=bulkhead_name, metavar="[NAME]...")
output_option = click.option(
    "-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Default: text."
)


def resolve_url(redis_url: str | None) -> str | Path:
    try:
        url = url_from_environment() if redis_url is None else redis_url
        topology_of(url)
    except ValueError as error:
        raise Failure(str(error), exit_code=MISCONFIGURED) from None
    return url


def resolve_namespace(namespace: str | None) -> str:
    try:
        return namespace or default_namespace()
    except ValueError as error:
        raise Failure(f"{NAMESPACE_VARIABLE}: {error}", exit_code=MISCONFIGURED) from None


def resolve_name(name: str, namespace: str | None) -> str:
    own, short_name = split_name(name)
    if own and namespace and own != namespace:
        raise click.UsageError(f"{name} is not in namespace {namespace}, which -n asks for")
    return f"{own or resolve_namespace(namespace)}/{short_name}"
