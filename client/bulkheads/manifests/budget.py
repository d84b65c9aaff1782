"""Limits on the size of the input, so that no file can use up the memory or overflow the stack.

With aliases, a few lines can stand for billions of values. So YAML is measured before it is loaded, from the
parser's events, which need no recursion and are not kept. An alias counts as a copy of what it names.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import yaml

from bulkheads.manifests.errors import TooLargeError

MAX_BYTES = 32 * 2**20
"""In all files together."""
MAX_VALUES = 4_000_000
"""Keys, scalars, lists and mappings, in all files together. This bounds the time."""
MAX_DOCUMENT_VALUES = 500_000
"""Documents are loaded one at a time, so this bounds the memory: a value takes up to 1 kB meanwhile."""
MAX_DEPTH = 200


@dataclass(slots=True)
class _Size:
    """Of one value, with all that is in it."""

    values: int = 1
    characters: int = 0
    depth: int = 1

    def include(self, child: _Size) -> None:
        self.values += child.values
        self.characters += child.characters
        self.depth = max(self.depth, child.depth + 1)


class Budget:
    """What one reading has used so far, over all of its files. Methods raise TooLargeError."""

    def __init__(self) -> None:
        self._bytes = 0
        self._values = 0
        self._characters = 0

    def charge_bytes(self, label: str, count: int) -> None:
        self._bytes += count
        if self._bytes > MAX_BYTES:
            raise TooLargeError(f"{label}: the input is larger than {MAX_BYTES // 2**20} MiB in all")

    def charge_yaml(self, label: str, events: Iterable[yaml.Event]) -> None:
        document_values = 0
        for event, size, parents in _measure(events):
            document_values = size.values + (document_values if parents else 0)
            self._values += size.values
            self._characters += size.characters
            if excess := self._excess(document_values, parents + size.depth):
                line = f", line {event.start_mark.line + 1}" if event.start_mark else ""
                raise TooLargeError(f"{label}{line}: {excess}")

    def _excess(self, document_values: int, depth: int) -> str | None:
        if depth > MAX_DEPTH:
            return "it is nested too deeply"
        if document_values > MAX_DOCUMENT_VALUES:
            return f"a document has more than {MAX_DOCUMENT_VALUES:,} values, with its aliases written out"
        if self._values > MAX_VALUES:
            return f"the input has more than {MAX_VALUES:,} values in all, with its aliases written out"
        if self._characters > MAX_BYTES:
            return f"the input is larger than {MAX_BYTES // 2**20} MiB in all, with its aliases written out"
        return None


def _measure(events: Iterable[yaml.Event]) -> Iterator[tuple[yaml.Event, _Size, int]]:
    """Yield each event that begins a value, what it adds, and how many collections enclose it."""
    anchors: dict[str | None, _Size] = {}
    parents: list[_Size] = []
    for event in events:
        if isinstance(event, yaml.ScalarEvent):
            finished = anchors[event.anchor] = _Size(characters=len(event.value))
            yield event, finished, len(parents)
        elif isinstance(event, yaml.CollectionStartEvent):
            begun = anchors[event.anchor] = _Size()
            yield event, begun, len(parents)
            parents.append(begun)
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            finished = parents.pop()
        elif isinstance(event, yaml.AliasEvent):
            finished = anchors.get(event.anchor, _Size())  # the loader reports one that is undefined
            if any(finished is parent for parent in parents):
                raise ValueError(f"the value named {event.anchor!r:.40} contains itself")
            yield event, finished, len(parents)
        else:  # a document begins or ends
            anchors.clear()
            continue
        if parents:
            parents[-1].include(finished)
