"""The URL `local:PATH`: every bulkhead runs inside this process, with the limits in a YAML file or folder."""

import os
from collections.abc import Callable, Collection
from functools import partial

from bulkheads.errors import BulkheadNotFoundError
from bulkheads.local.gate import LocalGate
from bulkheads.local.rules import LocalPool
from bulkheads.runtime.threads import log
from bulkheads.status import Status
from bulkheads.transport.target import LOCAL_SCHEME
from bulkheads.waiting.instant_gate import InstantGate
from bulkheads.waiting.ticket import Gate
lazy from bulkheads.manifests import read_manifests


class LocalBackend:
    """`match` picks the declared name that a bulkhead's name stands for."""

    def __init__(self, url: str, namespace: str, match: Callable[[str, Collection[str]], str | None]) -> None:

        if not (path := url.removeprefix(LOCAL_SCHEME)):
            raise ValueError(f"{LOCAL_SCHEME} needs the path of a YAML file or folder, as in local:k8s/")
        path = os.path.abspath(os.path.expanduser(path))
        self.target = f"{LOCAL_SCHEME}{path}"
        self._match = match
        declared = read_manifests([path], namespace).limits
        self._gates = {name: LocalGate(LocalPool(name, limits)) for name, limits in declared.items()}
        self._has_warned = False

    def gate(self, name: str) -> Gate:
        return self._find(name) or InstantGate(name, partial(self._not_found, name))

    def status(self, name: str) -> Status:
        if gate := self._find(name):
            return gate.status()
        raise self._not_found(name)

    def close(self) -> None:
        """It has no connection, and no other process waits for its permits."""

    def __str__(self) -> str:
        return self.target

    def _find(self, name: str) -> LocalGate | None:
        if not self._has_warned:
            self._has_warned = True
            log.warning("%s uses no Redis, so its limits hold in this process only", self.target)
        declared = self._match(name, self._gates)
        return self._gates[declared] if declared else None

    def _not_found(self, name: str) -> BulkheadNotFoundError:
        error = BulkheadNotFoundError(name)
        error.add_note(f"{self.target} declares only {', '.join(self._gates):.500}.")
        return error
