"""A Redis Cluster of three primaries."""

from contextlib import ExitStack
from urllib.parse import urlsplit

import redis

from bulkheads_operator.sandbox.ports import reserved_port
from tests.support.programs import REDIS_8
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

_SLOTS = 16384
_SHARDS = 3


def _knows_every_slot(node):
    return {"cluster_state:ok", f"cluster_slots_ok:{_SLOTS}"} <= set(node.call("CLUSTER", "INFO").split())


class Cluster:
    """Use it in a `with` block. The other shards go on serving while one is down."""

    def __init__(self, directory, *, build=REDIS_8, password=None, config=(), tls=False, names=None):
        self._directory = directory
        self._build = build
        self._config = config
        self._tls = {"tls": tls, "names": names}
        self.password = password

    def __enter__(self):
        with ExitStack() as stack:
            self.nodes = []
            for index in range(_SHARDS):
                bus_port = stack.enter_context(reserved_port())
                node = stack.enter_context(self._node(index, bus_port))
                first, end = index * _SLOTS // _SHARDS, (index + 1) * _SLOTS // _SHARDS
                node.call("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
                node.call("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
                for earlier in self.nodes:
                    earlier.call("CLUSTER", "MEET", node.host, node.port, bus_port)
                self.nodes.append(node)
            self.wait_settled()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def url(self):
        """The first node's plain redis:// URL."""
        return self.nodes[0].url

    @property
    def cluster_url(self):
        """A redis+cluster:// URL that names every node."""
        first = urlsplit(self.url)
        login, at, _ = first.netloc.rpartition("@")
        hosts = ",".join(f"{node.names[0]}:{node.port}" for node in self.nodes)
        return f"{first.scheme}+cluster://{login}{at}{hosts}?{first.query}".removesuffix("?")

    def add_replica(self, primary):
        """Start a replica, and return it once it has the data and every node knows of it."""
        bus_port = self._stack.enter_context(reserved_port())
        replica = self._stack.enter_context(self._node(f"replica-{bus_port}", bus_port))
        primary_id = primary.call("CLUSTER", "MYID")
        for node in self.nodes:
            node.call("CLUSTER", "MEET", replica.host, replica.port, bus_port)
        wait_until(lambda: _knows_every_slot(replica), 60, "the replica to learn the slots", interval=0.05)
        replica.call("CLUSTER", "REPLICATE", primary_id)
        wait_until(
            lambda: (
                replica.info("replication")["master_link_status"] == "up"
                and all(node.call("CLUSTER", "REPLICAS", primary_id) for node in self.nodes)
            ),
            60,
            "the replica to join",
            interval=0.05,
        )
        return replica

    def client(self, **options):
        """A new redis-py cluster client."""
        return redis.RedisCluster.from_url(self.url, **options)

    def wait_settled(self):
        """Wait until every node serves, and knows the owner of every slot."""
        wait_until(lambda: all(map(_knows_every_slot, self.nodes)), 60, "the cluster to form", interval=0.05)

    def node_for(self, key):
        """The node that owns the key's slot."""
        slot = self._ask("CLUSTER", "KEYSLOT", key)
        port = next(owner[1] for first, last, owner in self._ask("CLUSTER", "SLOTS") if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def migrate_slot(self, key, *, midway=None, before_handover=None):
        """Move the key's slot to the next node as a resharding does, and return that node.

        `midway()` runs with the slot open and half of its keys moved, rounded up, and `before_handover()`
        with all of them moved.
        """
        slot = self._ask("CLUSTER", "KEYSLOT", key)
        source = self.node_for(key)
        target = self.nodes[(self.nodes.index(source) + 1) % _SHARDS]
        source_id, target_id = source.call("CLUSTER", "MYID"), target.call("CLUSTER", "MYID")
        login = ("AUTH", self.password) if self.password else ()

        def move(count):
            keys = source.call("CLUSTER", "GETKEYSINSLOT", slot, count)
            if keys:
                source.call("MIGRATE", target.host, target.port, "", 0, 10_000, *login, "KEYS", *keys)
            return keys

        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        if midway:
            move((source.call("CLUSTER", "COUNTKEYSINSLOT", slot) + 1) // 2)
            midway()
        while move(100):
            pass
        if before_handover:
            before_handover()
        bystanders = [node for node in self.nodes if node not in (source, target)]
        for node in (target, source, *bystanders):
            node.call("CLUSTER", "SETSLOT", slot, "NODE", target_id)
        # The target's claim wins by its epoch, so the next move must start from nodes that know this one.
        wait_until(self._epochs_agree, 60, "the nodes to learn of the move", interval=0.05)
        return target

    def _epochs_agree(self):
        def epochs(node):
            rows = [line.split() for line in node.call("CLUSTER", "NODES").splitlines()]
            return frozenset((row[0], row[6]) for row in rows)

        return len({epochs(node) for node in self.nodes}) == 1

    def _ask(self, *command):
        return next(node for node in self.nodes if node.running).call(*command)

    def _node(self, index, bus_port):
        config = [
            "cluster-enabled yes",
            f"cluster-port {bus_port}",
            "cluster-require-full-coverage no",
            *self._config,
        ]
        directory = self._directory / f"shard-{index}"
        return RedisServer(directory, build=self._build, password=self.password, config=config, **self._tls)
