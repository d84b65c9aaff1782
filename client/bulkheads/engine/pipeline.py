"""An open connection to a Redis node, and the commands in flight on it. All that node's sessions share it."""

import socket
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from hiredis import PushNotification, ReplyError

from bulkheads.engine.batch import Batch
from bulkheads.pool.messages import SessionCodec
from bulkheads.pool.scripts import SCRIPTS
from bulkheads.transport.connection import Connection, pack_command
from bulkheads.transport.failures import RedisFailure, classify
from bulkheads.transport.topology import Node as Address

_EXCHANGE, _RESTATE = SCRIPTS["exchange"], SCRIPTS["restate"]
_ASKING = pack_command(("ASKING",))


class Recipient(Protocol):
    """A session, as a pipeline sees it."""

    codec: SessionCodec
    pipeline: Pipeline | None

    def on_reply(self, batch: Batch, reply: Any, now: float) -> None: ...

    def on_error(self, pipeline: Pipeline, batch: Batch, error: ReplyError, now: float) -> None: ...

    def on_message(self, channel: bytes, message: bytes, now: float) -> None: ...

    def detach(self, now: float) -> None:
        """What it sent may be lost, and it is no longer subscribed."""


class Pipeline:
    def __init__(self, address: Address, connection: Connection, ask_for_tending: Callable[[], None]) -> None:
        self.address = address
        self.connection = connection
        # `close` only shuts the socket down: its descriptor must outlive every reader that waits on it.
        weakref.finalize(self, connection.close).atexit = False
        self.broken: RedisFailure | None = None
        """Why it cannot be used any more. Its node then closes it."""
        self.has_answered = False
        """Its node clears this, to learn whether Redis has answered since."""
        # For each command in flight: its session and batch, and whether it is the batch's script.
        self.expected: deque[tuple[Recipient | None, Batch | None, bool]] = deque()
        self._ask_for_tending = ask_for_tending
        self._subscribers: dict[bytes, Recipient] = {}
        self._refused_subscribers: set[Recipient] = set()
        """A full Redis 8 takes no subscription. These hear only in replies, and ask again with each batch."""
        self._scripts_loading = 0
        server, neighbours = connection.server.encode(), connection.neighbours.encode()
        # For each of the two scripts: its SHA, and the arguments that describe this connection.
        self._for_exchange = _EXCHANGE.sha.encode(), (server,)
        self._for_restatement = _RESTATE.sha.encode(), (server, neighbours)

    def attach(self, session: Recipient) -> None:
        """From now on it is detached if the connection closes, even before it has subscribed."""
        self._subscribers[session.codec.channel] = session
        session.pipeline = self

    def send(self, session: Recipient, batch: Batch, asking: bool) -> None:
        """`asking` is for a Cluster node that is still importing the pool's keys."""
        prefix = _ASKING if asking else b""
        must_subscribe = batch.first_index == 0 or session in self._refused_subscribers
        data = self._subscribe(session, batch, prefix) if must_subscribe else b""
        if asking:
            self.expected.append((session, batch, False))
        self.expected.append((session, batch, True))
        sha, server = self._for_exchange if batch.first_index is None else self._for_restatement
        command = (b"EVALSHA", sha, b"2", *session.codec.keys, *server, *batch.arguments)
        self.write(data + prefix + pack_command(command))

    def _subscribe(self, session: Recipient, batch: Batch, prefix: bytes) -> bytes:
        self._refused_subscribers.discard(session)
        data = b""
        for channel in session.codec.channels():
            self._subscribers[channel] = session
            self.expected += [(session, batch, False)] * (2 if prefix else 1)
            data += prefix + pack_command(("SSUBSCRIBE", channel))
        return data

    def load_scripts(self) -> None:
        if not self._scripts_loading:
            for each in (_EXCHANGE, _RESTATE):
                self._scripts_loading += 1
                self.expected.append((None, None, False))
                self.write(pack_command(("SCRIPT", "LOAD", each.source)))

    def write(self, data: bytes = b"") -> None:
        if self.broken:
            return
        had_backlog = bool(self.connection.backlog)
        try:
            self.connection.send(data)
        except RedisFailure as failure:
            self.break_off(failure)
        if had_backlog or self.connection.backlog:
            # Whether the socket has to be watched for room to write may have changed.
            self._ask_for_tending()

    def read(self, now: float) -> dict[Recipient, None]:
        """Deliver what has arrived, and return the sessions that it concerned."""
        concerned: dict[Recipient, None] = {}
        connection = self.connection
        if now > connection.trusted_until:
            self.break_off(RedisFailure(f"Redis at {connection.address} may no longer be the primary"))
        elif connection.backlog:
            self.write()
        try:
            messages = [] if self.broken else connection.read()
        except RedisFailure as failure:
            self.break_off(failure)
            return concerned
        for message in messages:
            if type(message) is PushNotification and message[0] != b"ssubscribe":
                session = self._on_push(message, now)
            else:
                self.has_answered = True
                session, batch, is_script = self.expected.popleft()
                if session is None or batch is None:
                    self._on_script_loaded(message)
                elif type(message) is ReplyError:
                    if not is_script and str(message).startswith("OOM"):
                        self._refused_subscribers.add(session)
                    else:
                        session.on_error(self, batch, message, now)
                elif is_script:
                    session.on_reply(batch, message, now)
            if session is not None:
                concerned[session] = None
        return concerned

    def _on_push(self, message: Any, now: float) -> Recipient | None:
        kind = message[0]
        session = self._subscribers.get(message[1]) if kind in (b"smessage", b"sunsubscribe") else None
        if session is None or session.pipeline is not self:
            return None
        if kind == b"smessage":
            session.on_message(message[1], message[2], now)
        else:
            session.detach(now)
        return session

    def _on_script_loaded(self, reply: object) -> None:
        self._scripts_loading -= 1
        if isinstance(reply, ReplyError):
            self.break_off(classify(reply)[1])

    def break_off(self, failure: RedisFailure) -> None:
        self.broken = self.broken or failure
        self._ask_for_tending()

    def close(self, now: float) -> None:
        self.broken = self.broken or RedisFailure("the connection was closed")
        with suppress(OSError, ValueError):
            self.connection.socket.shutdown(socket.SHUT_RDWR)
        for session in self._subscribers.values():
            if session.pipeline is self:
                session.detach(now)
