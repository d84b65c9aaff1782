"""Writes status and Events at a bounded rate: conditions first, then Events, then use counts."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from bulkheads_operator.cluster import ApiError, Cluster, timestamp
from bulkheads_operator.decisions.damping import Damper
from bulkheads_operator.decisions.events import Event, events_for
from bulkheads_operator.decisions.formats import fit_message
from bulkheads_operator.decisions.holders import Listing
from bulkheads_operator.decisions.resource import Json, Object, Resource
from bulkheads_operator.decisions.status import Finding, desired_status, only_use_differs, use_write_gap
from bulkheads_operator.loops.supervisor import LONGEST_WAIT
from bulkheads_operator.store import Store
from bulkheads_operator.telemetry import STATUS_WRITES, log, report_error

WRITERS = 3

_WRITE_GAP = 1 / 200
_USE_WRITE_GAP = 1 / 19  # with both of its ends, a second then holds 20
_PAUSE_AFTER_ERROR = 0.5
_MAX_QUEUED_EVENTS = 20_000


class Publisher:
    """`step` may run in several threads. A write that fails is dropped: the next check offers it again."""

    def __init__(self, cluster: Cluster, store: Store, replicas: int) -> None:
        self._cluster = cluster
        self._store = store
        self._replicas = replicas
        self._use_write_gap = _USE_WRITE_GAP * replicas
        self._changed = threading.Condition()
        # A name keeps its place when a newer status replaces its own, so each gets its turn.
        self._conditions: dict[str, tuple[Resource, Json]] = {}
        self._uses: dict[str, tuple[Resource, Json]] = {}
        self._events: deque[tuple[Object, Event, str]] = deque(maxlen=_MAX_QUEUED_EVENTS)
        # The generation that each status reports, so that an edit's Event can say what it changed.
        self._enforced: dict[str, Resource] = {}
        self._use_due: dict[str, float] = {}
        self._damper = Damper()
        self._next_write = self._next_use_write = 0.0

    def offer(self, finding: Finding, listing: Listing | None) -> None:
        resource = finding.resource
        if resource.generation == resource.enforced_generation:
            self._enforced[resource.name] = resource
        held_back = self._damper.holds_back(finding, time.monotonic())
        status = resource.status if held_back else desired_status(finding, timestamp(), listing)
        with self._changed:
            wanted = self._queue_for(resource, status)
            if wanted is not None:
                if not wanted:
                    self._changed.notify_all()
                wanted[resource.name] = resource, status
            self._withdraw(resource.name, keep=wanted)

    def announce(self, subject: Object, event: Event) -> None:
        """Log an Event, and queue it."""
        event = replace(event, message=fit_message(event.message))
        level = logging.WARNING if event.type == "Warning" else logging.INFO
        is_bulkhead = isinstance(subject, Resource)
        context = {"bulkhead" if is_bulkhead else "override": subject.name, "reason": event.reason}
        label = subject.name if is_bulkhead else f"override {subject.name}"
        log.log(level, "%s: %s", label, event.message, extra=context)
        with self._changed:
            self._events.append((subject, event, timestamp()))

    def forget(self, name: str) -> None:
        self._damper.forget(name)
        self._enforced.pop(name, None)
        self._use_due.pop(name, None)
        with self._changed:
            self._withdraw(name)

    def step(self) -> None:
        with self._changed:
            write = self._take()
        try:
            if write:
                write()
        except ApiError as error:
            report_error("kubernetes", "write a status or an Event", error)
            # A refusal may be about one namespace only, and must not hold up the others.
            if not 400 <= error.code < 429:
                self._next_write = time.monotonic() + _PAUSE_AFTER_ERROR

    def _queue_for(self, resource: Resource, status: Json) -> dict[str, tuple[Resource, Json]] | None:
        if status == resource.status:
            return None
        if not only_use_differs(resource.status, status):
            return self._conditions
        return self._uses if time.monotonic() >= self._use_due.get(resource.name, 0) else None

    def _withdraw(self, name: str, keep: object = None) -> None:
        for waiting in (self._conditions, self._uses):
            if waiting is not keep:
                waiting.pop(name, None)

    def _take(self) -> Callable[[], None] | None:
        now = time.monotonic()
        due = self._next_write
        if not (self._conditions or self._events):
            due = max(due, self._next_use_write) if self._uses else now + LONGEST_WAIT
        if due > now:
            self._changed.wait(min(due - now, LONGEST_WAIT))
            return None
        if self._events and not self._conditions:
            self._next_write = now + _WRITE_GAP
            return partial(self._cluster.post_event, *self._events.popleft())
        waiting = self._conditions or self._uses
        resource, status = waiting.pop(next(iter(waiting)))
        current = self._store.get(resource.name)
        if current is None or current.version != resource.version:
            return None
        self._next_write = now + _WRITE_GAP
        if waiting is self._uses:
            self._next_use_write = now + self._use_write_gap
            self._use_due[resource.name] = now + use_write_gap(resource) * self._replicas
        return partial(self._write_status, resource, status)

    def _write_status(self, resource: Resource, status: Json) -> None:
        earlier = self._enforced.get(resource.name)
        if not (written := self._cluster.replace_status(resource, status)):
            return
        STATUS_WRITES.inc()
        if written.generation == written.enforced_generation:
            self._enforced[resource.name] = written
        self._store.update(written)
        self._damper.note_written(resource.name, status)
        for event in events_for(resource, status, earlier):
            self.announce(resource, event)
