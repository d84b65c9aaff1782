"""The bundled Redis's servers, as its administrator. Redis does not replicate its ACL, so each is asked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bulkheads.transport.caller import Caller
from bulkheads.transport.connection import Connection, checked
from bulkheads.transport.failures import RedisFailure
from bulkheads.transport.target import topology_of
from bulkheads_operator.credentials import acl
from bulkheads_operator.credentials.accounts import ADMIN, Accounts
from bulkheads_operator.credentials.settings import BundledRedis, with_login
from bulkheads_operator.credentials.usage import RedisClient


@dataclass(frozen=True, slots=True)
class Sight:
    """What one server has."""

    users: acl.Users
    is_primary: bool


def read_authority(redis: BundledRedis) -> str:
    return redis.ca_file.read_text() if redis.ca_file else ""


class Node:
    """Not thread-safe. Methods raise RedisFailure."""

    def __init__(self, url: str, passwords: Sequence[str], authority: str) -> None:
        self.url = url
        self._callers = [Caller(topology_of(with_login(url, ADMIN, each, authority))) for each in passwords]

    def look(self) -> Sight:
        def ask(connection: Connection) -> Sight:
            users = acl.parse(line.decode() for line in connection.ask("ACL", "LIST"))
            return Sight(users, connection.info("replication").get("role") == "master")

        return self._use(ask)

    def apply(self, present: acl.Users, wanted: acl.Users) -> None:
        # A container that restarts reads the saved file. The mounted one may be over a minute old.
        commands = [*acl.changes(present, wanted), ("ACL", "SAVE")]
        self._use(lambda connection: list(map(checked, connection.pipeline(commands))))
        if acl.ends_admin_password(present, wanted):
            # Redis closes a deleted user's connections, but not those of a deleted password.
            self.disconnect([each for each in self.clients() if each.user == ADMIN])

    def clients(self) -> list[RedisClient]:
        """All but the replication links and the Sentinels."""
        lines = (
            self._use(lambda connection: connection.ask("CLIENT", "LIST"))
            .decode(errors="replace")
            .splitlines()
        )
        described = (dict(field.partition("=")[::2] for field in line.split()) for line in lines)
        return [
            RedisClient(self.url, each["id"], each["user"], each["addr"].rpartition(":")[0].strip("[]"))
            for each in described
            if not (each["user"] == ADMIN and each["name"].startswith("sentinel-"))
            and not {"M", "S"} & set(each["flags"])
        ]

    def disconnect(self, clients: Sequence[RedisClient]) -> None:
        commands = [("CLIENT", "KILL", "ID", each.id) for each in clients if each.node == self.url]
        if commands:
            self._use(lambda connection: connection.pipeline(commands))

    def close(self) -> None:
        for caller in self._callers:
            caller.close()

    def _use[T](self, action: Callable[[Connection], T]) -> T:
        """During a rotation a server may know only some of the passwords. The oldest is the likeliest."""
        *others, last = self._callers
        for caller in others:
            try:
                return caller.on_primaries(action)[0]
            except RedisFailure as failure:
                if "WRONGPASS" not in str(failure):
                    raise
        return last.on_primaries(action)[0]


class Nodes:
    """Keeps the connections for as long as the servers and the administrator's passwords stay the same."""

    def __init__(self) -> None:
        self.all: list[Node] = []
        self._made_from: object = None

    def follow(self, redis: BundledRedis, accounts: Accounts, authority: str) -> None:
        passwords = [login.password for login in accounts[ADMIN].logins]
        if self._made_from != (redis.nodes, passwords, authority):
            self.close()
            self.all = [Node(url, passwords, authority) for url in redis.nodes]
            self._made_from = redis.nodes, passwords, authority

    def close(self) -> None:
        for node in self.all:
            node.close()
        self.all, self._made_from = [], None
