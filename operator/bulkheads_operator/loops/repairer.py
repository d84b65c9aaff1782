"""Writes the pools that differ from their resources. The checker and the override timer each have one."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from bulkheads.pool.admin import ABSENT, Change, PoolAdmin, UnreadablePool, Verdict
from bulkheads.pool.state import PoolState
from bulkheads.transport.failures import RedisFailure
from bulkheads_operator.decisions import plan
from bulkheads_operator.decisions.events import Event
from bulkheads_operator.decisions.resource import Resource
from bulkheads_operator.loops.publisher import Publisher
from bulkheads_operator.reader import Reader
from bulkheads_operator.store import OverrideStore, Store
from bulkheads_operator.telemetry import POOLS_REPAIRED, POOLS_RESTORED, log, report_error

# Whatever alters a pool may go on doing so.
_REPEAT_WARNING_AFTER = 60.0


@dataclass(frozen=True, slots=True)
class Look:
    """A pool, and what was known just before it was read."""

    resource: Resource | None
    pool: PoolState | UnreadablePool | None
    last_seen: PoolState | None = None


class Repairer:
    def __init__(
        self,
        owner: plan.Owner,
        store: Store,
        overrides: OverrideStore,
        reader: Reader,
        pools: PoolAdmin,
        publisher: Publisher,
    ) -> None:
        self._owner = owner
        self._store = store
        self._overrides = overrides
        self._reader = reader
        self._pools = pools
        self._publisher = publisher
        self._warned_at: dict[tuple[str, str], float] = {}

    def desired(self, name: str) -> Resource | None:
        """The resource under its override, as the stores have them."""
        return self._overrides.apply(self._store.get(name))

    def has_drifted(self, name: str, look: Look) -> bool:
        return self._plan(name, look.resource, look) is not None

    def repair(
        self, drifted: Mapping[str, Look], urgent: Collection[str] = ()
    ) -> dict[str, RedisFailure | None]:
        """Read the resources after the pools' revisions, so that a lagging replica's write cannot land.

        The `urgent` ones are not read if that is safe. Returns the failure, if any, for each name whose
        resource could be told.
        """
        resources = self._safe_unconfirmed(drifted, drifted.keys() & urgent)
        resources |= self._reader.read(drifted.keys() - resources.keys())
        resources |= self._safe_unconfirmed(drifted, drifted.keys() - resources.keys())
        changes, alterations, uids = [], {}, self._overrides.uids()
        for name, resource in resources.items():
            look = drifted[name]
            if not (change := self._plan(name, resource, look)):
                continue
            if resource and isinstance(look.pool, PoolState):
                alterations[name] = plan.alteration(self._owner, look.resource, resource, look.pool, uids)
            # Of two replicas' repairs only one is written, and so only one is reported.
            changes.append(replace(change, intent="repair") if alterations.get(name) else change)

        outcomes: dict[str, RedisFailure | None] = dict.fromkeys(resources)
        for change, verdict in zip(changes, self._pools.write_all(changes), strict=True):
            name, resource = change.name, resources[change.name]
            if isinstance(verdict, RedisFailure):
                report_error("redis", "write a pool", verdict)
                outcomes[name] = verdict
            elif resource and verdict is Verdict.REBUILT:
                self._warn(resource, "limits or an origin that could not be read")
            elif resource and verdict is Verdict.WRITTEN and (alteration := alterations.get(name)):
                self._warn(resource, alteration)
            elif verdict is Verdict.WRITTEN:
                _log_write(change)
            elif isinstance(unreadable := drifted[name].pool, UnreadablePool):
                outcomes[name] = unreadable
        return outcomes

    def _plan(self, name: str, resource: Resource | None, look: Look) -> Change | None:
        if isinstance(look.pool, UnreadablePool):
            return plan.plan_rebuild(self._owner, resource, look.last_seen) if resource else None
        if resource is None:
            return plan.plan_removal(self._owner, name, look.pool, self._store.get_deleted(name))
        return plan.plan_enforcement(self._owner, resource, look.pool, pool_was_seen=bool(look.last_seen))

    def _safe_unconfirmed(
        self, looks: Mapping[str, Look], names: Collection[str]
    ) -> dict[str, Resource | None]:
        """The stores' copies of those resources that need no confirmation."""
        safe = {}
        for name in names:
            resource, deleted, look = self.desired(name), self._store.get_deleted(name), looks[name]
            pool = None if isinstance(look.pool, UnreadablePool) else look.pool
            marks = {each.mark for each in self._overrides.of(name)}
            if plan.needs_no_confirmation(self._owner, resource, deleted, pool, look.last_seen, marks):
                safe[name] = resource
        return safe

    def _warn(self, resource: Resource, alteration: str) -> None:
        POOLS_REPAIRED.inc()
        now = time.monotonic()
        self._warned_at = {key: at for key, at in self._warned_at.items() if now < at + _REPEAT_WARNING_AFTER}
        if self._warned_at.setdefault((resource.name, alteration), now) == now:
            message = f"Repaired the pool, which something else had altered in Redis: it had {alteration}"
            self._publisher.announce(resource, Event("Warning", "PoolRepaired", message))


def _log_write(change: Change) -> None:
    context = {"bulkhead": change.name}
    if change.intent == "delete":
        log.info("%s: marked the pool as deleted", change.name, extra=context)
    elif change.intent == "restore" and change.revision == ABSENT:
        POOLS_RESTORED.inc()
        log.warning("%s: restored the pool, which Redis had lost", change.name, extra=context)
    else:
        log.debug("%s: wrote %s", change.name, change.limits, extra=context)
