"""Looks up the pods of silent processes, and frees the permits of those whose containers have ended."""

import threading
import time
from collections.abc import Collection

from bulkheads.pool.admin import PoolAdmin
from bulkheads.pool.identity import Identity
from bulkheads.spec import split_name
from bulkheads.transport.failures import RedisFailure
from bulkheads_operator.bounded_set import BoundedSet
from bulkheads_operator.cluster import ApiError, Cluster
from bulkheads_operator.decisions.proof import has_ended
from bulkheads_operator.loops.supervisor import LONGEST_WAIT
from bulkheads_operator.sessions import Session, reclaim
from bulkheads_operator.telemetry import report_error

# When Redis cuts everyone off, every pod falls silent at once.
_LOOKUP_GAP = 1 / 50
_MAX_FOUND_PODS = 10_000


class PodChecker:
    def __init__(self, cluster: Cluster, pools: PoolAdmin, deleted_uids: BoundedSet) -> None:
        self._cluster = cluster
        self._pools = pools
        self._deleted_uids = deleted_uids
        self._filled = threading.Condition()
        # For each pod's namespace and name, in turn: its sessions, by pool and id.
        self._queued: dict[tuple[str, str], dict[tuple[str, str], Session]] = {}
        # The pods that look-ups have found, so that their deletion is known even if the watch misses it.
        self._found = BoundedSet(_MAX_FOUND_PODS)

    def consider(self, session: Session) -> None:
        identity = session.identity
        if self._may_look_up(identity):
            with self._filled:
                sessions = self._queued.setdefault((identity.namespace, identity.pod), {})
                sessions[session.pool_name, session.id] = session
                self._filled.notify()

    def step(self) -> None:
        with self._filled:
            if not self._filled.wait_for(lambda: self._queued, LONGEST_WAIT):
                return
            namespace, name = next(iter(self._queued))
            sessions = self._queued.pop((namespace, name))
        try:
            self._check(namespace, name, sessions.values())
        except ApiError as error:
            report_error("kubernetes", "look up a silent holder's pod", error)
        except RedisFailure as failure:
            report_error("redis", "reclaim permits", failure)
        time.sleep(_LOOKUP_GAP)

    def _check(self, namespace: str, name: str, sessions: Collection[Session]) -> None:
        pod = self._cluster.pod(namespace, name)
        for session in sessions:
            identity = session.identity
            # With its name, since a holder may give a live pod's uid under a name that is not that pod's.
            key = f"{namespace}/{name}/{identity.pod_uid}"
            if pod and pod["metadata"]["uid"] == identity.pod_uid:
                self._found.add(key)
                if has_ended(identity, pod):
                    proof = f"container {identity.container} of pod {namespace}/{name} has ended"
                    reclaim(self._pools, session, proof)
            elif key in self._found:
                # This cluster had the pod. One that it never had may be alive in another cluster.
                self._deleted_uids.add(identity.pod_uid)

    def _may_look_up(self, identity: Identity) -> bool:
        """Any client may have written the identity, and its names go into a URL."""
        try:
            split_name(f"{identity.namespace}/{identity.pod}")
        except ValueError:
            return False
        return bool(identity.pod_uid and identity.container) and self._cluster.watches(identity.namespace)
