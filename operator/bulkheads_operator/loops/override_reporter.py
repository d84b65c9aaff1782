"""Writes each override's status and Events, from the status of its Bulkhead."""

import time

from bulkheads_operator.cluster import ApiError, Cluster
from bulkheads_operator.decisions.events import events_for_override
from bulkheads_operator.decisions.overrides import desired_status, is_reported_ended
from bulkheads_operator.decisions.resource import Json, Override
from bulkheads_operator.loops.publisher import Publisher
from bulkheads_operator.loops.supervisor import LONGEST_WAIT, Supervisor
from bulkheads_operator.reader import Reader
from bulkheads_operator.store import OverrideStore, Store
from bulkheads_operator.telemetry import STATUS_WRITES, report_error

NAME = "report-overrides"
_PAUSE_AFTER_ERROR = 2.0
_LAST_SECONDS = 2.0


class OverrideReporter:
    def __init__(
        self,
        cluster: Cluster,
        store: Store,
        overrides: OverrideStore,
        reader: Reader,
        publisher: Publisher,
        supervisor: Supervisor,
    ) -> None:
        self._cluster = cluster
        self._store = store
        self._overrides = overrides
        self._reader = reader
        self._publisher = publisher
        self._supervisor = supervisor

    def step(self) -> None:
        pause = LONGEST_WAIT
        current = [each for each in self._overrides.all() if not is_reported_ended(each)]
        outdated = [each for each in current if self._desired_status(each) != each.status]
        # The timer will not stop to ask, so an extension that the watch missed must be found before.
        ending = [each for each in current if 0 < each.until - time.time() < _LAST_SECONDS]
        # The stores may lag: a Bulkhead that came in the same file as its override is not missing.
        confirmed = self._reader.read({each.bulkhead for each in outdated + ending if each.bulkhead})
        for override in outdated:
            try:
                if override.bulkhead in confirmed or override.spec_error:
                    self._write(override)
            except ApiError as error:
                report_error("kubernetes", "write an override's status", error)
                pause = _PAUSE_AFTER_ERROR
            self._supervisor.heartbeat(NAME)
        self._overrides.forget_long_deleted()
        self._supervisor.stopping.wait(pause)

    def _desired_status(self, override: Override) -> Json:
        bulkhead = self._overrides.apply(self._store.get(override.bulkhead))
        return desired_status(override, bulkhead, time.time())

    def _write(self, override: Override) -> None:
        status = self._desired_status(override)
        if status == override.status or self._overrides.get(override.name) != override:
            return
        if written := self._cluster.replace_status(override, status):
            STATUS_WRITES.inc()
            self._overrides.update(written)
            for event in events_for_override(override, status):
                self._publisher.announce(override, event)
