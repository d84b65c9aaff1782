"""What can go wrong with Redis, sorted by what cures it.

An outage may switch the limit off, if the user allows that. So an error counts as one only if it is known
here to pass by itself.
"""

import errno
import socket
import ssl
from enum import Enum, auto

import redis


class RedisFailure(Exception):  # noqa: N818 - set apart from redis-py's RedisError
    """Redis gave no usable answer. The text never holds a password.

    `misconfigured` marks what waiting will not cure: a wrong password, a refused command.
    """

    def __init__(self, cause: str, *, misconfigured: bool = False) -> None:
        super().__init__(cause)
        self.misconfigured = misconfigured


class Remedy(Enum):
    """What to do about an error reply before the command is sent again."""

    LOAD_SCRIPTS = auto()
    REDIRECT = auto()
    """Pass the reply's text to `Topology.redirect`."""
    RECONNECT = auto()
    """The primary may have moved, or the login has expired. A new connection finds out."""
    RETRY = auto()
    """Pause for a moment: a Cluster is moving the keys, or a script runs that may soon be killed."""
    NONE = auto()
    """Sending it again at once would not help. Report the failure."""


CLUSTER_IS_DOWN = "CLUSTERDOWN The cluster is down"
"""The reply of a node that is cut off from most others, as well as of a Cluster that is really down."""

# How each reply that reports an outage begins, and its remedy.
_OUTAGES = {
    "ASK ": Remedy.REDIRECT,
    "BUSY ": Remedy.RETRY,
    CLUSTER_IS_DOWN: Remedy.RECONNECT,
    "CLUSTERDOWN": Remedy.NONE,
    "ERR max number of clients": Remedy.NONE,
    "ERR Script killed": Remedy.NONE,
    "LOADING": Remedy.NONE,
    "MASTERDOWN": Remedy.NONE,
    "MISCONF": Remedy.NONE,
    "MOVED ": Remedy.REDIRECT,
    "NOREPLICAS": Remedy.NONE,
    "NOSCRIPT": Remedy.LOAD_SCRIPTS,
    "OOM": Remedy.NONE,
    "READONLY": Remedy.RECONNECT,
    "TRYAGAIN": Remedy.RETRY,
    "UNBLOCKED": Remedy.NONE,
}

_PASSING_ERRNOS = {
    # The network.
    errno.EADDRNOTAVAIL,
    errno.EHOSTDOWN,
    errno.EHOSTUNREACH,
    errno.ENETDOWN,
    errno.ENETRESET,
    errno.ENETUNREACH,
    errno.ENOTCONN,
    # This process or machine is short of something.
    errno.EAGAIN,
    errno.EMFILE,
    errno.ENFILE,
    errno.ENOBUFS,
    errno.ENOMEM,
}


def classify(error: object) -> tuple[Remedy, RedisFailure]:
    """Say what to do about an error reply, and what to report if that does not help."""
    # Redis quotes the arguments of a command that it does not know, and those of AUTH are secret.
    text = str(error).partition(", with args beginning")[0]
    cause = f"Redis answered: {text}"
    for beginning, remedy in _OUTAGES.items():
        if text.startswith(beginning):
            return remedy, RedisFailure(cause)
    remedy = Remedy.RECONNECT if text.startswith("NOAUTH") else Remedy.NONE
    return remedy, RedisFailure(cause, misconfigured=True)


def failure_from(error: Exception, context: str) -> RedisFailure:
    """Describe an exception, which is an outage only if it may pass."""
    # Not its repr, which for a UnicodeError holds the whole text, and that may be a password.
    return RedisFailure(f"{context}: {type(error).__name__}: {error}", misconfigured=not may_pass(error))


def may_pass(error: BaseException) -> bool:
    """Whether waiting may cure it. Libraries wrap the network's errors in their own, so causes count too."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        if is_tls_rejection(cause) or isinstance(cause, redis.AuthenticationError):
            return False
        if _is_transient(cause):
            return True
        seen.append(cause)
        cause = cause.__cause__ or cause.__context__
    return False


def is_tls_rejection(error: object) -> bool:
    """Whether one side objected to the other's TLS, as opposed to the connection merely ending."""
    ended = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError)
    if not isinstance(error, ssl.SSLError) or isinstance(error, ended):
        return False
    # Some builds of Python report these two ways to end as a plain SSLError.
    return getattr(error, "reason", None) != "UNEXPECTED_EOF_WHILE_READING" and "timed out" not in str(error)


def _is_transient(error: BaseException) -> bool:
    # A name that does not resolve may be mistyped, but it may also be that of a pod which is restarting.
    network = (TimeoutError, ConnectionError, socket.gaierror, ssl.SSLError)
    if isinstance(error, RedisFailure):
        return not error.misconfigured
    if isinstance(error, (*network, redis.TimeoutError, redis.ConnectionError, MemoryError)):
        return True
    return isinstance(error, OSError) and error.errno in _PASSING_ERRNOS
