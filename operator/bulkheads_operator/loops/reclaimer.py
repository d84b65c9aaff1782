"""Frees the permits of silent processes whose pods were deleted, and has the others' pods looked up.

It uses only Redis, so a rollout of many pods waits for no request to the API server.
"""

import threading

from bulkheads.pool.admin import PoolAdmin
from bulkheads.pool.state import PoolState
from bulkheads.transport.failures import RedisFailure
from bulkheads_operator.bounded_set import BoundedSet
from bulkheads_operator.loops.pod_checker import PodChecker
from bulkheads_operator.loops.supervisor import LONGEST_WAIT
from bulkheads_operator.sessions import possibly_dead, reclaim
from bulkheads_operator.telemetry import report_error


class Reclaimer:
    def __init__(self, pools: PoolAdmin, deleted_uids: BoundedSet, pod_checker: PodChecker) -> None:
        self._pools = pools
        self._deleted_uids = deleted_uids
        self._pod_checker = pod_checker
        self._filled = threading.Condition()
        self._queued: dict[str, PoolState] = {}

    def consider(self, name: str, pool: PoolState) -> None:
        if any(process.silent for process in pool.processes):
            with self._filled:
                self._queued[name] = pool
                self._filled.notify()

    def step(self) -> None:
        with self._filled:
            if not self._filled.wait_for(lambda: self._queued, LONGEST_WAIT):
                return
            name = next(iter(self._queued))
            pool = self._queued.pop(name)
        try:
            for session in possibly_dead(self._pools, name, pool):
                # By the uid alone: the name may be the node's, or also that of another pod.
                if (uid := session.identity.pod_uid) in self._deleted_uids:
                    reclaim(self._pools, session, f"pod {session.identity.pod!r:.260} ({uid}) was deleted")
                else:
                    self._pod_checker.consider(session)
        except RedisFailure as failure:
            report_error("redis", "reclaim permits", failure)
