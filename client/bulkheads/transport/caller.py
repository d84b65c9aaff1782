"""Blocking, pipelined script calls, for work that is not on a permit's path."""

import hashlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import hiredis

from bulkheads.runtime import greenlets
from bulkheads.transport.connection import REPLY_TIMEOUT, Command, Connection
from bulkheads.transport.failures import RedisFailure, Remedy, classify
from bulkheads.transport.topology import Node, Topology

_PIPELINE_LENGTH = 100
_RETRY_PAUSE = 0.02
_FEWEST_ATTEMPTS = 4
"""Enough for a redirection and for loading the scripts, however long each attempt takes."""

_REUSED_TIMEOUT = 0.4


class Script:
    """Lua whose first two arguments are the `server` and `neighbours` of the connection that it runs on."""

    def __init__(self, source: bytes) -> None:
        self.source = source
        self.sha = hashlib.sha1(source, usedforsecurity=False).hexdigest()


@dataclass
class ScriptCall:
    """A call that is safe to run twice. `result` becomes its reply, or a RedisFailure."""

    script: Script
    keys: Sequence[bytes]
    arguments: Command = ()
    result: Any = None
    asked_to: Node | None = None


class Caller:
    """Thread-safe: calls take turns on one connection for each node."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._connections: dict[Node, Connection] = {}
        self._lock = threading.Lock()
        self._last_failures: dict[Node, tuple[float, RedisFailure]] = {}

    def run(self, calls: Sequence[ScriptCall]) -> None:
        """Fill in each call's `result`. A node that fails costs one timeout, not one for each call."""
        failed: dict[Node, RedisFailure] = {}
        for start in range(0, len(calls), _PIPELINE_LENGTH):
            remaining = calls[start : start + _PIPELINE_LENGTH]
            give_up, attempts = time.monotonic() + REPLY_TIMEOUT, 1
            while remaining := self._attempt(remaining, failed):
                if attempts >= _FEWEST_ATTEMPTS and time.monotonic() >= give_up:
                    break
                attempts += 1
                time.sleep(_RETRY_PAUSE)

    def on_primaries[T](self, action: Callable[[Connection], T]) -> list[T]:
        return [self._use(node, action) for node in self._topology.primaries()]

    def scan(self, pattern: str) -> Iterator[bytes]:
        for node in self._topology.primaries():
            cursor = b"0"
            while True:
                command = ("SCAN", cursor, "MATCH", pattern, "COUNT", 1000)
                cursor, keys = self._use(node, lambda connection: connection.ask(*command))  # noqa: B023
                yield from keys
                if cursor == b"0":
                    break

    def close(self) -> None:
        for node in list(self._connections):
            self._drop(node)
        self._topology.close()

    def _attempt(self, calls: Sequence[ScriptCall], failed: dict[Node, RedisFailure]) -> list[ScriptCall]:
        """Run the calls once, and return those that are worth another try."""
        by_node: dict[Node, list[ScriptCall]] = defaultdict(list)
        for call in calls:
            by_node[call.asked_to or self._topology.route(call.keys[0])].append(call)
        again = []
        for node, group in by_node.items():
            if node not in failed:
                try:
                    again += self._use(node, lambda connection: self._send(connection, node, group))  # noqa: B023
                    continue
                except RedisFailure as failure:
                    failed[node] = failure
            for call in group:
                call.result, call.asked_to = failed[node], None
            again += [call for call in group if self._topology.route(call.keys[0]) not in failed]
        return again

    def _send(self, connection: Connection, node: Node, calls: Sequence[ScriptCall]) -> list[ScriptCall]:
        commands: list[Command] = []
        positions = []
        for call in calls:
            if call.asked_to:
                commands.append(("ASKING",))
            positions.append(len(commands))
            head: Command = ("EVALSHA", call.script.sha, len(call.keys), *call.keys)
            commands.append((*head, connection.server, connection.neighbours, *call.arguments))
        replies = connection.pipeline(commands)

        again, missing = [], set()
        for call, position in zip(calls, positions, strict=True):
            call.result = reply = replies[position]
            if not isinstance(reply, hiredis.ReplyError):
                continue
            remedy, call.result = classify(reply)
            if remedy is Remedy.RECONNECT:
                raise call.result
            if remedy is Remedy.LOAD_SCRIPTS:
                missing.add(call.script)
            elif remedy is Remedy.REDIRECT:
                target, is_ask = self._topology.redirect(call.keys[0], node, str(reply))
                call.asked_to = target if is_ask else None
            elif remedy is Remedy.NONE:
                continue
            again.append(call)
        for script in missing:
            connection.ask("SCRIPT", "LOAD", script.source)
        return again

    def _use[T](self, node: Node, action: Callable[[Connection], T]) -> T:
        asked = time.monotonic()
        with greenlets.holding(self._lock):
            # Threads that queued behind a failure share it, or each would add a timeout of its own.
            if (last := self._last_failures.get(node)) and last[0] > asked:
                raise RedisFailure(str(last[1]), misconfigured=last[1].misconfigured)
            try:
                return self._connect_and_act(node, action)
            except RedisFailure as failure:
                self._last_failures[node] = time.monotonic(), failure
                raise

    def _connect_and_act[T](self, node: Node, action: Callable[[Connection], T]) -> T:
        self._drop_if_superseded(node)
        if connection := self._connections.get(node):
            # It may have ended, or been forgotten by a middlebox, so it gets less time than a new one.
            connection.reply_timeout = min(_REUSED_TIMEOUT + 2 * connection.round_trip, REPLY_TIMEOUT)
            try:
                return self._act(node, connection, action)
            except RedisFailure:
                # The topology's own connections have been idle for as long.
                self._topology.close()
        connection = self._connections[node] = self._topology.connect(node)
        return self._act(node, connection, action)

    def _act[T](self, node: Node, connection: Connection, action: Callable[[Connection], T]) -> T:
        try:
            return action(connection)
        except BaseException:
            self._drop(node)
            raise

    def _drop_if_superseded(self, node: Node) -> None:
        connection = self._connections.get(node)
        # The trust must last until the reply comes.
        if connection and connection.trusted_until < time.monotonic() + REPLY_TIMEOUT:
            try:
                self._topology.confirm(connection)
            except RedisFailure:
                self._drop(node)
                self._topology.close()

    def _drop(self, node: Node) -> None:
        if connection := self._connections.pop(node, None):
            connection.close()
