"""A primary that is replaced, and a slot that moves."""

import asyncio
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import redis

from bulkheads import BulkheadError, BulkheadUnavailableError, Limits
from bulkheads.pool.admin import Change, PoolAdmin
from bulkheads.pool.scripts import keys_of
from bulkheads.transport.failures import RedisFailure
from bulkheads.transport.target import topology_of
from bulkheads_operator.sandbox.ports import reserved_port
from tests.faults.crowd import Crowd
from tests.faults.scene import SLACK, finish_in_order, stays
from tests.support.cluster import Cluster
from tests.support.matrices import first_only
from tests.support.programs import REDIS_7, REDIS_8, REDIS_BUILDS, VALKEY
from tests.support.proxy import FaultProxy
from tests.support.redis_server import RedisServer
from tests.support.sentinel import SentinelSet, ThreeMachines
from tests.support.waiting import wait_until


@contextmanager
def calling(scene, bulkhead):
    """Make one short call after another. The list that this gives gains an item for each body that ran."""
    stop, ran = threading.Event(), []

    def work():
        while not stop.is_set():
            try:
                with bulkhead.permit(timeout=1), scene.witness.watch():
                    ran.append(time.sleep(0.02))
            except BulkheadError:
                stop.wait(0.02)

    with ThreadPoolExecutor(1) as threads:
        worker = threads.submit(work)
        try:
            yield ran
        finally:
            stop.set()
    worker.result()


def sessions_on(server):
    return sum(":host:" not in channel for channel in server.call("PUBSUB", "SHARDCHANNELS"))


def wait_for_more(ran, count=25):
    target = len(ran) + count
    wait_until(lambda: len(ran) >= target, 30, "more bodies to run")


def connect(stage, url):
    """A topology, and its connection to the primary."""
    topology = stage(closing(topology_of(url)))
    return topology, stage(closing(topology.connect(topology.route(b""))))


def is_confirmed(topology, connection):
    try:
        topology.confirm(connection)
    except RedisFailure as failure:
        assert not failure.misconfigured  # noqa: PT017 - it may also succeed
        return False
    return connection.trusted_until > time.monotonic()


def gather_unseen_by_a_replica(cluster, scene):
    """Return a crowd, the node that has its pool, and that node's replica, which has missed the crowd."""
    crowd = Crowd(scene)
    primary = cluster.node_for(keys_of(scene.name)[0])
    replica = cluster.add_replica(primary)
    replica.stop_replicating()
    return crowd.gather(), primary, replica


def connections_received(server):
    return server.info("stats")["total_connections_received"]


@pytest.mark.parametrize(("kill", "given_as"), [(True, "url"), (False, "url"), (False, "client")])
def test_a_sentinel_failover_to_a_replica_that_missed_the_grants_keeps_the_cap(
    stage, scene_at, tmp_path, kill, given_as
):
    servers = stage(SentinelSet(tmp_path))
    scene = scene_at(servers.url)
    crowd = Crowd(scene, servers.client() if given_as == "client" else None)
    wait_until(lambda: servers.replica.call("DBSIZE") == 2)
    servers.failover(kill=kill, meanwhile=crowd.gather)
    wait_until(lambda: sessions_on(servers.primary) == 3, message="clients to follow")
    crowd.check()


@pytest.mark.parametrize("kill", [True, False])
def test_a_release_that_the_replica_missed_is_made_good_by_a_process_that_is_now_idle(
    stage, scene_at, tmp_path, kill
):
    servers = stage(SentinelSet(tmp_path))
    scene = scene_at(servers.url)
    scene.create(1, 1, lease=60)
    holder = scene.hold(scene.connect())
    state, _ = keys_of(scene.name)
    wait_until(lambda: any(field.startswith("t:") for field in servers.replica.call("HKEYS", state)))
    servers.failover(kill=kill, meanwhile=holder.finish)
    assert scene.hold(scene.connect(when_unavailable="wait")).permit.counted


def test_bulkheads_work_while_every_sentinel_is_down(stage, scene_at, tmp_path):
    servers = stage(SentinelSet(tmp_path))
    scene = scene_at(servers.url)
    scene.create(1, 1)
    bulkhead = scene.connect()
    holder, waiter = scene.hold(bulkhead), scene.queue(bulkhead)
    servers.sentinels[0].kill()
    servers.primary.call("CLIENT", "KILL", "TYPE", "pubsub")
    finish_in_order(holder, waiter)


