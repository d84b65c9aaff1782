"""Moves each adaptive limit about once a second. The pool has the state, so replicas decide as one."""

import time
from dataclasses import dataclass

from bulkheads.pool.admin import Decision, PoolAdmin
from bulkheads.pool.state import PoolState
from bulkheads.transport.failures import RedisFailure
from bulkheads_operator.decisions.adapting import INTERVAL, next_state, seconds_until_due, stored_state
from bulkheads_operator.decisions.adaptive import State
from bulkheads_operator.decisions.plan import Owner
from bulkheads_operator.decisions.resource import Resource
from bulkheads_operator.loops.supervisor import LONGEST_WAIT
from bulkheads_operator.store import Store
from bulkheads_operator.telemetry import report_error

# A pool that was lost must have its limit back before its recovery ends.
_RETRY_INTERVAL = 0.5


@dataclass(slots=True)
class _Watched:
    resource: Resource
    due: float = 0.0
    state: State | None = None
    """The last that this replica saw. It outlasts a loss of Redis's data."""


class Adapter:
    def __init__(self, owner: Owner, store: Store, pools: PoolAdmin) -> None:
        self._owner, self._store, self._pools = owner, store, pools
        self._watched: dict[str, _Watched] = {}
        self._next_listing = 0.0

    def step(self) -> None:
        now = time.monotonic()
        if now >= self._next_listing:
            self._list_resources()
            self._next_listing = now + _RETRY_INTERVAL
        if due := [name for name, watched in self._watched.items() if watched.due <= now]:
            self._adapt(due)
        next_due = min((watched.due for watched in self._watched.values()), default=now + LONGEST_WAIT)
        time.sleep(min(max(next_due - time.monotonic(), 0), LONGEST_WAIT))

    def _list_resources(self) -> None:
        earlier, self._watched = self._watched, {}
        for name in self._store.names():
            resource = self._store.get(name)
            if resource and resource.declared and resource.declared.adaptive:
                known = earlier.get(name)
                is_same = known and known.resource.uid == resource.uid
                self._watched[name] = known if known and is_same else _Watched(resource)
                self._watched[name].resource = resource

    def _adapt(self, names: list[str]) -> None:
        decisions, failures = [], []
        for name, pool in self._pools.inspect_all(names).items():
            watched = self._watched[name]
            watched.due = time.monotonic() + _RETRY_INTERVAL
            if isinstance(pool, RedisFailure):
                failures.append(pool)
            elif pool and (decision := self._decide(watched, pool)):
                decisions.append(decision)
        failures += [each for each in self._pools.adapt_all(decisions) if isinstance(each, RedisFailure)]
        if failures:
            report_error("redis", "adapt a limit", failures[0])

    def _decide(self, watched: _Watched, pool: PoolState) -> Decision | None:
        adaptation = pool.adaptation
        if not adaptation or pool.deleted or not self._owner.owns(pool):
            return None
        wait = seconds_until_due(pool, adaptation)
        watched.due = time.monotonic() + (wait or INTERVAL)
        if wait:
            watched.state = stored_state(adaptation)
            return None
        watched.state = next_state(pool, adaptation, watched.state, watched.resource.status)
        return Decision(pool.status.name, watched.state.limit, watched.state.encode(), adaptation)
