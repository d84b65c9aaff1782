"""Which Redis and which namespace a process uses."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import Any, Self

from bulkheads.api.pickling import OnePerProcess
from bulkheads.api.redis_backend import RedisBackend
from bulkheads.pool.identity import pod_namespace
from bulkheads.spec import check_namespace
from bulkheads.transport.target import URL_FILE_VARIABLE, URL_VARIABLE, topology_of, url_from_environment

NAMESPACE_VARIABLE = "BULKHEADS_NAMESPACE"

_default_clients: dict[str | Path, Client] = {}


def default_namespace() -> str:
    """BULKHEADS_NAMESPACE, else the pod's namespace, else `default`."""
    return check_namespace(os.environ.get(NAMESPACE_VARIABLE, "").strip() or pod_namespace() or "default")


def default_client() -> Client:
    url = url_from_environment()
    try:
        return _default_clients.get(url) or _default_clients.setdefault(url, Client(url))
    except ValueError as error:
        variable = URL_FILE_VARIABLE if isinstance(url, Path) else URL_VARIABLE
        raise ValueError(f"{variable}: {error}") from None


class Client:
    """For programs that do not use BULKHEADS_REDIS_URL and BULKHEADS_NAMESPACE. Share one per Redis.

    `redis` is a URL, the `pathlib.Path` of a file that holds one and is read again at each connect, or a
    redis-py client. Only the client's address and login are read: it is never used or closed, and its
    retries and timeouts do not matter. No connection is opened until the first call.
    """

    def __init__(self, redis: object, *, namespace: str | None = None) -> None:
        self._backend = RedisBackend(topology_of(redis))
        self._namespace = None if namespace is None else check_namespace(namespace)

    @property
    def namespace(self) -> str:
        """The namespace of bulkheads whose names have none."""
        return self._namespace or default_namespace()

    def close(self) -> None:
        """Release all permits, which then read as lost, and disconnect. A later call connects again."""
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client of Redis {self._backend.topology}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return OnePerProcess(
            self, partial(Client, self._backend.topology, namespace=self._namespace)
        ).__reduce__()
