"""Finds what the watch cannot: edits that it missed, and pools whose resource went unseen."""

import time

from bulkheads.pool.admin import PoolAdmin
from bulkheads.spec import split_name
from bulkheads.transport.failures import RedisFailure
from bulkheads_operator.cluster import Cluster
from bulkheads_operator.loops.supervisor import Supervisor
from bulkheads_operator.reader import Reader
from bulkheads_operator.store import Store
from bulkheads_operator.telemetry import report_error
from bulkheads_operator.work_queue import WorkQueue

_MIN_LIST_INTERVAL = 10.0
_MAX_LIST_INTERVAL = 60.0
_LISTED_PER_SECOND = 50
_SWEEP_INTERVAL = 30.0
_SWEEP_RETRY = 2.0


class Relister:
    def __init__(self, store: Store, reader: Reader, supervisor: Supervisor) -> None:
        self._store = store
        self._reader = reader
        self._stopping = supervisor.stopping
        self._listed = time.monotonic()

    def step(self) -> None:
        interval = min(max(_MIN_LIST_INTERVAL, len(self._store) / _LISTED_PER_SECOND), _MAX_LIST_INTERVAL)
        if self._stopping.wait(1) or time.monotonic() < self._listed + interval:
            return
        self._reader.read_all()
        self._listed = time.monotonic()


class Sweeper:
    """Finds orphans: pools with no known resource. The checker confirms that before it deletes one."""

    def __init__(
        self, cluster: Cluster, store: Store, to_check: WorkQueue, pools: PoolAdmin, supervisor: Supervisor
    ) -> None:
        self._cluster = cluster
        self._store = store
        self._to_check = to_check
        self._pools = pools
        self._stopping = supervisor.stopping

    def step(self) -> None:
        try:
            orphans = set(self._pools.names()) - self._store.names()
        except RedisFailure as failure:
            report_error("redis", "look for orphaned pools", failure)
            self._stopping.wait(_SWEEP_RETRY)
        else:
            self._to_check.add_all(filter(self._is_watched, orphans))
            self._stopping.wait(_SWEEP_INTERVAL)

    def _is_watched(self, name: str) -> bool:
        try:
            namespace, _ = split_name(name)
        except ValueError:
            return False
        return namespace is not None and self._cluster.watches(namespace)
