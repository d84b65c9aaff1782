"""Feeds the stores from kopf's watch. With only `on.event`, kopf adds no finalizer and no annotation."""

import asyncio
import itertools
import os
import time
from contextlib import suppress
from typing import Any

import kopf

from bulkheads_operator.cluster import Cluster
from bulkheads_operator.connection import kopf_session
from bulkheads_operator.decisions.resource import API_VERSION, Override, Resource
from bulkheads_operator.loops.supervisor import LONGEST_WAIT, Supervisor
from bulkheads_operator.store import OverrideStore, Store
from bulkheads_operator.telemetry import report_error

NAME = "watch"
_RETRY_SECONDS = 2.0


class Watcher:
    def __init__(
        self, cluster: Cluster, store: Store, overrides: OverrideStore, supervisor: Supervisor
    ) -> None:
        self._cluster = cluster
        self._store = store
        self._overrides = overrides
        self._supervisor = supervisor
        self._next_login = 0.0
        # Without it, kopf names itself after the user, and fails if the uid is not in /etc/passwd.
        os.environ.setdefault("POD_ID", "bulkheads-operator")

    def step(self) -> None:
        """Run kopf until it gives up. The other loops go on restoring pools meanwhile."""
        try:
            asyncio.run(self._watch())
        except Exception as error:
            report_error("kubernetes", "watch the Bulkheads", repr(error))
        self._supervisor.stopping.wait(_RETRY_SECONDS)

    async def _watch(self) -> None:
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry, retries=1)(self._log_in)
        kopf.on.event(API_VERSION, Resource.PLURAL, registry=registry)(self._on_bulkhead)
        # kopf looks for a CRD only as it starts, so it starts again when this changes.
        if with_overrides := self._overrides.is_readable:
            kopf.on.event(API_VERSION, Override.PLURAL, registry=registry)(self._on_override)
        operator = asyncio.create_task(
            kopf.operator(
                registry=registry,
                settings=_settings(),
                standalone=True,
                clusterwide=not self._cluster.namespaces,
                namespaces=self._cluster.namespaces,
            )
        )
        while with_overrides == self._overrides.is_readable and not (
            operator.done() or self._supervisor.stopping.is_set()
        ):
            self._supervisor.heartbeat(NAME)
            await asyncio.wait([operator], timeout=LONGEST_WAIT)
        operator.cancel()
        with suppress(asyncio.CancelledError):
            await operator

    async def _on_bulkhead(self, event: Any, **_: Any) -> None:
        self._store.update(Resource.from_body(event["object"]), deleted=event["type"] == "DELETED")

    async def _on_override(self, event: Any, **_: Any) -> None:
        self._overrides.update(Override.from_body(event["object"]), deleted=event["type"] == "DELETED")

    async def _log_in(self, **_: Any) -> kopf.AiohttpSession:
        """Called again after each 401. kopf's own login would prefer a service account to KUBECONFIG."""
        await asyncio.sleep(self._next_login - time.monotonic())
        self._next_login = time.monotonic() + _RETRY_SECONDS
        return kopf_session()


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # it would need cluster-wide rights on CRDs and namespaces
    settings.posting.enabled = False
    settings.watching.chunk_size = 200
    settings.watching.connect_timeout = settings.networking.connect_timeout = 5
    settings.networking.request_timeout = 30
    settings.networking.error_backoffs = itertools.repeat(_RETRY_SECONDS)
    # An idle worker keeps its object's last body in memory, and delays the exit.
    settings.queueing.idle_timeout = 0.5
    settings.process.ultimate_exiting_timeout = None
    return settings
