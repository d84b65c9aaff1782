"""The latest known version of each Bulkhead."""

import threading
import time
from collections.abc import Callable

from bulkheads_operator.decisions.resource import Resource


class Store:
    """Thread-safe. It may lag, so it decides no write to a pool except that of a higher generation.

    It calls `on_edit` with the name of a resource whose generation rose, and `on_other_change` with that of
    one that appeared, was deleted, was replaced, or went back to a lower generation. Neither may block.
    """

    def __init__(self, *, on_edit: Callable[[str], None], on_other_change: Callable[[str], None]) -> None:
        self._on_edit = on_edit
        self._on_other_change = on_other_change
        self._lock = threading.RLock()
        self._resources: dict[str, Resource] = {}
        self._deleted: dict[str, Resource] = {}
        self._changed_at: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._resources)

    def get(self, name: str) -> Resource | None:
        return self._resources.get(name)

    def get_deleted(self, name: str) -> Resource | None:
        """The last version of a deleted resource, until `forget_deleted`."""
        return self._deleted.get(name)

    def forget_deleted(self, resource: Resource) -> None:
        with self._lock:
            if self._deleted.get(resource.name) is resource:
                del self._deleted[resource.name], self._changed_at[resource.name]

    def names(self) -> set[str]:
        """Those of deleted resources too."""
        with self._lock:
            return {*self._resources, *self._deleted}

    def update(self, resource: Resource, *, deleted: bool = False) -> None:
        """Take in a version that may arrive late, as from the watch."""
        with self._lock:
            known, known_deleted = self.get(resource.name), self.get_deleted(resource.name)
            if known_deleted and known_deleted.uid == resource.uid:
                return
            if known is None or known.version < resource.version:
                self._put(resource)
            if deleted and self._resources[resource.name].uid == resource.uid:
                self._remove(resource.name)

    def correct(self, name: str, resource: Resource | None, read_began: float) -> None:
        """Take in what a read found. That is the truth, unless the name has changed since the read began."""
        with self._lock:
            if self._changed_at.get(name, read_began) > read_began:
                if resource:
                    self.update(resource)
            elif resource:
                # Even a lower version is right: etcd may have been restored from a backup.
                self._put(resource)
            elif name in self._resources:
                self._remove(name)

    def _put(self, resource: Resource) -> None:
        name, known = resource.name, self.get(resource.name)
        self._resources[name], self._changed_at[name] = resource, time.monotonic()
        self._deleted.pop(name, None)
        if known is None or known.uid != resource.uid or known.generation > resource.generation:
            self._on_other_change(name)
        elif known.generation < resource.generation:
            self._on_edit(name)

    def _remove(self, name: str) -> None:
        # The time outlives the resource, so that a read which began earlier cannot bring it back.
        self._deleted[name], self._changed_at[name] = self._resources[name], time.monotonic()
        del self._resources[name]
        self._on_other_change(name)
