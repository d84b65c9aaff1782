"""What can go wrong with Redis, sorted by what cures it."""

from enum import Enum, auto

_OUTAGES = (
    "BUSY",
    "CLUSTERDOWN",
    "LOADING",
    "MASTERDOWN",
    "MISCONF",
    "NOREPLICAS",
    "OOM",
    "READONLY",
    "TRYAGAIN",
    "UNBLOCKED",
    "ERR max number of clients",
)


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
    """The primary has moved, or the login has expired. A new connection finds out."""
    RETRY = auto()
    """Pause for a moment: a Cluster is moving the keys."""
    NONE = auto()
    """Sending it again at once would not help. Report the failure."""


_REMEDIES = {
    "NOSCRIPT": Remedy.LOAD_SCRIPTS,
    "MOVED": Remedy.REDIRECT,
    "ASK": Remedy.REDIRECT,
    "READONLY": Remedy.RECONNECT,
    "NOAUTH": Remedy.RECONNECT,
    "TRYAGAIN": Remedy.RETRY,
}


def classify(error: object) -> tuple[Remedy, RedisFailure]:
    """Say what to do about an error reply, and what to report if that does not help.

    An error that is not a known outage never counts as one, because an outage may switch the limit off.
    """
    # Redis quotes the arguments of a command that it does not know, and those of AUTH are secret.
    text = str(error).partition(", with args beginning")[0]
    remedy = _REMEDIES.get(text.partition(" ")[0], Remedy.NONE)
    return remedy, RedisFailure(f"Redis answered: {text}", misconfigured=not text.startswith(_OUTAGES))
