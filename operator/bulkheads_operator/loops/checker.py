"""Looks at every pool about once a second, and has those repaired that differ from their resources."""

import time
from collections.abc import Collection

from bulkheads.pool.admin import PoolAdmin, UnreadablePool
from bulkheads.pool.state import PoolState
from bulkheads.transport.failures import RedisFailure
from bulkheads_operator.decisions.plan import Owner
from bulkheads_operator.decisions.resource import Resource
from bulkheads_operator.decisions.status import Finding, assess
from bulkheads_operator.loops.holder_lister import HolderLister
from bulkheads_operator.loops.publisher import Publisher
from bulkheads_operator.loops.reclaimer import Reclaimer
from bulkheads_operator.loops.repairer import Look, Repairer
from bulkheads_operator.loops.supervisor import LONGEST_WAIT
from bulkheads_operator.store import Store
from bulkheads_operator.telemetry import (
    RECONCILE_SECONDS,
    REDIS_MEMORY_MAX,
    REDIS_MEMORY_USED,
    REDIS_UP,
    report_error,
)
from bulkheads_operator.work_queue import WorkQueue

_INTERVAL = 1.0
_MIN_PAUSE = 0.5
# A write may meet another replica's, and the last round only looks at the result.
_ROUNDS = 3


class Checker:
    def __init__(
        self,
        owner: Owner,
        store: Store,
        to_check: WorkQueue,
        pools: PoolAdmin,
        repairer: Repairer,
        publisher: Publisher,
        reclaimer: Reclaimer,
        holder_lister: HolderLister,
    ) -> None:
        self.findings: dict[str, Finding] = {}
        """The latest for each resource."""
        self._owner = owner
        self._store = store
        self._to_check = to_check
        self._pools = pools
        self._repairer = repairer
        self._publisher = publisher
        self._reclaimer = reclaimer
        self._holder_lister = holder_lister
        # It outlasts an outage, and keeps a tombstone under inspection, which is what removes it.
        self._last_seen: dict[str, PoolState] = {}
        self._eviction_risk: str | None = None
        self._next_pass = 0.0

    def step(self) -> None:
        names = self._to_check.take(min(LONGEST_WAIT, self._next_pass - time.monotonic()))
        began = time.monotonic()
        if began >= self._next_pass:
            self._check_server()
            self._reconcile(names | self._store.names() | self._last_seen.keys())
            self._next_pass = max(began + _INTERVAL, time.monotonic() + _MIN_PAUSE)
        elif names:
            self._reconcile(names)

    def _check_server(self) -> None:
        try:
            self._eviction_risk = self._pools.eviction_risk()
            used, most = self._pools.memory()
        except RedisFailure as failure:
            report_error("redis", "use Redis", failure)
            REDIS_UP.set(0)
        else:
            REDIS_UP.set(1)
            REDIS_MEMORY_USED.set(used)
            REDIS_MEMORY_MAX.set(most)

    def _reconcile(self, names: Collection[str]) -> None:
        with RECONCILE_SECONDS.time():
            for _ in range(_ROUNDS):
                if not (drifted := self._inspect(names)):
                    break
                names = []
                for name, failure in self._repairer.repair(drifted).items():
                    if failure:
                        self._report(name, self._repairer.desired(name), failure)
                    else:
                        names.append(name)

    def _inspect(self, names: Collection[str]) -> dict[str, Look]:
        """Report on the pools that need no write, and return the others."""
        # Resources first: a status is then never based on a look that is older than the status it replaces.
        resources = {name: self._repairer.desired(name) for name in names}
        drifted, failure = {}, None
        for name, pool in self._pools.inspect_all(names).items():
            if isinstance(pool, RedisFailure):
                failure = pool
                if not isinstance(pool, UnreadablePool):
                    self._report(name, resources[name], pool)
                    continue
            elif pool:
                self._last_seen[name] = pool
                if self._owner.owns(pool):
                    self._reclaimer.consider(name, pool)
            look = Look(resources[name], pool, self._last_seen.get(name))
            if self._repairer.has_drifted(name, look):
                drifted[name] = look
            else:
                self._report(name, resources[name], pool)
        if failure:
            report_error("redis", "inspect a pool", failure)
        return drifted

    def _report(self, name: str, resource: Resource | None, pool: PoolState | RedisFailure | None) -> None:
        if resource:
            finding = self.findings[name] = assess(self._owner, resource, pool, self._eviction_risk)
            self._publisher.offer(finding, self._holder_lister.consider(name, finding.pool))
            return
        self.findings.pop(name, None)
        self._publisher.forget(name)
        self._holder_lister.consider(name, None)
        if isinstance(pool, RedisFailure):
            return
        if pool and (deleted := self._store.get_deleted(name)):
            self._store.forget_deleted(deleted)
        if pool is None or not self._owner.owns(pool):
            self._last_seen.pop(name, None)
