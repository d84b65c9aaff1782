"""Notes the uid of each pod that this cluster deletes. It keeps nothing of the pods that exist."""

import threading
from http import HTTPStatus

from bulkheads_operator.bounded_set import BoundedSet
from bulkheads_operator.cluster import ApiError, Cluster
from bulkheads_operator.decisions.history import BEGINNING, version_after_refusal
from bulkheads_operator.loops.supervisor import LONGEST_WAIT, Supervisor
from bulkheads_operator.telemetry import log, report_error

MAX_DELETED_UIDS = 50_000
"""They take 12 MB, and span the longest lease, an hour, in a cluster that deletes 13 pods a second."""

_RETRY_AFTER_ERROR = 1.0
_RETRY_WHEN_FORBIDDEN = 2.0


class ForbiddenWatches:
    """Logs one line when the right to watch pods is missing, however many namespaces lack it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._namespaces: set[str | None] = set()

    def add(self, namespace: str | None, error: ApiError) -> None:
        with self._lock:
            if not self._namespaces:
                log.warning(
                    "The operator may not watch pods, so a deleted pod keeps its slots until its lease ends. "
                    "Add the verb `watch` on `pods` to its role: %s",
                    error,
                )
            self._namespaces.add(namespace)

    def discard(self, namespace: str | None) -> None:
        with self._lock:
            if self._namespaces == {namespace}:
                log.info("The operator may now watch pods")
            self._namespaces.discard(namespace)


class PodWatcher:
    """Watches one namespace, or all for None.

    It starts with the API server's history, so it also learns of pods that were deleted just before.
    """

    def __init__(
        self,
        cluster: Cluster,
        namespace: str | None,
        deleted_uids: BoundedSet,
        forbidden: ForbiddenWatches,
        supervisor: Supervisor,
    ) -> None:
        self._cluster = cluster
        self._namespace = namespace
        self._deleted_uids = deleted_uids
        self._forbidden = forbidden
        self._stopping = supervisor.stopping
        self._version = BEGINNING
        self._refusals = 0

    def step(self) -> None:
        try:
            self._watch()
        except ApiError as error:
            self._prepare_retry(error)
        else:
            self._stopping.wait(LONGEST_WAIT)

    def _watch(self) -> None:
        for event_type, metadata in self._cluster.watch_pods(self._namespace, self._version):
            if event_type == "DELETED":
                self._deleted_uids.add(metadata["uid"])
            self._version, self._refusals = metadata["resourceVersion"], 0
            self._forbidden.discard(self._namespace)

    def _prepare_retry(self, error: ApiError) -> None:
        if error.code == HTTPStatus.GONE:
            self._version = version_after_refusal(str(error), self._refusals)
            self._refusals += 1
            return
        # Our version may mean nothing to the server that answers next, as after a restore of etcd.
        self._version, self._refusals = BEGINNING, 0
        if error.code == HTTPStatus.FORBIDDEN:
            self._forbidden.add(self._namespace, error)
            self._stopping.wait(_RETRY_WHEN_FORBIDDEN)
        else:
            report_error("kubernetes", "watch pods", error)
            self._stopping.wait(_RETRY_AFTER_ERROR)
