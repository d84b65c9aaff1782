"""Which server has a key: the only one, the one that Sentinel names, or a shard of a Cluster."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from time import monotonic
from typing import Any, Self

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from bulkheads.transport.connection import REPLY_TIMEOUT, Connection, Settings, describe, ignore_progress
from bulkheads.transport.failures import RedisFailure

Node = tuple[str, int]
Progress = Callable[[], None]

_PRIMARY: Node = ("primary", 0)
_ID_LENGTH = 10
_FIRST_TIMEOUT = 1.0
_SHORT_TIMEOUT = 0.25
_SUSPECT_FOR = 5.0
_TRUST = 2.0


class Topology:
    """A standalone server. Only `route` and `redirect` are free of I/O."""

    confirm_interval: float | None = None
    """How often to call `confirm`. None where a primary stops taking writes by itself when it is replaced."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._on_progress: Progress = ignore_progress

    def __str__(self) -> str:
        return describe(self._settings)

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self._settings,)

    def fresh(self) -> Self:
        """Return a topology with the same settings, which has no sockets and has learnt nothing."""
        kind, arguments = self.__reduce__()
        return kind(*arguments)

    def close(self) -> None:
        """Close what it keeps open. This takes no lock and sends nothing, so a forked child may call it."""

    def route(self, key: bytes) -> Node:
        return _PRIMARY

    def primaries(self) -> set[Node]:
        return {_PRIMARY}

    def connect(self, node: Node, on_progress: Progress = ignore_progress) -> Connection:
        """Connect and log in, calling `on_progress` whenever a server answers. Raises only RedisFailure."""
        self._on_progress = on_progress
        try:
            return self._connect(node)
        except RedisFailure:
            raise
        except Exception as error:
            raise RedisFailure(
                f"the server does not answer as Redis does: {error!r}", misconfigured=True
            ) from None
        finally:
            self._on_progress = ignore_progress

    def _connect(self, node: Node) -> Connection:
        return self._open(self._settings)

    def redirect(self, key: bytes, source: Node, error: str) -> tuple[Node, bool]:
        """Follow a MOVED or ASK reply, and return the node that it names, and whether it is ASK."""
        raise RedisFailure(
            f"Redis at {self} is part of a Cluster: use a redis+cluster:// URL", misconfigured=True
        )

    def confirm(self, connection: Connection) -> None:
        """Move `trusted_until` forward, or raise RedisFailure if its server may no longer be the primary."""

    def _open(self, settings: Settings) -> Connection:
        connection = self._dial(settings)
        try:
            self._identify(connection, settings)
        except BaseException:
            connection.close()
            raise
        return connection

    def _dial(self, settings: Settings) -> Connection:
        return Connection(settings, REPLY_TIMEOUT, self._on_progress)

    def _identify(self, connection: Connection, settings: Settings) -> None:
        server = connection.info("server")
        connection.server = server.get("run_id", "")[:_ID_LENGTH]
        connection.server_started = monotonic() - float(server.get("uptime_in_seconds", math.inf))


