"""Opening a socket to a server, with TLS if its settings ask for it. redis-py applies the options."""

import codecs
import errno
import os
import select
import socket
import ssl
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import redis

from bulkheads.transport.failures import RedisFailure, failure_from, is_tls_rejection

Settings = Mapping[str, Any]
"""Where and as whom to connect, under redis-py's names. `certified_name` is ours: see `_start_tls`."""

Progress = Callable[[], None]

_LONGEST_TLS_SILENCE = 1.25
"""Less than REPLY_TIMEOUT, so that a server which has no TLS is found out before it counts as an outage."""

_PROBE_TIMEOUT = 0.6
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_NAME_MISMATCHES = (62, 64)  # OpenSSL's X509_V_ERR_HOSTNAME_MISMATCH and X509_V_ERR_IP_ADDRESS_MISMATCH

# A first connection would import modules. A child forked by another thread just then would wait for ever for
# their locks, so the imports are set off here.
redis.Connection()  # type: ignore[no-untyped-call]
codecs.lookup("idna")


class CertifiedForAnotherName(RedisFailure):
    """The server's certificate is trusted, but does not have the name that was expected."""


def describe(settings: Settings) -> str:
    return str(settings.get("path") or f"{settings['host']}:{settings['port']}")


def check_settings(settings: Settings) -> None:
    """Raise ValueError for settings with which no server could be reached."""
    try:
        if settings.get("ssl"):
            _tls_wrapper(settings, _LONGEST_TLS_SILENCE)
        if "path" not in settings and not 0 < int(settings["port"]) < 65536:
            raise ValueError("the port is out of range")
    except (TypeError, ValueError, redis.RedisError) as error:
        raise ValueError(f"the Redis settings are not valid: {error}") from None


def open_socket(settings: Settings, timeout: float, on_progress: Progress) -> socket.socket:
    """Connect, and return a non-blocking socket. This blocks, for up to `timeout` seconds at each step."""
    for option in _TLS_FILES:
        if (path := settings.get(option)) and not os.access(path, os.R_OK):
            raise RedisFailure(f"cannot read {path}, which {option} names", misconfigured=True)
    try:
        opened = _connect(settings, timeout)
    except OSError as error:
        raise RedisFailure(
            f"cannot connect to Redis at {describe(settings)}: {error}",
            misconfigured="path" in settings and _is_wrong_path(error),
        ) from None
    on_progress()
    if settings.get("ssl"):
        opened = _start_tls(opened, settings, timeout, on_progress)
        on_progress()
    opened.setblocking(False)
    return opened


def wait_for_sockets(
    readers: Sequence[socket.socket], writers: Sequence[socket.socket], timeout: float
) -> bool:
    """Wait until one of them is ready, and return whether one is.

    Unlike a selector this needs no descriptor, so it works in a process that has run out of them.
    """
    try:
        if not hasattr(select, "poll"):  # eventlet removes it
            return any(select.select(readers, writers, [], timeout))
        poller = select.poll()
        for each in {*readers, *writers}:
            poller.register(
                each, (select.POLLIN if each in readers else 0) | (select.POLLOUT if each in writers else 0)
            )
        # The second look is for a process that was itself paused for the whole timeout.
        return bool(poller.poll(timeout * 1000) or poller.poll(0))
    except (OSError, ValueError) as error:  # A socket that was closed meanwhile causes the ValueError.
        raise RedisFailure(f"cannot wait for Redis: {error}") from None


