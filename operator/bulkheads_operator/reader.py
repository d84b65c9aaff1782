"""Reads Bulkheads and their overrides afresh from the API server, and corrects the stores."""

import time
from collections.abc import Callable, Collection, Iterable
from http import HTTPStatus

from bulkheads_operator.cluster import ApiError, Cluster
from bulkheads_operator.decisions.resource import Object, Resource
from bulkheads_operator.store import OverrideStore, Store, Versions
from bulkheads_operator.telemetry import log, report_error

# Past this many, one list is cheaper than a request for each.
_MAX_SINGLE_READS = 25


class Reader:
    """Blocking and thread-safe. It reports the API server's errors, and raises none."""

    def __init__(self, cluster: Cluster, store: Store, overrides: OverrideStore) -> None:
        self._cluster = cluster
        self._store = store
        self._overrides = overrides

    def read_all(self) -> bool:
        """Returns whether any namespace could be listed."""
        scopes = self._ask_each(self._list, self._cluster.namespaces or [None])
        refusals = self._ask_each(self._list_overrides, scopes)
        if refusals:
            self._note_rights(list(refusals.values()))
        return bool(refusals)

    def read(self, names: Collection[str]) -> dict[str, Resource | None]:
        """Each resource, under its override.

        None is for a name that has no resource. One that the API server did not answer is left out.
        """
        is_few = len(names) <= _MAX_SINGLE_READS
        scopes = {name: _namespace_of(name) if is_few or self._cluster.namespaces else None for name in names}
        if is_few:
            found = self._ask_each(self._fetch, names)
        else:
            lists = self._ask_each(self._list, set(scopes.values()))
            found = {name: lists[scope].get(name) for name, scope in scopes.items() if scope in lists}
        answered = self._ask_each(self._list_overrides, {scopes[name] for name in found if found[name]})
        return {
            name: self._overrides.apply(resource)
            for name, resource in found.items()
            if resource is None or scopes[name] in answered
        }

    def _ask_each[Question, Answer](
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
        return _correct(self._store, namespace, self._cluster.bulkheads)

    def _list_overrides(self, namespace: str | None) -> ApiError | None:
        """Returns the refusal if their CRD or our right is missing. Bulkheads are served all the same."""
        try:
            _correct(self._overrides, namespace, self._cluster.overrides)
        except ApiError as error:
            if error.code not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                raise
            return error
        return None

    def _note_rights(self, refusals: list[ApiError | None]) -> None:
        is_readable = None in refusals
        if is_readable and not self._overrides.is_readable:
            log.info("The operator can now read BulkheadOverrides")
        elif self._overrides.is_readable and not is_readable:
            log.warning(
                "The operator cannot read BulkheadOverrides, so new ones have no effect. "
                "Install their CRD, and add `bulkheadoverrides` to its role: %s",
                refusals[0],
            )
        self._overrides.is_readable = is_readable

    def _fetch(self, name: str) -> Resource | None:
        began = time.monotonic()
        resource = self._cluster.bulkhead(name)
        self._store.correct(name, resource, began)
        return resource


def _correct[T: Object](
    store: Versions[T], namespace: str | None, list_all: Callable[[str | None], Iterable[T]]
) -> dict[str, T]:
    began = time.monotonic()
    found = {each.name: each for each in list_all(namespace)}
    for name in store.names() | found.keys():
        if namespace in (None, _namespace_of(name)):
            store.correct(name, found.get(name), began)
    return found


def _namespace_of(name: str) -> str:
    return name.partition("/")[0]
