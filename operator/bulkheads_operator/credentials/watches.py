"""Wakes the keeper when something that it reads has changed. The keeper then reads it afresh."""

import threading
from collections.abc import Collection
from functools import partial
from http import HTTPStatus

from bulkheads_operator.cluster import ApiError
from bulkheads_operator.credentials.api import CredentialsApi, by_name
from bulkheads_operator.loops.supervisor import LONGEST_WAIT, Supervisor
from bulkheads_operator.telemetry import report_error

Watched = tuple[str, str]
"""A collection's path, and the name of one object in it, or "" for all."""

_RETRY_AFTER_ERROR = 1.0


class Watches:
    def __init__(self, api: CredentialsApi, supervisor: Supervisor) -> None:
        self.changed = threading.Event()
        self._api = api
        self._supervisor = supervisor
        self._wanted: Collection[Watched] = ()
        self._versions: dict[Watched, str] = {}

    def follow(self, wanted: Collection[Watched]) -> None:
        self._wanted = wanted
        for watched in wanted:
            if watched not in self._versions:
                self._versions[watched] = ""
                step = partial(self._step, watched)
                self._supervisor.start(f"watch {' '.join(watched)}", step, wait_at_stop=False)

    def _step(self, watched: Watched) -> None:
        pause = LONGEST_WAIT
        try:
            if watched in self._wanted:
                self._watch(watched)
        except ApiError as error:
            self._versions[watched], pause = "", _RETRY_AFTER_ERROR
            if error.code != HTTPStatus.GONE:
                report_error("kubernetes", f"watch {' '.join(watched)}", error)
        self._supervisor.stopping.wait(pause)

    def _watch(self, watched: Watched) -> None:
        path, name = watched
        selection = by_name(name) if name else {}
        if not self._versions[watched]:
            self._versions[watched] = self._api.present_version(path, selection)
            self.changed.set()  # Anything may have happened while nobody watched.
        for event_type, metadata in self._api.watch_metadata(path, self._versions[watched], selection):
            self._versions[watched] = metadata["resourceVersion"]
            if event_type != "BOOKMARK":
                self.changed.set()
