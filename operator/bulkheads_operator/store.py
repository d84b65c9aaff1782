"""The latest known version of each Bulkhead, and of each BulkheadOverride."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from bulkheads_operator.decisions.overrides import has_ended, newest_running
from bulkheads_operator.decisions.resource import Object, Override, Resource

# Longer than any request that began before a deletion can take.
_DELETED_OVERRIDE_SECONDS = 120.0


class Versions[T: Object](ABC):
    """Thread-safe. It takes in what the watch, lists and writes report, in whatever order they arrive."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._resources: dict[str, T] = {}
        self._deleted: dict[str, T] = {}
        self._changed_at: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._resources)

    def get(self, name: str) -> T | None:
        return self._resources.get(name)

    def get_deleted(self, name: str) -> T | None:
        """The last version of a deleted resource, until `forget_deleted`."""
        return self._deleted.get(name)

    def forget_deleted(self, resource: T) -> None:
        with self._lock:
            if self._deleted.get(resource.name) is resource:
                del self._deleted[resource.name], self._changed_at[resource.name]

    def names(self) -> set[str]:
        """Those of deleted resources too."""
        with self._lock:
            return {*self._resources, *self._deleted}

    def update(self, resource: T, *, deleted: bool = False) -> None:
        """Take in a version that may arrive late, as from the watch."""
        with self._lock:
            known, known_deleted = self.get(resource.name), self.get_deleted(resource.name)
            if known_deleted and known_deleted.uid == resource.uid:
                return
            if known is None or known.version < resource.version:
                self._put(resource)
            if deleted and self._resources[resource.name].uid == resource.uid:
                self._remove(resource.name)

    def correct(self, name: str, resource: T | None, read_began: float) -> None:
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

    @abstractmethod
    def _on_change(self, name: str, old: T | None, new: T | None) -> None:
        """Called with the lock held."""

    def _put(self, resource: T) -> None:
        name, known = resource.name, self.get(resource.name)
        self._resources[name], self._changed_at[name] = resource, time.monotonic()
        self._deleted.pop(name, None)
        self._on_change(name, known, resource)

    def _remove(self, name: str) -> None:
        # The time outlives the resource, so that a read which began earlier cannot bring it back.
        self._deleted[name], self._changed_at[name] = self._resources[name], time.monotonic()
        self._on_change(name, self._resources.pop(name), None)


class Store(Versions[Resource]):
    """It may lag, so it decides no write to a pool except that of a higher generation.

    It calls `on_edit` with the name of a resource whose generation rose, and `on_other_change` with that of
    one that appeared, was deleted, was replaced, or went back to a lower generation. Neither may block.
    """

    def __init__(self, *, on_edit: Callable[[str], None], on_other_change: Callable[[str], None]) -> None:
        super().__init__()
        self._on_edit = on_edit
        self._on_other_change = on_other_change

    def _on_change(self, name: str, old: Resource | None, new: Resource | None) -> None:
        if old is None or new is None or old.uid != new.uid or old.generation > new.generation:
            self._on_other_change(name)
        elif old.generation < new.generation:
            self._on_edit(name)


class OverrideStore(Versions[Override]):
    """It calls `on_edit` with the name of each Bulkhead whose overrides changed. That may not block."""

    def __init__(self, *, on_edit: Callable[[str], None]) -> None:
        super().__init__()
        self.is_readable = True
        """False while their CRD, or the right to read them, is missing."""
        self._on_edit = on_edit
        self._by_bulkhead: dict[str, dict[str, Override]] = {}

    def all(self) -> list[Override]:
        with self._lock:
            return list(self._resources.values())

    def uids(self) -> set[str]:
        """Those of recently deleted ones too."""
        with self._lock:
            return {each.uid for each in (*self._resources.values(), *self._deleted.values())}

    def of(self, bulkhead: str) -> list[Override]:
        with self._lock:
            return list(self._by_bulkhead.get(bulkhead, {}).values())

    def apply(self, resource: Resource | None) -> Resource | None:
        """The resource under the override that is to be in force now, if there is one."""
        if resource is None or resource.name not in self._by_bulkhead:
            return resource
        overrides, now = self.of(resource.name), time.time()
        last_end = max((each.until for each in overrides if not has_ended(each, now)), default=0.0)
        return resource.under(newest_running(overrides, now), last_end)

    def forget_long_deleted(self) -> None:
        horizon = time.monotonic() - _DELETED_OVERRIDE_SECONDS
        with self._lock:
            for name, override in list(self._deleted.items()):
                if self._changed_at[name] < horizon:
                    self.forget_deleted(override)

    def _on_change(self, name: str, old: Override | None, new: Override | None) -> None:
        # The new one goes in first, so that `apply` never finds its Bulkhead missing from the index.
        if new:
            self._by_bulkhead.setdefault(new.bulkhead, {})[name] = new
        if old and (new is None or new.bulkhead != old.bulkhead):
            del self._by_bulkhead[old.bulkhead][name]
            if not self._by_bulkhead[old.bulkhead]:
                del self._by_bulkhead[old.bulkhead]
        if (old and old.mark) != (new and new.mark):
            for each in (old, new):
                if each and each.bulkhead:
                    self._on_edit(each.bulkhead)
