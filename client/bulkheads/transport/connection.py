"""One connection to one Redis server, which never blocks its user unless a method says so.

It speaks RESP3, so replies and published messages arrive on one socket, in the order in which Redis
made them.
"""

import math
import selectors
import socket
import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import hiredis

from bulkheads.transport.failures import RedisFailure, classify, is_tls_rejection
from bulkheads.transport.sockets import wait_for_sockets

Command = tuple[bytes | str | int, ...]

pack_command: Callable[[Command], bytes] = hiredis.pack_command  # type: ignore[assignment]

REPLY_TIMEOUT = 1.5
"""Seconds of silence after which a server counts as unreachable."""

_READ_SIZE = 65536
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class ConnectionLost(RedisFailure):
    """The connection ended, or carried something that is not RESP."""


class Connection:
    """Not thread-safe: its user serialises `send` and `read`, which is also what TLS needs."""

    def __init__(self, opened: socket.socket, address: str) -> None:
        """`dial` makes one from settings."""
        self.socket = opened
        self.address = address
        self.server = ""
        """Changes when the data may have: the server restarted, or another took its place."""
        self.neighbours = ""
        """In a Cluster, the nodes of other shards, from which a slot can arrive with nothing lost."""
        self.server_started = -math.inf
        """When the server started, on the monotonic clock, give or take a second."""
        self.is_replica = False
        """As the server said at the login."""
        self.trusted_until = math.inf
        """After this instant, another server may have become the primary."""
        self.round_trip = math.inf
        """How many seconds the login took. It is infinite until the login is done."""
        self.reply_timeout = REPLY_TIMEOUT
        """The seconds of silence that `pipeline` and `ask` put up with."""
        self.backlog = bytearray()
        self._reader = hiredis.Reader(notEnoughData=NotImplemented)

    def send(self, data: bytes = b"") -> None:
        """Write what the socket takes now, and keep the rest in `backlog` for the next call."""
        backlog = self.backlog
        if data and not backlog:
            if (sent := self._write(data)) == len(data):
                return
            data = data[sent:]
        backlog += data
        while backlog and (sent := self._write(backlog)):
            del backlog[:sent]

    def read(self) -> list[Any]:
        """Return the replies and messages that have arrived. Error replies are `hiredis.ReplyError`s."""
        reader, messages = self._reader, []
        try:
            # This is more than a TLS record, so nothing stays hidden from a selector.
            data = self.socket.recv(_READ_SIZE)
            if not data:
                raise self._lost("the server closed it")
            reader.feed(data)
            while (message := reader.gets()) is not NotImplemented:
                messages.append(message)
        except _WOULD_BLOCK:
            pass
        except (OSError, hiredis.ProtocolError) as error:
            raise self._lost(error) from None
        return messages

    def stream(self, commands: Sequence[Command], timeout: float = REPLY_TIMEOUT) -> Iterator[Any]:
        """Send commands, and yield each reply as it comes. This blocks, for up to `timeout` s of silence."""
        awaited = len(commands)
        try:
            self.send(b"".join(map(pack_command, commands)))
        except ConnectionLost:
            # A server that hung up may have said why: it is full, say, or wants a certificate.
            yield from self.read()
            raise
        while awaited > 0:
            if not wait_for([self], timeout):
                raise self.timed_out(timeout)
            replies = self.read()
            yield from replies
            awaited -= len(replies)
            self.send()

    def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        """Send commands and wait for all their replies. This blocks."""
        return list(self.stream(commands, self.reply_timeout))

    def ask(self, *command: bytes | str | int) -> Any:
        """Run one command, and raise if Redis refuses it. This blocks."""
        return checked(self.pipeline([command])[0])

    def info(self, section: str) -> dict[str, str]:
        return parse_info(self.ask("INFO", section))

    @property
    def interest(self) -> int:
        return selectors.EVENT_READ | (selectors.EVENT_WRITE if self.backlog else 0)

    def timed_out(self, timeout: float = REPLY_TIMEOUT) -> RedisFailure:
        return RedisFailure(f"Redis at {self.address} did not answer in {timeout:.2g} s")

    def close(self) -> None:
        # No shutdown(): after a fork, that would end the parent's connection too.
        with suppress(OSError):
            self.socket.close()

    def _write(self, data: bytes | bytearray) -> int:
        try:
            return self.socket.send(data)
        except _WOULD_BLOCK:
            return 0
        except OSError as error:
            raise self._lost(error) from None

    def _lost(self, cause: object) -> ConnectionLost:
        # Once a login has shown that both sides fit, garbled bytes are an accident.
        is_logging_in = self.round_trip == math.inf
        is_mismatch = isinstance(cause, hiredis.ProtocolError) or is_tls_rejection(cause)
        return ConnectionLost(
            f"lost the connection to Redis at {self.address}: {cause}",
            misconfigured=is_logging_in and is_mismatch,
        )


def checked(reply: Any) -> Any:
    """Return a reply, or raise RedisFailure if it is an error."""
    if isinstance(reply, hiredis.ReplyError):
        _, failure = classify(reply)
        raise failure
    return reply


def parse_info(reply: bytes) -> dict[str, str]:
    lines = reply.decode(errors="replace").splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


def wait_for(connections: Sequence[Connection], timeout: float) -> bool:
    """Wait until one of them can be read, or can take some of its backlog. Return whether one can."""
    readers = [each.socket for each in connections]
    return wait_for_sockets(readers, [each.socket for each in connections if each.backlog], timeout)
