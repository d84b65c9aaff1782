"""The `bulkheads` command, a module for each subcommand. rich and yaml are imported only where used."""

import gc
from typing import Any

import click

from bulkheads.cli.apply import apply
from bulkheads.cli.holders import holders, revoke
from bulkheads.cli.options import connection_options
from bulkheads.cli.output import MISCONFIGURED, Failure
from bulkheads.cli.proxy.command import proxy
from bulkheads.cli.run.command import run
from bulkheads.cli.status import status
from bulkheads.cli.top import top
from bulkheads.transport.failures import RedisFailure


class _Commands(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        gc.freeze()  # Or each full collection, and the exit, would go through all that was imported.
        return super().__call__(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RedisFailure as failure:
            raise Failure(str(failure), exit_code=MISCONFIGURED if failure.misconfigured else 1) from None
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects.
        except OSError as error:
            raise Failure(error.strerror or str(error)) from None
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(
    cls=_Commands,
    commands=[apply, holders, proxy, revoke, run, status, top],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@connection_options
@click.version_option(package_name="bulkheads", message="%(package)s %(version)s")
@click.pass_context
def main(context: click.Context, /, **connection: str | None) -> None:
    """Use and inspect bulkheads: concurrency limits that hold across all pods.

    It talks only to Redis. A NAME is `name` or `namespace/name`.
    """
    given = {option: value for option, value in connection.items() if value is not None}
    context.default_map = dict.fromkeys(main.commands, given)