def test_a_primary_that_is_cut_off_with_its_sentinel_admits_nobody_past_the_limit(stage, scene_at, tmp_path):
    servers = stage(ThreeMachines(tmp_path))
    stale, *majority = servers.sentinels
    scene = scene_at(servers.url_through(*majority))
    scene.create(1, 10)
    wait_until(lambda: servers.replica.call("DBSIZE") == 2)
    operator = stage(PoolAdmin(servers.url))
    with (
        calling(scene, scene.connect(servers.url)) as knows_all,
        calling(scene, scene.connect(servers.url_through(stale))) as knows_the_stale_one,
        calling(scene, scene.connect()) as knows_the_majority,
    ):
        wait_for_more(knows_the_stale_one, 1)
        operator.inspect(scene.name)
        servers.cut_off_the_primarys_machine()
        wait_until(lambda: servers.primary.call("PUBSUB", "SHARDCHANNELS"), message="a client to follow")
        wait_for_more(knows_the_majority)
        wait_for_more(knows_all)
    assert scene.witness.peak == 1

    operator.write(Change(scene.name, Limits(7), revision=operator.inspect(scene.name).revision))
    assert scene.status.max_parallelization == 7
    with pytest.raises(RedisFailure, match="may no longer be the primary"):
        connect(stage, servers.url_through(stale))


def test_a_client_that_reaches_no_sentinel_in_a_failover_admits_nobody_past_the_limit(
    stage, scene_at, tmp_path
):
    servers = stage(SentinelSet(tmp_path))
    # The old primary takes writes until Sentinel demotes it, four of these periods later.
    servers.sentinels[0].call("SENTINEL", "DEBUG", "publish-period", 5000)
    scene, to_sentinel = scene_at(servers.url), stage(FaultProxy(servers.sentinels[0]))
    scene.create(1, 10)
    wait_until(lambda: servers.replica.call("DBSIZE") == 2)
    with (
        calling(scene, scene.connect(servers.url_through(to_sentinel))) as stray,
        calling(scene, scene.connect()) as informed,
    ):
        wait_for_more(stray, 1)
        to_sentinel.black_hole()
        servers.failover()
        wait_until(lambda: servers.primary.call("PUBSUB", "SHARDCHANNELS"), message="a client to follow")
        wait_for_more(informed)
        assert scene.witness.peak == 1
        to_sentinel.heal()
        wait_for_more(stray, 1)


def test_clients_leave_a_frozen_primary_and_the_cap_holds_when_it_wakes(stage, scene_at, tmp_path):
    servers = stage(SentinelSet(tmp_path))
    crowd = Crowd(scene_at(servers.url))
    wait_until(lambda: servers.replica.call("DBSIZE") == 2)
    servers.replica.stop_replicating()
    crowd.gather()
    servers.primary.freeze()
    wait_until(lambda: sessions_on(servers.replica) == 3, 30, "clients to follow")
    servers.primary.thaw()
    crowd.check()


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_with_no_sentinel_a_primary_is_trusted_only_while_it_hears_from_its_replica(stage, tmp_path, fault):
    servers = stage(SentinelSet(tmp_path))
    topology, connection = connect(stage, servers.url)
    getattr(servers.sentinels[0], fault)()
    stays(lambda: is_confirmed(topology, connection), 2.5)
    getattr(servers.replica, fault)()
    wait_until(lambda: not is_confirmed(topology, connection), 4 + SLACK, interval=0.1)
    with pytest.raises(RedisFailure, match="may no longer be the primary"):
        topology.connect(topology.route(b""))


def test_with_no_sentinel_a_primary_that_never_had_a_replica_is_trusted(stage, tmp_path):
    servers = stage(SentinelSet(tmp_path))
    servers.replica.kill()
    wait_until(lambda: servers.primary.info("replication")["connected_slaves"] == 0)
    servers.sentinels[0].call("SENTINEL", "REMOVE", servers.service)
    servers.sentinels[0].call(
        "SENTINEL", "MONITOR", servers.service, servers.primary.host, servers.primary.port, 1
    )
    topology, connection = connect(stage, servers.url)
    servers.sentinels[0].kill()
    stays(lambda: is_confirmed(topology, connection), 2.5)


