"""The `bulkheads-operator` command.

The base install has this script but not the extras, so each command imports what it needs when it runs.
"""

import gc

import click

from bulkheads.spec import check_namespace
from bulkheads_operator.credentials.cli import credentials, settings_option
from bulkheads_operator.extras import needs_extra

_MAX_INSTALLATION_LENGTH = 200


def _split(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [part for value in values for part in value.replace(",", " ").split()]


def _namespaces(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    # An empty list means all namespaces, which `--namespace "$UNSET"` must not.
    try:
        return [check_namespace(each) for each in _split(context, option, values) or values]
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _installation(context: click.Context, option: click.Parameter, value: str) -> str:
    one_word = _split(context, option, (value,)) == [value]
    if not (one_word and value.isprintable() and len(value) <= _MAX_INSTALLATION_LENGTH):
        raise click.BadParameter(f"use 1 to {_MAX_INSTALLATION_LENGTH} characters, with no space or comma")
    return value


def _address(_context: click.Context, _option: click.Parameter, value: str | None) -> tuple[str, int] | None:
    if not value:
        return None
    host, colon, port = value.rpartition(":")
    if not (colon and port.isdecimal() and 0 < int(port) < 65536):
        raise click.BadParameter(f"{value!r} is not HOST:PORT, such as 0.0.0.0:8080 or [::]:8080")
    return host.strip("[]"), int(port)


@click.group()
@click.version_option(package_name="bulkheads")
def main() -> None:
    """Keep the permit pools in Redis in step with the Bulkhead resources."""


@main.command(context_settings={"show_default": True})
@click.option(
    "--namespace",
    "namespaces",
    multiple=True,
    metavar="NAME",
    callback=_namespaces,
    envvar="BULKHEADS_WATCH_NAMESPACES",
    show_envvar=True,
    help="Watch only this namespace, not all. Repeat it, or separate names with commas.",
)
@click.option(
    "--installation",
    default="default",
    metavar="NAME",
    callback=_installation,
    envvar="BULKHEADS_INSTALLATION",
    show_envvar=True,
    help="The same for all replicas. With the cluster's uid, it marks the pools that this operator owns.",
)
@click.option(
    "--take-over-from",
    "predecessors",
    multiple=True,
    metavar="OWNER",
    callback=_split,
    envvar="BULKHEADS_TAKE_OVER_FROM",
    show_envvar=True,
    help="Take over pools from this owner, as a ForeignPool condition names it. May be repeated.",
)
@click.option(
    "--owns-redis",
    is_flag=True,
    envvar="BULKHEADS_OWNS_REDIS",
    show_envvar=True,
    help="No other installation uses this Redis, so repair a Bulkhead's pool whichever owner it names.",
)
@click.option(
    "--replicas",
    type=click.IntRange(1, 100),
    default=1,
    metavar="COUNT",
    envvar="BULKHEADS_REPLICAS",
    show_envvar=True,
    help="How many replicas run, and share the 20 writes of use counts a second.",
)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    callback=_address,
    envvar="BULKHEADS_LISTEN",
    show_envvar=True,
    help="Serve /healthz, /readyz and /metrics here. Without it, nothing listens.",
)
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    envvar="BULKHEADS_LOG_FORMAT",
    show_envvar=True,
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    envvar="BULKHEADS_LOG_LEVEL",
    show_envvar=True,
)
@settings_option
def run(
    namespaces: list[str],
    installation: str,
    predecessors: list[str],
    owns_redis: bool,
    replicas: int,
    listen: tuple[str, int] | None,
    log_format: str,
    log_level: str,
    settings_name: str | None,
) -> None:
    """Run the operator until SIGTERM or Ctrl-C.

    It needs a kubeconfig or a service account, and the Redis URL: in BULKHEADS_REDIS_URL, or in the file
    that BULKHEADS_REDIS_URL_FILE names.
    """
    # What is imported stays for good. Collecting among it would slow the start and lengthen every pause.
    gc.disable()
    with needs_extra("operator"):
        from bulkheads_operator.service import serve
        from bulkheads_operator.telemetry import configure_logging
    gc.freeze()
    gc.enable()
    configure_logging(log_format, log_level)
    serve(namespaces, installation, predecessors, owns_redis, replicas, listen, settings_name)


@main.command()
def sandbox() -> None:
    """Run a throwaway Kubernetes API server, Redis and operator on this machine.

    Prints the variables to export in another shell, then runs until interrupted. It needs neither Docker nor
    root, and leaves your kubeconfig alone. The first run fetches the programs from conda-forge.
    """
    with needs_extra("sandbox"):
        from bulkheads_operator.sandbox.command import serve
    serve()


main.add_command(credentials)
