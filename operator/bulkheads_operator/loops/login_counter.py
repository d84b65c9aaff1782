"""Counts the logins that Redis refuses. A client with a wrong password leaves no other trace in any pool."""

import time
from pathlib import Path

from prometheus_client import Counter

from bulkheads.transport.caller import Caller
from bulkheads.transport.connection import Connection
from bulkheads.transport.failures import RedisFailure
from bulkheads.transport.target import topology_of
from bulkheads_operator.loops.supervisor import Supervisor
from bulkheads_operator.telemetry import REGISTRY, report_error

_INTERVAL = 2.0

_REFUSED_LOGINS = Counter(
    "bulkheads_redis_refused_logins", "Logins that Redis refused, whoever tried.", registry=REGISTRY
)


class LoginCounter:
    def __init__(self, redis_url: str | Path, supervisor: Supervisor) -> None:
        self._caller = Caller(topology_of(redis_url))
        self._stopping = supervisor.stopping
        self._started = time.monotonic()
        self._counts: dict[str, int] = {}
        """Each server's own count, for one run of it."""

    def step(self) -> None:
        try:
            self._caller.on_primaries(self._count)
        except RedisFailure as failure:
            report_error("redis", "count refused logins", failure)
        self._stopping.wait(_INTERVAL)

    def _count(self, connection: Connection) -> None:
        count = int(connection.info("stats").get("acl_access_denied_auth", 0))
        # What a server refused before this process started is not news.
        unseen = 0 if connection.server_started > self._started else count
        before, self._counts[connection.server] = self._counts.get(connection.server, unseen), count
        _REFUSED_LOGINS.inc(count - before if count >= before else count)  # CONFIG RESETSTAT lowers it.
