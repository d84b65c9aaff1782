"""Where in users' code a permit was asked for."""

from types import CodeType

Site = tuple[CodeType, int]
"""Some code and an offset in it. Finding the line is slow, so it waits until somebody asks."""

NOWHERE: Site = (compile("", "<unknown>", "exec"), 0)


def describe(site: Site) -> str:
    code, offset = site
    lines = [line for start, end, line in code.co_lines() if start <= offset < end]
    return f"{code.co_filename}:{lines[0] if lines else code.co_firstlineno}"
