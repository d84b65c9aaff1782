"""Which Redis and which namespace a process uses."""

import os
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any, Self

from bulkheads.api.local_backend import LocalBackend
from bulkheads.api.pickling import OnePerProcess
from bulkheads.api.redis_backend import RedisBackend
from bulkheads.pool.identity import pod_namespace
from bulkheads.spec import check_namespace
from bulkheads.transport.target import (
    LOCAL_SCHEME,
    URL_FILE_VARIABLE,
    URL_VARIABLE,
    topology_of,
    url_from_environment,
)

NAMESPACE_VARIABLE = "BULKHEADS_NAMESPACE"

_default_clients: dict[str | Path, Client] = {}


def default_namespace() -> str:
    """BULKHEADS_NAMESPACE, else the pod's namespace, else `default`."""
    return check_namespace(os.environ.get(NAMESPACE_VARIABLE, "").strip() or pod_namespace() or "default")


def declared_name(name: str, declared: Collection[str]) -> str | None:
    """Which of the Bulkheads in users' YAML a `namespace/name` stands for, outside a cluster."""
    if name in declared:
        return name
    namespace, _, short_name = name.partition("/")
    if os.environ.get(NAMESPACE_VARIABLE, "").strip() or namespace != default_namespace():
        return None
    # The YAML says `namespace: shop` and the code says only "payments", because its pod runs in shop.
    namesakes = [each for each in declared if each.endswith(f"/{short_name}")]
    return namesakes[0] if len(namesakes) == 1 else None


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

    With the URL `local:PATH`, bulkheads run inside this process, with the limits in that file or folder.
    """

    def __init__(self, redis: object, *, namespace: str | None = None) -> None:
        self._namespace = None if namespace is None else check_namespace(namespace)
        self._backend: RedisBackend | LocalBackend
        if isinstance(redis, str) and redis.startswith(LOCAL_SCHEME):
            self._backend = LocalBackend(redis, self.namespace, declared_name)
        else:
            self._backend = RedisBackend(topology_of(redis))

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
        return f"<Client of {self._backend}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return OnePerProcess(
            self, partial(Client, self._backend.target, namespace=self._namespace)
        ).__reduce__()