class _ManyServers(Topology):
    """Dials take turns on one thread, so a silent server must not use up the time of the others' callers."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._suspect_until: dict[str, float] = {}

    def _dial(self, settings: Settings) -> Connection:
        address = describe(settings)
        is_suspect = monotonic() < self._suspect_until.get(address, -math.inf)
        try:
            connection = Connection(
                settings, _SHORT_TIMEOUT if is_suspect else _FIRST_TIMEOUT, self._on_progress
            )
        except RedisFailure:
            if not is_suspect:
                self._suspect_until[address] = monotonic() + _SUSPECT_FOR
            raise
        self._suspect_until.pop(address, None)
        connection.timeout = REPLY_TIMEOUT
        return connection


class SentinelTopology(_ManyServers):
    confirm_interval = 0.5

    def __init__(self, settings: Settings, sentinels: Sequence[Settings], service: str) -> None:
        super().__init__(settings)
        self._sentinels = list(sentinels)
        self._service = service
        self._last_named: Settings | None = None

    def __str__(self) -> str:
        return f"{self._service} through Sentinel at {', '.join(map(describe, self._sentinels))}"

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self._settings, self._sentinels, self._service)

    def _connect(self, node: Node) -> Connection:
        connection = self._open_primary()
        connection.trusted_until = monotonic() + _TRUST
        return connection

    def _open_primary(self) -> Connection:
        try:
            return self._open(self._ask_sentinels())
        except _NoSentinel:
            if self._last_named is None:
                raise
            return self._open(self._last_named)

    def confirm(self, connection: Connection) -> None:
        asked = monotonic()
        with suppress(_NoSentinel):
            if describe(self._ask_sentinels()) != connection.address:
                raise RedisFailure(f"Redis at {connection.address} is no longer the primary")
        connection.trusted_until = asked + _TRUST

    def _ask_sentinels(self) -> Settings:
        failures = []
        for sentinel in self._sentinels:
            try:
                with closing(self._dial(sentinel)) as connection:
                    address = connection.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._service)
                if not address:
                    raise RedisFailure(
                        f"the Sentinel at {connection.address} has no service {self._service!r}",
                        misconfigured=True,
                    )
            except RedisFailure as failure:
                failures.append(failure)
                continue
            self._sentinels = sorted(self._sentinels, key=lambda other: other is not sentinel)
            self._last_named = {**self._settings, "host": address[0].decode(), "port": int(address[1])}
            return self._last_named
        worst = max(failures, key=lambda failure: failure.misconfigured)
        raise _NoSentinel(f"no Sentinel named the primary: {worst}", misconfigured=worst.misconfigured)


class _NoSentinel(RedisFailure):
    pass


class ClusterTopology(_ManyServers):
    def __init__(
        self, settings: Settings, seeds: Sequence[Node], remap: Callable[[Node], Node] | None = None
    ) -> None:
        super().__init__(settings)
        self._seeds = list(seeds)
        self._known = list(seeds)
        self._address_remap = remap
        self._owners = [seeds[0]] * REDIS_CLUSTER_HASH_SLOTS

    def __str__(self) -> str:
        return "Cluster at " + ", ".join(f"{host}:{port}" for host, port in self._seeds)

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self._settings, self._seeds, self._address_remap)

    def _remap(self, node: Node) -> Node:
        return self._address_remap(node) if self._address_remap else node

    def route(self, key: bytes) -> Node:
        return self._owners[key_slot(key)]

    def primaries(self) -> set[Node]:
        self._learn_from_any(self._known)
        return set(self._owners)

    def _connect(self, node: Node) -> Connection:
        try:
            return self._open_node(node)
        except RedisFailure:
            # A replica may have taken over, which only the other nodes can tell.
            with suppress(RedisFailure):
                self._learn_from_any([other for other in self._known if other != node])
            raise

    def redirect(self, key: bytes, source: Node, error: str) -> tuple[Node, bool]:
        kind, _, address = error.split()
        host, _, port = address.rpartition(":")
        node = self._remap((host or source[0], int(port)))
        if kind == "MOVED":
            self._owners[key_slot(key)] = node
        return node, kind == "ASK"

    def _open_node(self, node: Node) -> Connection:
        return self._open({**self._settings, "host": node[0], "port": node[1]})

    def _learn_from_any(self, nodes: Sequence[Node]) -> None:
        failure = RedisFailure(f"no other node of the {self} is known")
        for node in nodes:
            try:
                self._open_node(node).close()
            except RedisFailure as error:
                failure = error
            else:
                return
        raise failure

    def _identify(self, connection: Connection, settings: Settings) -> None:
        super()._identify(connection, settings)
        own_id = connection.ask("CLUSTER", "MYID")
        known = {(settings["host"], settings["port"]): None}
        neighbours: set[str] = set()

        def locate(member: Sequence[Any]) -> Node:
            return self._remap((member[0].decode() if member[0] else settings["host"], member[1]))

        for first, last, *members in connection.ask("CLUSTER", "SLOTS"):
            self._owners[first : last + 1] = [locate(members[0])] * (last + 1 - first)
            known.update(dict.fromkeys(map(locate, members)))
            if all(member[2] != own_id for member in members):
                neighbours.update(member[2].decode()[:_ID_LENGTH] for member in members)
        self._known = list(known | dict.fromkeys(self._seeds))
        connection.server += "@" + own_id.decode()[:_ID_LENGTH]
        connection.neighbours = " ".join(neighbours)
