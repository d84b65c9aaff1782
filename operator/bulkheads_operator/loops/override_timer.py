"""Starts and ends overrides on time, behind no pass over all the pools."""

import time

from bulkheads.pool.admin import PoolAdmin
from bulkheads.pool.state import PoolState
from bulkheads_operator.loops.repairer import Look, Repairer
from bulkheads_operator.loops.supervisor import LONGEST_WAIT
from bulkheads_operator.store import OverrideStore
from bulkheads_operator.work_queue import WorkQueue


class OverrideTimer:
    def __init__(
        self,
        overrides: OverrideStore,
        overridden: WorkQueue,
        to_check: WorkQueue,
        pools: PoolAdmin,
        repairer: Repairer,
    ) -> None:
        self._overrides = overrides
        self._overridden = overridden
        self._to_check = to_check
        self._pools = pools
        self._repairer = repairer
        self._done_until = time.time()

    def step(self) -> None:
        running = [each for each in self._overrides.all() if each.until > self._done_until]
        names = self._overridden.take(min([LONGEST_WAIT, *(each.until - time.time() for each in running)]))
        self._done_until = time.time()
        expired = {each.bulkhead for each in running if each.until <= self._done_until}

        resources = {name: resource for name in names | expired if (resource := self._repairer.desired(name))}
        looks = {
            name: Look(resources[name], pool)
            for name, pool in self._pools.inspect_all(resources).items()
            if isinstance(pool, PoolState)
        }
        drifted = {name: look for name, look in looks.items() if self._repairer.has_drifted(name, look)}
        self._repairer.repair(drifted, urgent=expired)
        # The checker reports the outcome, and takes over where the pool is missing or the write failed.
        self._to_check.add_all(resources)
