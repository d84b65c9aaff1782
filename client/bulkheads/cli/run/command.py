"""The arguments and exit codes of `bulkheads run`."""

import logging
import os
import signal
import sys
from typing import Any

import click

from bulkheads import Bulkhead, BulkheadError, BulkheadNotFoundError, BulkheadUnavailableError, Client
from bulkheads.cli import options
from bulkheads.cli.output import MISCONFIGURED, Failure, brief_duration
from bulkheads.cli.run.program import Program, check_command
from bulkheads.cli.run.supervisor import Supervisor
from bulkheads.waiting.call import Call

REFUSED, STOPPED = 75, 76


class _CommandAfterDashes(click.Command):
    """Requires `--`. Without it, `run NAME echo -n hi` would quietly take `hi` for the namespace."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[end + 1 :]
        if not (ctx.meta["command"] or ctx.resilient_parsing or set(args) & set(ctx.help_option_names)):
            ctx.fail("give the program after `--`, as in: bulkheads run NAME -- COMMAND")
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND [ARGUMENT]..."]


@click.command(cls=_CommandAfterDashes, short_help="Hold a permit while a program runs.")
@click.argument("name", type=options.bulkhead_name)
@options.connection_options
@click.option(
    "--timeout",
    type=options.duration,
    metavar="DURATION",
    help="How long to wait in the queue: 30s, 0 or inf. Default: the bulkhead's queueTimeout.",
)
@click.option("--key", help="The tenant or other subject whose perKey limits also apply.")
@click.option("--weight", type=int, default=1, help="The slots to take. Default: 1.")
@click.option("--priority", type=int, default=0, help="From -1000 to 1000; higher goes first. Default: 0.")
@options.cost_option
@click.option("--label", metavar="TEXT", help="What `bulkheads holders` shows. Default: the program's name.")
@click.option(
    "--grace",
    type=options.duration,
    default="10s",
    metavar="DURATION",
    help="The most time between TERM and KILL, when the program must be stopped. Default: 10s.",
)
@click.pass_context
def run(
    context: click.Context,
    /,
    name: str,
    namespace: str | None,
    redis_url: str | None,
    grace: float,
    **call: Any,
) -> None:
    """Wait for a permit of the bulkhead NAME, and hold it while COMMAND runs.

    Signals are passed on. The program's process group is stopped (TERM, then KILL) before its permit can
    expire, when the permit is revoked, and if this command is killed.

    \b
    It exits with the program's own code, 128+N for signal N, or:
       75  refused, so the program did not run: full, at a rate, paused, timed out, or Redis is unavailable
       76  the program was stopped, because its permit was ending
       78  no such bulkhead, or the Redis settings are wrong
      126  COMMAND cannot be run
      127  COMMAND was not found
    """
    try:
        Call(**call)
    except ValueError as error:
        raise click.UsageError(f"--{error}") from None
    name, url = options.resolve_name(name, namespace), options.resolve_url(redis_url)
    command = context.meta["command"]
    check_command(command[0])
    if call["label"] is None:
        call["label"] = os.path.basename(command[0])  # Not its arguments, which may be secret.
    logging.basicConfig(format="bulkheads: %(message)s")

    program = Program(command)
    try:
        with Supervisor(program, grace) as supervisor, Client(url) as client:
            with Bulkhead(name, client=client).permit(**call) as permit:
                if not (permit.counted or permit.lost):  # Observe lets a call through an outage.
                    raise BulkheadUnavailableError(name, "Redis could not count the call")
                supervisor.run(permit)
    except BulkheadError as error:
        is_lasting = isinstance(error, BulkheadNotFoundError) or getattr(error, "misconfigured", False)
        advice = f"; try again in {brief_duration(error.retry_after)}" if error.retry_after else ""
        raise Failure(f"{error}{advice}", exit_code=MISCONFIGURED if is_lasting else REFUSED) from None

    code = program.returncode
    assert code is not None
    if supervisor.was_stopped:
        sys.exit(STOPPED)
    if code == -signal.SIGINT and program.terminal is not None:
        _share_interrupt(with_group=program.had_terminal and signal.SIGINT not in supervisor.passed_on)
    sys.exit(code if code >= 0 else 128 - code)


def _share_interrupt(*, with_group: bool) -> None:
    """After Ctrl-C, a shell leaves its loop or script only if it got SIGINT and its child died of it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.kill(0 if with_group else os.getpid(), signal.SIGINT)
