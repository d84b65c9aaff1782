"""The base install has the `bulkheads-operator` script, but not the packages that its commands need."""

from collections.abc import Iterator
from contextlib import contextmanager

import click


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise click.ClickException(
            f"{error}: install bulkheads with its extra, bulkheads[{extra}]"
        ) from error
