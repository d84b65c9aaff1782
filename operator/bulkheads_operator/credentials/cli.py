"""The options of `bulkheads-operator credentials`. This module needs no extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from bulkheads.spec import check_namespace, split_name
from bulkheads_operator.extras import needs_extra

if TYPE_CHECKING:
    from bulkheads_operator.credentials.commands import Credentials


def _config_map(text: str) -> str:
    if not split_name(text)[0]:
        raise ValueError(f"{text!r} is not NAMESPACE/NAME")
    return text


settings_option = click.option(
    "--credentials",
    "settings_name",
    type=_config_map,
    metavar="NAMESPACE/NAME",
    envvar="BULKHEADS_CREDENTIALS",
    show_envvar=True,
    help="The chart's ConfigMap that says which namespaces get a Secret. The chart sets it.",
)
_namespaces_argument = click.argument("namespaces", nargs=-1, type=check_namespace, metavar="[NAMESPACE]...")
_all_option = click.option(
    "--all", "is_all", is_flag=True, help="Every namespace, the operator and Redis's administrator."
)


@click.group()
def credentials() -> None:
    """Rotate the bundled Redis's passwords. Run these in an operator pod, with `kubectl exec`."""


@credentials.command()
@_namespaces_argument
@settings_option
def status(namespaces: tuple[str, ...], settings_name: str | None) -> None:
    """List the accounts, and who still has an old password."""
    with _opened(settings_name) as opened:
        opened.status(namespaces)


@credentials.command()
@_namespaces_argument
@_all_option
@settings_option
def rotate(namespaces: tuple[str, ...], is_all: bool, settings_name: str | None) -> None:
    """Put a new password in each namespace's Secret. The old one works until it is retired."""
    _check_choice(namespaces, is_all)
    with _opened(settings_name) as opened:
        opened.rotate(namespaces)


@credentials.command()
@_namespaces_argument
@_all_option
@click.option("--force", is_flag=True, help="Also if that locks somebody out, as after a leak.")
@settings_option
def retire(namespaces: tuple[str, ...], is_all: bool, force: bool, settings_name: str | None) -> None:
    """End the old passwords, unless somebody still has one."""
    _check_choice(namespaces, is_all)
    with _opened(settings_name) as opened:
        opened.retire(namespaces, force=force)


def _check_choice(namespaces: tuple[str, ...], is_all: bool) -> None:
    if bool(namespaces) == is_all:
        raise click.UsageError("name some namespaces, or give --all")


@contextmanager
def _opened(settings_name: str | None) -> Iterator[Credentials]:
    if not settings_name:
        raise click.ClickException(
            "BULKHEADS_CREDENTIALS is not set: run this in an operator pod of a release whose "
            "secrets.create is true"
        )
    with needs_extra("operator"):
        from bulkheads_operator.credentials.commands import open_credentials
    with open_credentials(settings_name) as opened:
        yield opened
