"""A primary, a replica and the sentinels that watch them."""

from contextlib import ExitStack
from urllib.parse import quote, urlencode

import redis

from tests.support.programs import REDIS_8
from tests.support.redis_server import RedisServer, quoted
from tests.support.waiting import wait_until


class Sentinel(RedisServer):
    def __init__(self, directory, *, alone=True, **options):
        super().__init__(directory, **options)
        # A stray primary is demoted after four of these periods (8 s by default). A promotion takes a second
        # to be announced, and other sentinels must not undo it meanwhile.
        self._publish_period_ms = 200 if alone else 1000
        self.command.append("--sentinel")

    def start(self):
        super().start()
        self.call("SENTINEL", "DEBUG", "info-period", 500, "publish-period", self._publish_period_ms)

    def describe(self, *subject):
        """The reply to SENTINEL MASTERS, REPLICAS or SENTINELS, as dictionaries."""
        rows = self.call("SENTINEL", *subject)
        return [dict(zip(row[::2], row[1::2], strict=True)) for row in rows]


class SentinelSet:
    """Use it in a `with` block. `password` is the data nodes', and `down_after` is in seconds."""

    service = "bulkheads"

    def __init__(
        self,
        directory,
        *,
        sentinels=1,
        build=REDIS_8,
        password=None,
        sentinel_password=None,
        down_after=2,
        tls=False,
    ):
        self._directory = directory
        self._count = sentinels
        self._build = build
        self._tls = tls
        self._down_after = down_after
        self.password = password
        self.sentinel_password = sentinel_password

    def __enter__(self):
        with ExitStack() as stack:
            self.primary = stack.enter_context(self._node("first"))
            follow = f"replicaof {self.primary.host} {self.primary.port}"
            self.replica = stack.enter_context(self._node("second", follow))
            self.sentinels = [stack.enter_context(self._sentinel(index)) for index in range(self._count)]
            self.wait_settled()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def addresses(self):
        """The sentinels, as (host, port)."""
        return [(sentinel.host, sentinel.port) for sentinel in self.sentinels]

    @property
    def url(self):
        return self.url_through(*self.sentinels)

    def url_through(self, *sentinels):
        """The URL for a client that knows only these sentinels, or proxies in front of them."""
        login = f":{quote(self.password, safe='')}@" if self.password else ""
        hosts = ",".join(f"{sentinel.host}:{sentinel.port}" for sentinel in sentinels)
        options = {"ssl_ca_certs": self.primary.ca_path} if self._tls else {}
        query = urlencode({**options, "sentinel_password": self.sentinel_password or ""})
        return f"{'rediss' if self._tls else 'redis'}+sentinel://{login}{hosts}/{self.service}?{query}"

    def client(self, **options):
        """A new redis-py client that follows the primary."""
        watchers = redis.Sentinel(self.addresses, sentinel_kwargs={"password": self.sentinel_password})
        return watchers.master_for(self.service, password=self.password, **options)

    def failover(self, *, kill=False, meanwhile=None):
        """Promote the replica, swap `primary` and `replica`, and return once the sentinels name the new one.

        With `kill`, the primary crashes and stays down until `replica.start()`. Without, it is told nothing,
        and takes writes for a second or two more (about five, with several sentinels).
        `meanwhile()` runs first, once the replica has stopped hearing from the primary.
        """
        self.wait_settled()
        if meanwhile:
            self.replica.stop_replicating()
            meanwhile()
        if kill:
            self.primary.kill()
        else:
            self.sentinels[0].call("SENTINEL", "FAILOVER", self.service)
        self.primary, self.replica = self.replica, self.primary
        wait_until(self._primary_is_known, 60, "the sentinels to promote the replica")
        if meanwhile:
            self.primary.allow_replicating()

    def wait_settled(self):
        """Wait until the replica follows the primary, and the sentinels could promote it."""
        wait_until(self._settled, 60, "the replica and the sentinels to settle", interval=0.05)

    def _running_sentinels(self):
        return [sentinel for sentinel in self.sentinels if sentinel.running]

    def _primary_is_known(self):
        # redis-py asks for MASTERS, which changes a moment after GET-MASTER-ADDR-BY-NAME.
        return all(
            sentinel.describe("MASTERS")[0]["port"] == str(self.primary.port)
            for sentinel in self._running_sentinels()
        )

    def _settled(self):
        healthy = [(str(self.replica.port), "slave", "ok")]
        return self.replica.info("replication").get("master_link_status") == "up" and all(
            healthy
            == [
                (replica["port"], replica["flags"], replica["master-link-status"])
                for replica in sentinel.describe("REPLICAS", self.service)
            ]
            and len(sentinel.describe("SENTINELS", self.service)) == self._count - 1
            for sentinel in self._running_sentinels()
        )

    def _node(self, name, *config):
        return RedisServer(
            self._directory / name, build=self._build, password=self.password, config=config, tls=self._tls
        )

    def _sentinel(self, index, *extra_config):
        quorum = self._count // 2 + 1
        config = [
            f"sentinel monitor {self.service} {self.primary.host} {self.primary.port} {quorum}",
            f"sentinel known-replica {self.service} {self.replica.host} {self.replica.port}",
            f"sentinel down-after-milliseconds {self.service} {round(self._down_after * 1000)}",
            f"sentinel failover-timeout {self.service} 3000",
        ]
        if self.password:
            config.append(f"sentinel auth-pass {self.service} {quoted(self.password)}")
        directory = self._directory / f"sentinel-{index}"
        return Sentinel(
            directory,
            alone=self._count == 1,
            build=self._build,
            password=self.sentinel_password,
            config=[*config, *extra_config],
            tls=self._tls,
        )


class ThreeMachines(SentinelSet):
    """A sentinel on each machine, the primary on the first and the replica on the second.

    Servers log in to each other as their machine's user, so locking a user out cuts one machine off from
    the others, while clients still reach them all.
    """

    _PASSWORD = "between-machines"
    _USERS = tuple(f"user machine-{index} on >between-machines ~* &* +@all" for index in range(3))

    def __init__(self, directory, **options):
        super().__init__(
            directory, sentinels=3, password=self._PASSWORD, sentinel_password=self._PASSWORD, **options
        )

    def cut_off_the_primarys_machine(self):
        """Return once the other two have promoted the replica, and swap `primary` and `replica`."""
        self.replica.stop_replicating()
        for server in (self.primary, self.sentinels[0]):
            server.call("ACL", "DELUSER", "machine-1", "machine-2")
        for server in (self.replica, *self.sentinels[1:]):
            server.call("ACL", "DELUSER", "machine-0")
        self.primary, self.replica = self.replica, self.primary
        promoted = [self.primary.host, str(self.primary.port)]
        question = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.service)
        wait_until(lambda: self.sentinels[1].call(*question) == promoted, 60, "a promotion")

    def _node(self, name, *config):
        return super()._node(name, *config, *self._USERS)

    def _sentinel(self, index):
        return super()._sentinel(
            index,
            *self._USERS,
            f"sentinel auth-user {self.service} machine-{index}",
            f"sentinel sentinel-user machine-{index}",
            f"sentinel sentinel-pass {self._PASSWORD}",
        )
