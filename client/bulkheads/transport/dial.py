"""Connecting to one server and logging in, with a single round trip after TCP and TLS."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from bulkheads.transport.connection import REPLY_TIMEOUT, Command, Connection, ConnectionLost, checked
from bulkheads.transport.failures import RedisFailure, failure_from
from bulkheads.transport.sockets import (
    CertifiedForAnotherName,
    Progress,
    Settings,
    describe,
    open_socket,
    speaks_tls,
)


def ignore_progress() -> None:
    pass


def dial(
    settings: Settings,
    questions: Sequence[Command],
    on_progress: Progress = ignore_progress,
    timeout: float = REPLY_TIMEOUT,
) -> tuple[Connection, list[Any]]:
    """Return a connection and the replies to `questions`, which travel with the login and may be errors.

    This blocks, for up to `timeout` seconds at each step, and calls `on_progress` after each.
    """
    login = _login_commands(settings)
    connection = Connection(open_socket(settings, timeout, on_progress), describe(settings))
    began = monotonic()
    replies: list[Any] = []
    try:
        for reply in connection.stream([*login, *questions], timeout):
            replies.append(checked(reply) if len(replies) < len(login) else reply)
            on_progress()
    except BaseException as error:
        connection.close()
        # A TLS port hangs up on plain text. So does a proxy whose Redis is down, which is only an outage.
        is_plain_tcp = settings.get("ssl") is False
        if isinstance(error, ConnectionLost) and not replies and is_plain_tcp and speaks_tls(settings):
            raise RedisFailure(
                f"Redis at {connection.address} uses TLS: write rediss:// for redis://", misconfigured=True
            ) from None
        raise
    connection.round_trip = monotonic() - began
    connection.is_replica = any(
        isinstance(reply, dict) and reply.get(b"role") == b"replica" for reply in replies[: len(login)]
    )
    return connection, replies[len(login) :]


def dial_under_any_name(
    settings: Settings,
    other_names: Iterable[str],
    questions: Sequence[Command],
    on_progress: Progress,
    timeout: float = REPLY_TIMEOUT,
) -> tuple[Connection, list[Any]]:
    """Dial an address that a server announced. Its certificate may have a name from the URL instead."""
    *names, last_name = dict.fromkeys((settings["host"], *other_names))
    for name in names:
        with suppress(CertifiedForAnotherName):
            return dial({**settings, "certified_name": name}, questions, on_progress, timeout)
    return dial({**settings, "certified_name": last_name}, questions, on_progress, timeout)


def _login_commands(settings: Settings) -> list[Command]:
    commands: list[Command] = []
    if credentials := _credentials(settings):
        commands.append(("AUTH", *credentials))
    name = settings.get("client_name")
    commands.append(("HELLO", 3, "SETNAME", name) if name else ("HELLO", 3))
    if database := int(settings.get("db", 0)):
        commands.append(("SELECT", database))
    return commands


def _credentials(settings: Settings) -> Command:
    if provider := settings.get("credential_provider"):
        try:
            return tuple(provider.get_credentials())
        except Exception as error:
            raise failure_from(error, "the credential provider failed") from None
    username, password = settings.get("username"), settings.get("password")
    if username:
        return username, password or ""
    return (password,) if password else ()
