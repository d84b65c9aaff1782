"""A Redis whose URL is in a file, so that its password can change under a running process."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from bulkheads.transport.cluster import ClusterTopology
from bulkheads.transport.connection import Connection
from bulkheads.transport.dial import ignore_progress
from bulkheads.transport.failures import RedisFailure
from bulkheads.transport.sockets import Progress
from bulkheads.transport.topology import Node, Topology

_MAX_BYTES = 1 << 20
"""A URL may carry a bundle of certificate authorities."""


class UrlFileTopology(Topology):
    """Reads the file again at each connect, and stands for the topology of the last good URL in it."""

    def __init__(self, path: Path, parse: Callable[[str], Topology], url: str | None = None) -> None:
        """Without `url` it reads the file, and raises ValueError unless that holds one."""
        super().__init__({})
        self._path = path.absolute()
        self._parse = parse
        self._url = self._read() if url is None else url
        self._adopt(self._url)

    def __str__(self) -> str:
        return str(self._current)

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self._path, self._parse, self._url)

    def route(self, key: bytes) -> Node:
        return self._current.route(key)

    def primaries(self) -> set[Node]:
        if isinstance(self._current, ClusterTopology):  # Only a Cluster connects in order to answer.
            self._refresh()
        return self._current.primaries()

    def connect(self, node: Node, on_progress: Progress = ignore_progress) -> Connection:
        problem = self._refresh()
        try:
            return self._current.connect(node, on_progress)
        except RedisFailure as failure:
            if problem:
                cause = f"{failure} (with an earlier URL, because {problem})"
                raise RedisFailure(cause, misconfigured=failure.misconfigured) from None
            raise

    def confirm(self, connection: Connection) -> None:
        self._current.confirm(connection)

    def redirect(self, key: bytes, source: Node, error_text: str) -> tuple[Node, bool]:
        return self._current.redirect(key, source, error_text)

    def close(self) -> None:
        self._current.close()

    def _refresh(self) -> str | None:
        """Returns what is wrong with the file. It may be half written, so the last URL stays in use."""
        try:
            if (url := self._read()) != self._url:
                outdated = self._current
                self._adopt(url)
                outdated.close()
        except ValueError as error:
            return str(error)
        return None

    def _adopt(self, url: str) -> None:
        try:
            self._current = self._parse(url)
        except ValueError as error:
            raise ValueError(f"in {self._path}, {error}") from None
        self._url, self.confirm_interval = url, self._current.confirm_interval

    def _read(self) -> str:
        try:
            with self._path.open("rb") as file:
                content = file.read(_MAX_BYTES + 1)
            if len(content) > _MAX_BYTES:
                raise ValueError(f"{self._path} is over 1 MiB, so it is not a Redis URL")
            url = content.decode("utf-8-sig").strip()
        except OSError as error:
            raise ValueError(f"cannot read the Redis URL from {self._path}: {error.strerror}") from None
        except UnicodeError:
            raise ValueError(f"{self._path} is not UTF-8 text, so it is not a Redis URL") from None
        if not url:
            raise ValueError(f"{self._path} is empty: it must hold the Redis URL")
        return url
