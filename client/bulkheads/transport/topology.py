"""Which server has a key. This is the standalone case, on which Sentinel and Cluster build."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any, Self

from bulkheads.transport.connection import Connection, checked, parse_info
from bulkheads.transport.dial import dial, ignore_progress
from bulkheads.transport.failures import RedisFailure, failure_from
from bulkheads.transport.sockets import Progress, Settings, describe

Node = tuple[str, int]

ID_LENGTH = 10
"""How much of a server's or node's id is kept, since each script call carries it."""

ASK_IDENTITY = ("INFO", "server")

_PRIMARY: Node = ("primary", 0)

_MOST_DIALS = 4
"""A Kubernetes Service may lead to a primary and to its replicas, and picks one for each connection."""


class Topology:
    """A standalone server.

    `connect`, `confirm` and `primaries` block, and raise only RedisFailure. One thread at a time may be in
    `connect` or `confirm`, while any other calls `route` and `redirect`.
    """

    confirm_interval: float | None = None
    """How often to call `confirm`. None where a primary that is replaced stops taking writes by itself."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def __str__(self) -> str:
        return describe(self._settings)

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self._settings,)

    def fresh(self) -> Self:
        """Return a topology with the same settings, which has no sockets and has learnt nothing."""
        kind, arguments = self.__reduce__()
        return kind(*arguments)

    def route(self, key: bytes) -> Node:
        return _PRIMARY

    def primaries(self) -> set[Node]:
        return {_PRIMARY}

    def connect(self, node: Node, on_progress: Progress = ignore_progress) -> Connection:
        """Connect and log in, calling `on_progress` on this thread whenever a server answers."""
        with self._only_redis_failures():
            return self._connect(node, on_progress)

    def confirm(self, connection: Connection) -> None:
        """Move `trusted_until` forward, or raise if the connection's server may no longer be the primary.

        It leaves the connection's socket alone, so another thread may be using that.
        """

    def redirect(self, key: bytes, source: Node, error_text: str) -> tuple[Node, bool]:
        """Follow a MOVED or ASK reply. Return the node that it names, and whether it is ASK."""
        raise RedisFailure(
            f"Redis at {self} is part of a Cluster: use a redis+cluster:// URL", misconfigured=True
        )

    def close(self) -> None:
        """Close the sockets that it keeps. Later calls open new ones.

        This takes no lock and sends nothing, so a forked child may call it.
        """

    def _connect(self, node: Node, on_progress: Progress) -> Connection:
        for dials_left in reversed(range(_MOST_DIALS)):
            connection, (identity,) = dial(self._settings, [ASK_IDENTITY], on_progress)
            if not (connection.is_replica and dials_left):
                break
            connection.close()
        with closing_on_error(connection):
            identify(connection, identity)
        return connection

    @contextmanager
    def _only_redis_failures(self) -> Iterator[None]:
        """What is left over: a reply of a shape that Redis never gives, or a process short of resources."""
        try:
            yield
        except RedisFailure:
            raise
        except Exception as error:
            raise failure_from(error, f"cannot use Redis at {self}") from None


def identify(connection: Connection, reply: Any) -> None:
    """Note on a connection what its server replied to ASK_IDENTITY."""
    server = parse_info(checked(reply))
    connection.server = server.get("run_id", "")[:ID_LENGTH]
    connection.server_started = monotonic() - float(server.get("uptime_in_seconds", math.inf))


@contextmanager
def closing_on_error(connection: Connection) -> Iterator[None]:
    try:
        yield
    except BaseException:
        connection.close()
        raise
