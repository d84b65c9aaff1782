"""A Redis Cluster: which node has each hash slot, learnt from every node that is dialled."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, Self

from hiredis import ReplyError
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from bulkheads.transport.connection import Command, Connection, checked
from bulkheads.transport.dial import dial_under_any_name, ignore_progress
from bulkheads.transport.failures import CLUSTER_IS_DOWN, RedisFailure
from bulkheads.transport.sockets import Progress, Settings
from bulkheads.transport.topology import ASK_IDENTITY, ID_LENGTH, Node, Topology, closing_on_error, identify

# Dials take turns on one thread, so a silent node must not use up the time of the other nodes' callers.
# Each gets less than REPLY_TIMEOUT, and one that has just been silent is a suspect, which gets much less.
_DIAL_TIMEOUT = 1.0
_SUSPECTS_DIAL_TIMEOUT = 0.25
_SUSPECT_FOR = 5.0

_SECOND_OPINIONS = 3
"""How many other nodes are tried after each failed dial. The next failure tries different ones."""


class ClusterTopology(Topology):
    def __init__(
        self, settings: Settings, seeds: Sequence[Node], remap: Callable[[Node], Node] | None = None
    ) -> None:
        """`seeds` are the nodes that the user named, and `remap` is redis-py's `address_remap`."""
        super().__init__(settings)
        self._seeds = list(seeds)
        self._remap = remap
        self._known = list(seeds)
        self._owners = [seeds[0]] * REDIS_CLUSTER_HASH_SLOTS
        self._suspect_until: dict[Node, float] = {}
        self._round_trip = 0.0
        self._last_key: bytes | None = None

    def __str__(self) -> str:
        return "Cluster at " + ", ".join(f"{host}:{port}" for host, port in self._seeds)

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self._settings, self._seeds, self._remap)

    def route(self, key: bytes) -> Node:
        self._last_key = key
        return self._owners[key_slot(key)]

    def primaries(self) -> set[Node]:
        with self._only_redis_failures():
            self._learn_from_any(self._known, ignore_progress)
        return set(self._owners)

    def redirect(self, key: bytes, source: Node, error_text: str) -> tuple[Node, bool]:
        with self._only_redis_failures():
            kind, _, address = error_text.split()
            host, _, port = address.rpartition(":")
            node = self._locate(host, int(port), source)
        if kind == "MOVED":
            self._owners[key_slot(key)] = node
        return node, kind == "ASK"

    def _connect(self, node: Node, on_progress: Progress) -> Connection:
        try:
            return self._open(node, on_progress)
        except RedisFailure:
            # A replica may have taken over, which only the other nodes can tell.
            others = [other for other in self._known if other != node]
            with suppress(RedisFailure):
                self._learn_from_any(others[:_SECOND_OPINIONS], on_progress)
            raise

    def _learn_from_any(self, nodes: Sequence[Node], on_progress: Progress) -> None:
        failure = RedisFailure(f"no other node of the {self} is known")
        for node in nodes:
            try:
                self._open(node, on_progress).close()
            except RedisFailure as error:
                failure = error
                self._known = [*(other for other in self._known if other != node), node]
            else:
                return
        raise failure

    def _open(self, node: Node, on_progress: Progress) -> Connection:
        questions: list[Command] = [ASK_IDENTITY, ("CLUSTER", "MYID"), ("CLUSTER", "SLOTS")]
        if self._last_key:
            # A node that is cut off from the others goes on naming itself as the owner of its slots. Any
            # command on any key shows that it is, and this one needs no more rights than a pool does.
            questions.append(("HGET", self._last_key, ""))
        connection, (identity, own_id, slots, *read) = self._dial(node, questions, on_progress)
        with closing_on_error(connection):
            if read and str(read[0]).startswith(CLUSTER_IS_DOWN):
                checked(read[0])
            identify(connection, identity)
            checked(slots)
            if isinstance(own_id, ReplyError):
                own_id = _find_own_id(connection)
                on_progress()
            self._learn_slots(node, slots)
            connection.server += "@" + own_id.decode()[:ID_LENGTH]
            connection.neighbours = _neighbours(own_id, slots)
        return connection

    def _dial(
        self, node: Node, questions: Sequence[Command], on_progress: Progress
    ) -> tuple[Connection, list[Any]]:
        began = monotonic()
        is_suspect = began < self._suspect_until.get(node, -math.inf)
        timeout = _DIAL_TIMEOUT
        if is_suspect:
            timeout = min(timeout, _SUSPECTS_DIAL_TIMEOUT + 2 * self._round_trip)
        settings = {**self._settings, "host": node[0], "port": node[1]}
        names = [host for host, _ in self._seeds]
        try:
            connection, replies = dial_under_any_name(settings, names, questions, on_progress, timeout)
        except RedisFailure:
            if not is_suspect and monotonic() - began >= timeout:
                self._suspect_until[node] = monotonic() + _SUSPECT_FOR
            raise
        self._suspect_until.pop(node, None)
        self._round_trip = connection.round_trip
        return connection, replies

    def _learn_slots(self, source: Node, slots: Sequence[Any]) -> None:
        """Each row of CLUSTER SLOTS is a first and last slot, a primary and its replicas."""
        known = [source]
        for first, last, *members in slots:
            nodes = [self._locate((host or b"").decode(), port, source) for host, port, *_ in members]
            self._owners[first : last + 1] = [nodes[0]] * (last + 1 - first)
            known += nodes
        self._known = list(dict.fromkeys(known + self._seeds))

    def _locate(self, host: str, port: int, source: Node) -> Node:
        """Where to dial a node that `source` has named. No host means the source's own."""
        node = (host or source[0], port)
        return self._remap(node) if self._remap else node


def _find_own_id(connection: Connection) -> bytes:
    """For Redis Enterprise, which has no CLUSTER MYID. Each line begins with an id, an address and flags."""
    for line in connection.ask("CLUSTER", "NODES").splitlines():
        node_id, _, flags, *_ = line.split()
        if b"myself" in flags.split(b","):
            return bytes(node_id)
    raise RedisFailure(f"Redis at {connection.address} does not say which node it is", misconfigured=True)


def _neighbours(own_id: bytes, slots: Sequence[Any]) -> str:
    shards = [{node_id for _, _, node_id, *_ in members} for _, _, *members in slots]
    others = {node_id for shard in shards if own_id not in shard for node_id in shard}
    return " ".join(node_id.decode()[:ID_LENGTH] for node_id in others)
