"""The fast path: an edit goes to Redis in one call, behind no other work."""

from bulkheads.pool.admin import PoolAdmin
from bulkheads_operator.decisions.plan import Owner
from bulkheads_operator.loops.supervisor import LONGEST_WAIT
from bulkheads_operator.store import OverrideStore, Store
from bulkheads_operator.work_queue import WorkQueue


class Resizer:
    def __init__(
        self,
        owner: Owner,
        store: Store,
        overrides: OverrideStore,
        to_resize: WorkQueue,
        to_check: WorkQueue,
        pools: PoolAdmin,
    ) -> None:
        self._owner = owner
        self._store = store
        self._overrides = overrides
        self._to_resize = to_resize
        self._to_check = to_check
        self._pools = pools

    def step(self) -> None:
        names = self._to_resize.take(LONGEST_WAIT)
        resources = filter(None, map(self._overrides.apply, map(self._store.get, names)))
        # Redis takes these only over a lower generation of the same uid, under the same override.
        # So a late one does no harm.
        self._pools.write_all(list(filter(None, map(self._owner.change_to, resources))))
        # The checker reports the outcome, and takes over from a write that failed.
        self._to_check.add_all(names)
