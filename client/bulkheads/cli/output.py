"""Writing for people. All text passes through `printable`: any client can choose its keys and pod name."""

import json
from collections.abc import Collection, Sequence
from typing import IO, Any

import click
lazy from rich.cells import cell_len

MISCONFIGURED = 78

_GAP = "  "


def printable(text: str) -> str:
    """Spell out what a terminal would obey or hide: escapes, line breaks, changes of direction."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def quote_if_empty(text: str | None) -> str | None:
    """An empty key is a key, and must not look like a missing cell."""
    return '""' if text == "" else text


def notice(text: str) -> None:
    click.echo(f"bulkheads: {printable(text)}", err=True)


class Failure(click.ClickException):
    """Ends the command, with a line on stderr for each problem."""

    def __init__(self, *problems: str, exit_code: int = 1) -> None:
        super().__init__("; ".join(problems))
        self.problems = problems
        self.exit_code = exit_code  # type: ignore[misc]

    def show(self, file: IO[Any] | None = None) -> None:
        for problem in self.problems:
            notice(problem)


def print_json(items: Sequence[object], *, indent: int | None = 2) -> None:
    click.echo(json.dumps({"items": items}, indent=indent))


def table(rows: Sequence[dict[str, object]], right: Collection[str] = ()) -> list[str]:
    """A heading and a line for each row. Nothing is cut short, so names and ids can be copied."""
    columns = []
    for heading in rows[0]:
        cells = [heading, *("-" if row[heading] is None else printable(str(row[heading])) for row in rows)]
        width = max(map(_width, cells))
        is_right = heading in right or isinstance(rows[0][heading], int)
        padded = ((cell, " " * (width - _width(cell))) for cell in cells)
        columns.append([pad + cell if is_right else cell + pad for cell, pad in padded])
    return [_GAP.join(cells).rstrip() for cells in zip(*columns, strict=True)]


def without_empty(rows: Sequence[dict[str, object]], *headings: str) -> list[dict[str, object]]:
    """Leave out those of these columns that no row has a value in, so that the table fits a terminal."""
    empty = [heading for heading in headings if all(row[heading] is None for row in rows)]
    return [{heading: cell for heading, cell in row.items() if heading not in empty} for row in rows]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)

    return cell_len(text)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def brief_duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s"
