"""The arguments of `bulkheads proxy`."""

import logging
import ssl
from functools import partial
from typing import Any

import click

from bulkheads import Bulkhead, Client
from bulkheads.cli import options
from bulkheads.cli.output import MISCONFIGURED, Failure
from bulkheads.cli.proxy.settings import Settings, address, header_name, upstream_url
from bulkheads.integrations._outgoing import RequestLimiter, RequestOptions, label
from bulkheads.spec import MAX_PRIORITY
from bulkheads.transport.target import url_from_environment


def _time_limit(text: str) -> float:
    if not 0 < (seconds := options.duration(text)) <= 7 * 24 * 3600:
        raise ValueError("it must be above 0, and at most 168h")
    return seconds


@click.command(short_help="Run a reverse proxy in which each request holds a permit.")
@click.argument("name", type=options.bulkhead_name)
@options.connection_options
@click.option("--upstream", required=True, type=upstream_url, metavar="URL", help="Where all requests go.")
@click.option(
    "--listen", type=address, default="127.0.0.1:8080", metavar="HOST:PORT", help="Default: 127.0.0.1:8080."
)
@click.option(
    "--health-listen",
    type=address,
    metavar="HOST:PORT",
    help="A second address that serves only the health check, for a kubelet's probes.",
)
@click.option("--key-header", type=header_name, metavar="NAME", help="The header that holds a request's key.")
@click.option(
    "--pause-scope",
    type=click.Choice(["bulkhead", "key"]),
    default="bulkhead",
    help="What the upstream's Retry-After pauses. Default: bulkhead.",
)
@click.option(
    "--priority",
    type=click.IntRange(-MAX_PRIORITY, MAX_PRIORITY),
    default=0,
    metavar="INTEGER",
    help="Higher goes first. Default: 0.",
)
@options.cost_option
@click.option(
    "--timeout",
    type=options.duration,
    metavar="DURATION",
    help="How long a request waits in the queue: 30s, 0 or inf. Default: the bulkhead's queueTimeout.",
)
@click.option(
    "--when-unavailable",
    type=click.Choice(["reject", "wait", "allow"]),
    default="reject",
    help="What a request does when Redis cannot decide it. Default: reject.",
)
@click.option(
    "--upstream-timeout",
    type=_time_limit,
    default="10m",
    metavar="DURATION",
    help="How long the upstream may be silent. Default: 10m.",
)
@click.option(
    "--client-timeout",
    type=_time_limit,
    default="2m",
    metavar="DURATION",
    help="How long a client may be idle, or hold up a body. Default: 2m.",
)
@click.option(
    "--ca-file",
    type=click.Path(exists=True, dir_okay=False),
    help="The certificates to trust for the upstream. Default: the system's.",
)
def proxy(
    name: str,
    namespace: str | None,
    redis_url: str | None,
    key_header: str | None,
    pause_scope: Any,
    priority: int,
    cost: dict[str, int],
    timeout: float | None,
    when_unavailable: Any,
    ca_file: str | None,
    **settings: Any,
) -> None:
    """Pass HTTP requests to one upstream, each with a permit of the bulkhead NAME.

    A refused request gets 503 with Retry-After. If the upstream is dead it gets 502, and if that is silent,
    504. GET /_bulkheads/health takes no permit. SIGTERM lets the requests finish.
    """
    if pause_scope == "key" and not key_header:
        raise click.UsageError("--pause-scope key needs --key-header")
    try:
        tls = ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError as error:
        raise click.UsageError(f"--ca-file holds no certificates in PEM: {error}") from None
    try:
        import uvloop

        from bulkheads.cli.proxy.server import serve
    except ModuleNotFoundError as error:
        problem = f"the proxy needs {error.name}: install this project with its extra `proxy`"
        raise Failure(problem, exit_code=MISCONFIGURED) from None
    name = options.resolve_name(name, namespace)
    logging.basicConfig(format="bulkheads: %(message)s")

    call = RequestOptions(
        timeout=timeout,
        priority=priority,
        cost=cost or None,
        key=partial(_key_in, key_header) if key_header else None,
        pause_scope=pause_scope,
        # A client cannot read `permit.lost`. One that may run uncounted need not be cut off, though.
        cancel_on_lost=when_unavailable != "allow",
    )
    with _client_of(redis_url, namespace) as client:
        bulkhead = Bulkhead(name, client=client, when_unavailable=when_unavailable)
        uvloop.run(serve(RequestLimiter(bulkhead, call, _describe), Settings(tls=tls, **settings)))


def _client_of(redis_url: str | None, namespace: str | None) -> Client:
    """Unlike the other commands, the proxy can keep a limit by itself, so it takes a `local:` URL too."""
    try:
        return Client(url_from_environment() if redis_url is None else redis_url, namespace=namespace)
    except ValueError as error:
        raise Failure(str(error), exit_code=MISCONFIGURED) from None


def _key_in(header: str, request: Any) -> str | None:
    values = request.headers.getall(header, [None])
    # The upstream might go by another of them than the limit does.
    if len(values) > 1:
        raise ValueError(f"{header} may be given only once")
    return values[0] or None


def _describe(request: Any) -> str:
    return label(request.method, "", request.raw_path)
