"""Goes through the files, and gathers their Bulkheads or all that is wrong with them."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bulkheads.manifests.budget import Budget
from bulkheads.manifests.documents import STDIN, documents_in, label_of
from bulkheads.manifests.errors import ManifestError, TooLargeError
from bulkheads.manifests.resources import is_bulkhead, limits_of, name_of, resources_in
from bulkheads.spec import Limits

_SUFFIXES = (".yaml", ".yml", ".json")
_MAX_PROBLEMS = 100


@dataclass
class Manifests:
    limits: dict[str, Limits] = field(default_factory=dict)
    """By `namespace/name`, in the order of the files."""
    other_kinds: list[str] = field(default_factory=list)
    """The kind of each document that was passed over."""


def read_manifests(
    paths: Iterable[str | os.PathLike[str]], namespace: str, *, other_namespaces: bool = True
) -> Manifests:
    """Read files, directories of them, and `-` for stdin. `namespace` is for Bulkheads that give none.

    Raises ManifestError unless all is valid and there is at least one Bulkhead.
    """
    sources = [os.fspath(path) for path in paths]
    reader = _Reader(namespace, other_namespaces)
    problems: list[str] = []
    for problem in reader.read(file for source in sources for file in _files_at(source)):
        if len(problems) == _MAX_PROBLEMS:
            raise ManifestError(*problems, f"stopped after {_MAX_PROBLEMS} problems")
        problems.append(problem)
    if not (problems or reader.found.limits):
        problems.append(f"there is no Bulkhead in {', '.join(map(label_of, sources))}")
    if problems:
        raise ManifestError(*problems)
    return reader.found


class _Reader:
    def __init__(self, namespace: str, other_namespaces: bool) -> None:
        self.found = Manifests()
        self._namespace = namespace
        self._other_namespaces = other_namespaces
        self._declared_at: dict[str, str] = {}

    def read(self, files: Iterable[str]) -> Iterator[str]:
        """Add what the files declare to `found`, and yield each problem."""
        budget = Budget()
        for file in files:
            try:
                for document_place, document in documents_in(file, budget):
                    for place, resource in resources_in(document_place, document):
                        if problem := self._add(place, resource):
                            yield problem
            except ManifestError as error:
                yield from error.problems
                if isinstance(error, TooLargeError):
                    return

    def _add(self, place: str, resource: Any) -> str | None:
        """Returns the resource's problem, if it has one."""
        try:
            if not is_bulkhead(resource):
                self.found.other_kinds.append(resource["kind"])
                return None
            name = name_of(resource, self._namespace, self._other_namespaces)
            place += f" ({name})"
            limits = limits_of(resource)
        except (TypeError, ValueError) as error:
            return f"{place}: {error}"
        if self.found.limits.setdefault(name, limits) != limits:
            return f"{place}: it is also declared, with other limits, at {self._declared_at[name]}"
        self._declared_at.setdefault(name, place)
        return None


def _files_at(path: str) -> list[str]:
    if path == STDIN or not os.path.isdir(path):
        return [path]
    try:
        files = sorted(Path(path).iterdir())
    except OSError as error:
        raise ManifestError(f"{path}: {error.strerror}") from None
    return [str(file) for file in files if file.suffix.lower() in _SUFFIXES and file.name[0] != "."]
