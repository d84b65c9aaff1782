"""Looks at every pool about once a second, and repairs those that differ from their resources."""

import time
from collections.abc import Collection, Mapping

from bulkheads.pool.admin import ABSENT, Change, PoolAdmin, Verdict
from bulkheads.pool.state import PoolState
from bulkheads.transport.failures import RedisFailure
from bulkheads_operator.decisions.plan import Owner, needs_no_confirmation, plan_enforcement, plan_removal
from bulkheads_operator.decisions.resource import Resource
from bulkheads_operator.decisions.status import Finding, assess
from bulkheads_operator.loops.publisher import Publisher
from bulkheads_operator.loops.reclaimer import Reclaimer
from bulkheads_operator.loops.supervisor import LONGEST_WAIT
from bulkheads_operator.reader import Reader
from bulkheads_operator.store import Store
from bulkheads_operator.telemetry import POOLS_RESTORED, RECONCILE_SECONDS, REDIS_UP, log, report_error
from bulkheads_operator.work_queue import WorkQueue

_INTERVAL = 1.0
_MIN_PAUSE = 0.5
# A take-over needs two writes, and then a look at the result.
_ROUNDS = 3


class Checker:
    def __init__(
        self,
        owner: Owner,
        store: Store,
        reader: Reader,
        to_check: WorkQueue,
        pools: PoolAdmin,
        publisher: Publisher,
        reclaimer: Reclaimer,
    ) -> None:
        self.findings: dict[str, Finding] = {}
        """The latest for each resource."""
        self._owner = owner
        self._store = store
        self._reader = reader
        self._to_check = to_check
        self._pools = pools
        self._publisher = publisher
        self._reclaimer = reclaimer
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
        except RedisFailure as failure:
            report_error("redis", "use Redis", failure)
            REDIS_UP.set(0)
        else:
            REDIS_UP.set(1)

    def _reconcile(self, names: Collection[str]) -> None:
        with RECONCILE_SECONDS.time():
            for _ in range(_ROUNDS):
                if not (drifted := self._inspect(names)):
                    break
                names = self._repair(drifted)

    def _inspect(self, names: Collection[str]) -> dict[str, PoolState | None]:
        """Report on the pools that need no write, and return the others."""
        # Resources first: a status is then never based on a look that is older than the status it replaces.
        resources = {name: self._store.get(name) for name in names}
        drifted, failure = {}, None
        for name, pool in self._pools.inspect_all(names).items():
            if isinstance(pool, RedisFailure):
                failure = pool
                self._report(name, resources[name], pool)
                continue
            if pool:
                self._last_seen[name] = pool
                if self._owner.owns(pool):
                    self._reclaimer.consider(name, pool)
            if self._plan(name, resources[name], pool):
                drifted[name] = pool
            else:
                self._report(name, resources[name], pool)
        if failure:
            report_error("redis", "inspect a pool", failure)
        return drifted

    def _plan(self, name: str, resource: Resource | None, pool: PoolState | None) -> Change | None:
        if resource is None:
            return plan_removal(self._owner, name, pool, self._store.get_deleted(name))
        return plan_enforcement(self._owner, resource, pool, pool_was_seen=name in self._last_seen)

    def _repair(self, drifted: Mapping[str, PoolState | None]) -> set[str]:
        """Read the resources after the pools' revisions, so that a lagging replica's write cannot land.

        Returns the names to look at again.
        """
        resources = self._reader.read(drifted)
        for name in drifted.keys() - resources.keys():
            resource, deleted = self._store.get(name), self._store.get_deleted(name)
            if needs_no_confirmation(
                self._owner, resource, deleted, drifted[name], self._last_seen.get(name)
            ):
                resources[name] = resource
        changes = [
            change
            for name, resource in resources.items()
            if (change := self._plan(name, resource, drifted[name]))
        ]
        failed = set()
        for change, verdict in zip(changes, self._pools.write_all(changes), strict=True):
            if isinstance(verdict, RedisFailure):
                report_error("redis", "write a pool", verdict)
                self._report(change.name, resources[change.name], verdict)
                failed.add(change.name)
            elif verdict is Verdict.WRITTEN:
                _log_write(change)
        return resources.keys() - failed

    def _report(self, name: str, resource: Resource | None, pool: PoolState | RedisFailure | None) -> None:
        if resource:
            self.findings[name] = assess(self._owner, resource, pool, self._eviction_risk)
            self._publisher.offer(self.findings[name])
            return
        self.findings.pop(name, None)
        self._publisher.forget(name)
        if isinstance(pool, RedisFailure):
            return
        if pool and (deleted := self._store.get_deleted(name)):
            self._store.forget_deleted(deleted)
        if pool is None or not self._owner.owns(pool):
            self._last_seen.pop(name, None)


def _log_write(change: Change) -> None:
    context = {"bulkhead": change.name}
    if change.intent == "delete":
        log.info("%s: marked the pool as deleted", change.name, extra=context)
    elif change.intent == "restore" and change.revision == ABSENT:
        POOLS_RESTORED.inc()
        log.warning("%s: restored the pool, which Redis had lost", change.name, extra=context)
    else:
        log.debug("%s: wrote %s", change.name, change.limits, extra=context)