def test_silent_sentinels_do_not_delay_the_one_that_answers(stage, tmp_path):
    servers = stage(SentinelSet(tmp_path))
    silent = [stage(FaultProxy(servers.sentinels[0])) for _ in range(4)]
    for proxy in silent:
        proxy.black_hole()
    began = time.monotonic()
    topology, connection = connect(stage, servers.url_through(*silent, servers.sentinels[0]))
    assert is_confirmed(topology, connection)
    assert time.monotonic() - began < SLACK


def test_sentinels_are_reached_by_a_process_that_can_start_no_thread(stage, tmp_path, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    servers = stage(SentinelSet(tmp_path))
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert is_confirmed(*connect(stage, servers.url))


@pytest.mark.parametrize("build", first_only(*REDIS_BUILDS), ids=str)
def test_confirming_the_primary_opens_no_connection(stage, tmp_path, build):
    servers = stage(SentinelSet(tmp_path, build=build, tls=True))
    topology, connection = connect(stage, servers.url)
    watched = (servers.primary, servers.sentinels[0])
    before = [connections_received(server) for server in watched]
    assert all(is_confirmed(topology, connection) for _ in range(5))
    assert [connections_received(server) - 1 for server in watched] == before


def test_the_documented_rights_on_a_sentinel_suffice(stage, tmp_path):
    servers = stage(SentinelSet(tmp_path))
    page = (Path(__file__).parents[2] / "docs" / "redis.md").read_text()
    rights = re.search(r"(?m)^\+info \+sentinel.*", page)[0].split()
    servers.sentinels[0].call("ACL", "SETUSER", "app", "on", ">pass", *rights)
    assert is_confirmed(*connect(stage, servers.url + "pass&sentinel_username=app"))
    assert servers.sentinels[0].call("ACL", "LOG") == []


@pytest.mark.long
def test_a_sentinel_user_that_may_only_ask_for_the_address_follows_a_failover(stage, scene_at, tmp_path):
    servers = stage(SentinelSet(tmp_path))
    servers.sentinels[0].call("ACL", "SETUSER", "app", "on", ">pass", "+sentinel|get-master-addr-by-name")
    scene = scene_at(servers.url + "pass&sentinel_username=app")
    crowd = Crowd(scene)
    wait_until(lambda: servers.replica.call("DBSIZE") == 2)
    servers.failover(kill=True, meanwhile=crowd.gather)
    crowd.check()


@pytest.mark.parametrize("build", first_only(*REDIS_BUILDS), ids=str)
def test_clients_leave_a_primary_that_turned_read_only_behind_one_address(stage, scene_at, tmp_path, build):
    old = stage(RedisServer(tmp_path / "old", build=build))
    new = stage(RedisServer(tmp_path / "new", build=build, config=[f"replicaof {old.host} {old.port}"]))
    address = stage(FaultProxy(old))
    crowd = Crowd(scene_at(address.url))
    wait_until(lambda: new.call("DBSIZE") == 2)
    new.call("REPLICAOF", "NO", "ONE")
    crowd.gather()
    address.server = new
    old.call("REPLICAOF", new.host, new.port)
    crowd.check()


@pytest.mark.parametrize("build", first_only(*REDIS_BUILDS), ids=str)
def test_a_slot_that_migrates_under_load_refuses_nobody_and_needs_no_recovery(
    stage, scene_at, tmp_path, build
):
    cluster = stage(Cluster(tmp_path, build=build))
    scene = scene_at(cluster.cluster_url)
    scene.create(3, 20, lease=30)
    bulkheads, stop, ran = [scene.connect(), scene.connect(cluster.client())], threading.Event(), []
    holder = scene.hold(bulkheads[0])

    def work_in_thread(bulkhead):
        while not stop.is_set():
            with bulkhead.permit(), scene.witness.watch():
                ran.append(time.sleep(0.005))

    async def work_in_task(bulkhead):
        while not stop.is_set():
            async with bulkhead.permit(key="tenant"):
                with scene.witness.watch():
                    ran.append(await asyncio.sleep(0.005))

    def wait_for_progress():
        target = len(ran) + 20
        wait_until(lambda: len(ran) > target or any(worker.done() for worker in workers))
        assert not scene.status.recovering

    with ThreadPoolExecutor(6) as threads:
        workers = [threads.submit(work_in_thread, each) for each in bulkheads * 2]
        workers += [threads.submit(asyncio.run, work_in_task(each)) for each in bulkheads]
        try:
            for _ in range(3):
                wait_for_progress()
                cluster.migrate_slot(
                    keys_of(scene.name)[0], midway=lambda: time.sleep(0.1), before_handover=wait_for_progress
                )
            wait_for_progress()
        finally:
            stop.set()
    assert [worker.exception() for worker in workers] == [None] * 6
    assert scene.witness.peak == 3
    assert not holder.permit.lost
    scene.wait_use(1)


@pytest.mark.parametrize(
    ("build", "fault"), [(REDIS_8, "kill"), (REDIS_7, "freeze"), (VALKEY, None)], ids=str
)
@pytest.mark.long
def test_a_cluster_failover_keeps_the_cap(stage, scene_at, tmp_path, build, fault):
    cluster = stage(Cluster(tmp_path, build=build))
    crowd, primary, replica = gather_unseen_by_a_replica(cluster, scene_at(cluster.cluster_url))
    if fault:
        getattr(primary, fault)()
    replica.call("CLUSTER", "FAILOVER", "TAKEOVER")
    wait_until(lambda: sessions_on(replica) == 3, message="clients to follow")
    crowd.check()


def test_clients_leave_a_cluster_primary_that_is_cut_off_from_the_other_nodes(stage, scene_at, tmp_path):
    cluster = stage(Cluster(tmp_path, build=VALKEY))
    crowd, primary, replica = gather_unseen_by_a_replica(cluster, scene_at(cluster.cluster_url))
    # It hears no other node from now on. Only Valkey can drop every kind of packet.
    primary.call("DEBUG", "DROP-CLUSTER-PACKET-FILTER", -2)
    primary.call("CONFIG", "SET", "cluster-node-timeout", 500)
    wait_until(lambda: "cluster_state:fail" in primary.call("CLUSTER", "INFO"))
    replica.call("CLUSTER", "FAILOVER", "TAKEOVER")
    wait_until(lambda: sessions_on(replica) == 3, message="clients to follow")
    crowd.check()


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_shard_that_is_down_stops_only_its_own_bulkheads(stage, scene_at, tmp_path, fault):
    cluster = stage(Cluster(tmp_path))
    scene = scene_at(cluster.cluster_url)
    on_node = {}
    for name in (f"pool-{number}" for number in range(60)):
        on_node[cluster.node_for(keys_of(f"{scene.pools.namespace}/{name}")[0])] = name
        if len(on_node) == 3:
            break
    stricken, used, unused = (scene.pools.create(on_node[node], 1, 1) for node in cluster.nodes)
    scene.hold(stricken).finish()
    holder = scene.hold(used)
    getattr(cluster.nodes[0], fault)()

    refused = scene.call(stricken)
    assert isinstance(refused.wait_error(), BulkheadUnavailableError)
    assert refused.ended - refused.asked < 2 + SLACK
    finish_in_order(holder, scene.call(used))
    scene.hold(unused).finish()
    assert unused.status().max_parallelization == 1

    # The first node in a new client's URL is the one that is down.
    scene.hold(scene.connect(name=used.name))


def test_a_plain_url_to_a_cluster_node_says_what_to_use_instead(stage, scene_at, tmp_path):
    cluster = stage(Cluster(tmp_path))
    scene = scene_at(cluster.cluster_url)
    scene.create(1)
    elsewhere = next(node for node in cluster.nodes if node is not cluster.node_for(keys_of(scene.name)[0]))
    for target in (elsewhere.url, redis.Redis(elsewhere.host, elsewhere.port)):
        bulkhead = scene.connect(target, when_unavailable="allow")
        with pytest.raises(BulkheadUnavailableError, match=r"redis\+cluster://"):
            bulkhead.acquire()


def test_a_one_shard_cluster_may_be_reached_with_and_without_a_cluster_url(stage, scene_at, tmp_path):
    bus_port = stage(reserved_port())
    node = stage(RedisServer(tmp_path, config=["cluster-enabled yes", f"cluster-port {bus_port}"]))
    node.call("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    wait_until(lambda: "cluster_state:ok" in node.call("CLUSTER", "INFO"))
    scene = scene_at(node.url)
    scene.create(1)
    bulkhead = scene.connect(f"redis+cluster://{node.host}:{node.port}")
    for _ in range(2):
        with bulkhead.permit():
            assert not scene.status.recovering
