"""Reads Bulkheads afresh from the API server, and corrects the store with what it finds."""

import time
from collections.abc import Callable, Collection, Iterable
from http import HTTPStatus
from typing import TypeVar

from bulkheads_operator.cluster import ApiError, Cluster
from bulkheads_operator.decisions.resource import Resource
from bulkheads_operator.store import Store
from bulkheads_operator.telemetry import report_error

Question = TypeVar("Question")
Answer = TypeVar("Answer")

# Past this many, one list is cheaper than a request for each.
_MAX_SINGLE_READS = 25


class Reader:
    """Blocking and thread-safe. It reports the API server's errors, and raises none."""

    def __init__(self, cluster: Cluster, store: Store) -> None:
        self._cluster = cluster
        self._store = store

    def read_all(self) -> bool:
        """Returns whether any namespace could be listed."""
        return bool(self._ask_each(self._list, self._cluster.namespaces or [None]))

    def read(self, names: Collection[str]) -> dict[str, Resource | None]:
        """None is for a name that has no resource. One that the API server did not answer is left out."""
        if len(names) <= _MAX_SINGLE_READS:
            return self._ask_each(self._fetch, names)
        scopes = {name: _namespace_of(name) if self._cluster.namespaces else None for name in names}
        lists = self._ask_each(self._list, set(scopes.values()))
        return {name: lists[scope].get(name) for name, scope in scopes.items() if scope in lists}

    def _ask_each(
        self, ask: Callable[[Question], Answer], questions: Iterable[Question]
    ) -> dict[Question, Answer]:
        answers = {}
        for question in questions:
            try:
                answers[question] = ask(question)
            except ApiError as error:
                report_error("kubernetes", "read Bulkheads", error)
                # A watched namespace that is deleted takes our Role with it, and must not stop the others.
                if error.code != HTTPStatus.FORBIDDEN:
                    break
        return answers

    def _list(self, namespace: str | None) -> dict[str, Resource]:
        began = time.monotonic()
        found = {resource.name: resource for resource in self._cluster.bulkheads(namespace)}
        for name in self._store.names() | found.keys():
            if namespace in (None, _namespace_of(name)):
                self._store.correct(name, found.get(name), began)
        return found

    def _fetch(self, name: str) -> Resource | None:
        began = time.monotonic()
        resource = self._cluster.bulkhead(name)
        self._store.correct(name, resource, began)
        return resource


def _namespace_of(name: str) -> str:
    return name.partition("/")[0]
