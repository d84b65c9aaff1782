"""Finds each busy pool's oldest holders. That reads all of its tickets, so it goes at a pace of its own."""

import threading
import time

from bulkheads.pool.admin import PoolAdmin
from bulkheads.pool.state import PoolState
from bulkheads.transport.failures import RedisFailure
from bulkheads_operator.decisions.holders import MAX_OLDEST_HOLDERS, Listing, listed_ids
from bulkheads_operator.loops.supervisor import LONGEST_WAIT
from bulkheads_operator.store import Store
from bulkheads_operator.telemetry import report_error

# No more statuses than this are written in a second.
_POOLS_PER_SECOND = 20
_TICKETS_PER_SECOND = 2000
_MIN_INTERVAL = 1.5


class HolderLister:
    def __init__(self, store: Store, pools: PoolAdmin) -> None:
        self._store = store
        self._pools = pools
        self._filled = threading.Condition()
        self._queued: dict[str, int] = {}
        self._listings: dict[str, Listing] = {}
        self._due: dict[str, float] = {}

    def consider(self, name: str, pool: PoolState | None) -> Listing | None:
        """Return the latest listing, and have another made if it is time."""
        with self._filled:
            if not (pool and pool.status.in_use):
                for kept in (self._queued, self._listings, self._due):
                    kept.pop(name, None)
            elif time.monotonic() >= self._due.setdefault(name, 0.0):
                self._queued[name] = pool.status.in_use + pool.status.queued
                self._filled.notify()
            return self._listings.get(name)

    def step(self) -> None:
        with self._filled:
            if not self._filled.wait_for(lambda: self._queued, LONGEST_WAIT):
                return
            name = next(iter(self._queued))
            tickets = self._queued.pop(name)
            self._due[name] = time.monotonic() + max(_MIN_INTERVAL, tickets / _TICKETS_PER_SECOND)
        try:
            self._list(name)
        except RedisFailure as failure:
            report_error("redis", "list a pool's holders", failure)
        time.sleep(1 / _POOLS_PER_SECOND)

    def _list(self, name: str) -> None:
        if resource := self._store.get(name):
            began = time.time()
            holders = self._pools.oldest_holders(name, MAX_OLDEST_HOLDERS)
            with self._filled:
                if name in self._due:
                    self._listings[name] = Listing(holders, began, listed_ids(resource.status))
