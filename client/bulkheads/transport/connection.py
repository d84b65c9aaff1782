"""One connection to one Redis server, which never blocks its user once it is open.

It speaks RESP3, so replies and published messages arrive on one socket, in the order in which Redis
made them.
"""

from __future__ import annotations

import codecs
import math
import os
import selectors
import socket
import ssl
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.credentials import UsernamePasswordCredentialProvider
from redis.retry import Retry

from bulkheads.transport.failures import RedisFailure, classify

Command = tuple[bytes | str | int, ...]
Settings = Mapping[str, Any]

pack_command: Callable[[Command], bytes] = hiredis.pack_command  # type: ignore[assignment]

REPLY_TIMEOUT = 1.5
"""Seconds of silence after which a server counts as unreachable."""

_READ_SIZE = 65536
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)

# A first connection would import modules. A child forked by another thread just then would wait for ever for
# their locks, so the imports are set off here.
redis.Connection()  # type: ignore[no-untyped-call]
codecs.lookup("idna")


def build_connection(settings: Settings, timeout: float = REPLY_TIMEOUT) -> Any:
    """Make a redis-py connection, not yet open, that only dials: once, with our timeout."""
    options = dict(settings)
    kind: Any = redis.SSLConnection if options.pop("ssl", False) else redis.Connection
    if "path" in options:
        kind = redis.UnixDomainSocketConnection
    else:
        options["socket_keepalive"] = True
    return kind(
        **options,
        socket_timeout=timeout,
        socket_connect_timeout=timeout,
        retry=Retry(NoBackoff(), 0),
        protocol=2,
        redis_connect_func=lambda _: None,
    )


def describe(settings: Settings) -> str:
    return str(settings.get("path") or f"{settings['host']}:{settings['port']}")


def ignore_progress() -> None:
    pass


class Connection:
    """Not thread-safe: its user serialises `send` and `read`, which is also what TLS needs."""

    def __init__(
        self,
        settings: Settings,
        timeout: float = REPLY_TIMEOUT,
        on_progress: Callable[[], None] = ignore_progress,
    ) -> None:
        """Connect and log in. This blocks, for up to `timeout` seconds at each step."""
        self.timeout = timeout
        self.address = describe(settings)
        self.server = ""
        """Changes when the data may have: the server restarted, or another took its place."""
        self.neighbours = ""
        """In a Cluster, the nodes of other shards, from which a slot can arrive with nothing lost."""
        self.server_started = -math.inf
        """When the server started, on the monotonic clock."""
        self.trusted_until = math.inf
        """After this instant, another server may have become the primary."""
        self.backlog = bytearray()
        self._reader = hiredis.Reader(notEnoughData=NotImplemented)
        self.socket, login = self._connect(settings)
        try:
            on_progress()
            for command in login:
                self.ask(*command)
                on_progress()
        except BaseException:
            self.close()
            raise

    def _connect(self, settings: Settings) -> tuple[socket.socket, list[Command]]:
        for option in _TLS_FILES:
            if (path := settings.get(option)) and not os.access(path, os.R_OK):
                raise RedisFailure(f"cannot read {path}, which {option} names", misconfigured=True)
        connection = build_connection(settings, self.timeout)
        try:
            login = _login(settings)
            connection.connect()
        except Exception as error:
            raise RedisFailure(
                f"cannot connect to Redis at {self.address}: {error}", misconfigured=not _is_outage(error)
            ) from None
        opened: socket.socket = connection._sock
        connection._sock = None
        opened.setblocking(False)
        return opened, login

    def send(self, data: bytes = b"") -> None:
        """Write what the socket takes now, and keep the rest in `backlog` for the next call."""
        backlog = self.backlog
        try:
            if data and not backlog:
                data = data[self.socket.send(data) :]
                if not data:
                    return
            backlog += data
            data = b""
            while backlog:
                del backlog[: self.socket.send(backlog)]
        except _WOULD_BLOCK:
            backlog += data
        except OSError as error:
            raise self._lost(error) from None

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

    def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        """Send commands and wait for all their replies. This blocks."""
        replies: list[Any] = []
        try:
            self.send(b"".join(map(pack_command, commands)))
        except RedisFailure:
            # A server that hung up may have said why: it wants a certificate, say.
            self.read()
            raise
        with selectors.DefaultSelector() as selector:
            selector.register(self.socket, self.interest)
            while len(replies) < len(commands):
                if not selector.select(self.timeout) and not selector.select(0):
                    raise self.timed_out()
                replies += self.read()
                self.send()
                selector.modify(self.socket, self.interest)
        return replies

    def ask(self, *command: bytes | str | int) -> Any:
        """Run one command, and raise if Redis refuses it. This blocks."""
        (reply,) = self.pipeline([command])
        if isinstance(reply, hiredis.ReplyError):
            raise classify(reply)[1]
        return reply

    def info(self, section: str) -> dict[str, str]:
        lines = self.ask("INFO", section).decode(errors="replace").splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    @property
    def interest(self) -> int:
        return selectors.EVENT_READ | (selectors.EVENT_WRITE if self.backlog else 0)

    def timed_out(self) -> RedisFailure:
        return RedisFailure(f"Redis at {self.address} did not answer in {self.timeout} s")

    def close(self) -> None:
        # No shutdown(): after a fork, that would end the parent's connection too.
        self.socket.close()

    def _lost(self, cause: object) -> RedisFailure:
        return RedisFailure(
            f"lost the connection to Redis at {self.address}: {cause}",
            misconfigured=isinstance(cause, hiredis.ProtocolError) or _is_tls_refusal(cause),
        )


def _login(settings: Settings) -> list[Command]:
    provider: Any = settings.get("credential_provider")
    if provider is None and (settings.get("username") or settings.get("password")):
        provider = UsernamePasswordCredentialProvider(settings.get("username"), settings.get("password"))
    commands: list[Command] = [("AUTH", *provider.get_credentials())] if provider else []
    name = settings.get("client_name")
    commands.append(("HELLO", 3, "SETNAME", name) if name else ("HELLO", 3))
    if database := int(settings.get("db", 0)):
        commands.append(("SELECT", database))
    return commands


def _is_tls_refusal(error: object) -> bool:
    ended = ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLSyscallError
    return isinstance(error, ssl.SSLError) and not isinstance(error, ended)


def _is_outage(error: BaseException) -> bool:
    """Tell a server that is away from a certificate, option or credential provider that is wrong."""
    is_away = isinstance(error, redis.ConnectionError | redis.TimeoutError)
    return is_away and not _is_tls_refusal(error.__cause__ or error.__context__)