def speaks_tls(settings: Settings) -> bool:
    """Whether a TLS handshake gets an answer. Nothing is sent over it, so the certificate does not matter."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    try:
        with _connect(settings, _PROBE_TIMEOUT) as plain:
            context.wrap_socket(plain, server_hostname=settings["host"]).close()
    except OSError as error:
        return is_tls_rejection(error) and "alert" in str(error)
    return True


def _speaks_plain_text(settings: Settings, timeout: float, on_progress: Progress) -> bool:
    """Whether a PING without TLS gets a reply, be it only one that asks for a password."""
    try:
        with _connect(settings, timeout) as plain:
            on_progress()
            plain.sendall(b"PING\r\n")
            return plain.recv(64).startswith((b"+PONG", b"-NOAUTH", b"-NOPERM"))
    except OSError:
        return False


def _connect(settings: Settings, timeout: float) -> socket.socket:
    timeouts = {"socket_timeout": timeout, "socket_connect_timeout": timeout}
    kind: Any
    if "path" in settings:
        kind, where = redis.UnixDomainSocketConnection, {"path": settings["path"]}
    else:
        kind = redis.Connection
        where = {"host": settings["host"], "port": settings["port"], "socket_keepalive": True}
    opened: socket.socket = kind(**where, **timeouts)._connect()
    return opened


def _start_tls(
    plain: socket.socket, settings: Settings, timeout: float, on_progress: Progress
) -> socket.socket:
    """The certificate must have `certified_name` if the settings give one, and else the host's name."""
    address, timeout = describe(settings), min(timeout, _LONGEST_TLS_SILENCE)
    try:
        return _shake_hands(plain, settings, timeout, on_progress)
    except Exception as error:
        plain.close()
        failure = failure_from(error, f"cannot start TLS with Redis at {address}")
        if isinstance(error, ssl.SSLCertVerificationError):
            if error.verify_code in _NAME_MISMATCHES:
                failure = CertifiedForAnotherName(str(failure), misconfigured=True)
        # A Redis without TLS takes the handshake for the start of a command, and mostly waits for the rest.
        elif _speaks_plain_text(settings, timeout / 2, on_progress):
            failure = RedisFailure(
                f"Redis at {address} does not use TLS: write redis:// for rediss://, or name its TLS port",
                misconfigured=True,
            )
        raise failure from None


def _shake_hands(
    plain: socket.socket, settings: Settings, timeout: float, on_progress: Progress
) -> ssl.SSLSocket:
    """redis-py gives a whole handshake one timeout. Here each of its round trips gets one."""
    wrapper = _tls_wrapper(settings, timeout)
    if settings.get("ssl_validate_ocsp") or settings.get("ssl_validate_ocsp_stapled"):
        # redis-py makes these checks only after a handshake of its own.
        checked: ssl.SSLSocket = wrapper._wrap_socket_with_ssl(plain)
        return checked
    # Wrapping a socket that is not connected starts no handshake, and yields the context for the options.
    with socket.socket() as unconnected, wrapper._wrap_socket_with_ssl(unconnected) as wrapped:
        context: ssl.SSLContext = wrapped.context
    secured = context.wrap_socket(plain, server_hostname=wrapper.host, do_handshake_on_connect=False)
    try:
        secured.setblocking(False)
        while not _continue_handshake(secured, timeout):
            on_progress()
    except BaseException:
        secured.close()
        raise
    return secured


def _continue_handshake(secured: ssl.SSLSocket, timeout: float) -> bool:
    """Return True if it is done, or else wait until it can go on."""
    try:
        secured.do_handshake()
    except ssl.SSLWantReadError:
        is_ready = wait_for_sockets([secured], [], timeout)
    except ssl.SSLWantWriteError:
        is_ready = wait_for_sockets([], [secured], timeout)
    else:
        return True
    if not is_ready:
        raise TimeoutError(f"the server did not answer in {timeout:.3g} s")
    return False


def _tls_wrapper(settings: Settings, timeout: float) -> Any:
    """A redis-py connection that is never opened, and only lends its handling of the `ssl_*` options."""
    options = {name: value for name, value in settings.items() if name.startswith("ssl_")}
    name = settings.get("certified_name", settings["host"])
    kind: Any = redis.SSLConnection
    return kind(host=name, socket_timeout=timeout, socket_connect_timeout=timeout, **options)


def _is_wrong_path(error: OSError) -> bool:
    """A socket that is missing is not: Redis removes its own when it stops."""
    wrong = (errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG, errno.ENOTDIR, errno.ENOTSOCK, errno.EPROTOTYPE)
    return error.errno in wrong or "too long" in str(error)
