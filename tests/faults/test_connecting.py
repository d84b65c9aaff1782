"""Every way to name a Redis and log in to it. Only connecting uses redis-py, so `make test` runs this file
under the oldest supported version too."""

import asyncio
import errno
import itertools
import logging
import pickle
import re
import socket
import socketserver
import threading
import time
import traceback

import pytest
import redis
import redis.asyncio
import trustme
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from bulkheads import Bulkhead, BulkheadUnavailableError, Client
from bulkheads.pool.admin import PoolAdmin
from bulkheads.transport.connection import REPLY_TIMEOUT
from bulkheads.transport.failures import RedisFailure
from bulkheads.transport.target import topology_of
from bulkheads_operator.sandbox.ports import reserved_port
from tests.chart.documented_acl import documented_rights
from tests.faults.scene import SLACK, finish_in_order
from tests.support.cluster import Cluster
from tests.support.programs import REDIS_BUILDS
from tests.support.proxy import FaultProxy
from tests.support.redis_server import RedisServer
from tests.support.sentinel import Sentinel, SentinelSet
from tests.support.waiting import wait_until

SECRET = "hunter2"
PASSWORD = f"p@ss/{SECRET}?#%:é +"
SILLY = {"retry": Retry(ConstantBackoff(30), 100), "socket_timeout": 600, "decode_responses": True}


@pytest.fixture(autouse=True)
def no_password_in_the_log(caplog):
    caplog.set_level(logging.DEBUG, "bulkheads")
    yield
    assert not [record for record in caplog.get_records("call") if SECRET in caplog.handler.format(record)]


def assert_hands_over(scene, target):
    bulkhead = scene.connect(target)
    holder, waiter = scene.hold(scene.connect(target)), scene.queue(bulkhead)
    assert (bulkhead.status().in_use, bulkhead.status().queued) == (1, 1)
    finish_in_order(holder, waiter)
    scene.wait_use(0)
    assert SECRET not in f"{bulkhead!r} {bulkhead._client!r} {holder.permit!r} {bulkhead.status()!r}"


def assert_never_lets_through(scene, target, cause):
    bulkhead = scene.connect(target, when_unavailable="allow")
    for attempt in (bulkhead.acquire, lambda: asyncio.run(bulkhead.acquire_async()), bulkhead.status):
        with pytest.raises(BulkheadUnavailableError, match=cause) as raised:
            attempt()
        assert raised.value.misconfigured
        assert SECRET not in repr(raised.value) + "".join(traceback.format_exception(raised.value, limit=0))


def assert_is_an_outage(target, cause):
    with PoolAdmin(target) as admin, pytest.raises(RedisFailure, match=cause) as raised:
        admin.inspect("shop/pool")
    assert not raised.value.misconfigured


@pytest.mark.parametrize("build", REDIS_BUILDS, ids=str)
@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_a_standalone_server_works_by_url_and_by_client(stage, scene_at, tmp_path, build, tls):
    server = stage(RedisServer(tmp_path / "redis", build=build, tls=tls, password=PASSWORD))
    scene = scene_at(server.url)
    scene.create(1, 1)
    options = {"ssl": True, "ssl_ca_certs": str(server.ca_path)} if tls else {}
    for target in (
        f" {server.url}\n",
        server.client(socket_timeout=1e-6, protocol=3),
        redis.Redis(server.host, server.port, password=PASSWORD, **options, **SILLY),
        redis.asyncio.Redis(host=server.host, port=server.port, password=PASSWORD, **options),
        redis.asyncio.from_url(server.url),
    ):
        assert_hands_over(scene, target)


@pytest.mark.parametrize("build", REDIS_BUILDS, ids=str)
def test_sentinel_works_by_url_and_by_client(stage, scene_at, tmp_path, build):
    servers = stage(SentinelSet(tmp_path, build=build, password=PASSWORD, sentinel_password=PASSWORD + "s"))
    scene = scene_at(servers.url)
    scene.create(1, 1)
    dead = stage(RedisServer(tmp_path / "dead"))
    dead.freeze()
    watchers = redis.asyncio.Sentinel(servers.addresses, sentinel_kwargs={"password": PASSWORD + "s"})
    for target in (
        servers.url.replace("@", f"@{dead.host}:{dead.port},"),
        servers.client(**SILLY),
        watchers.master_for(servers.service, password=PASSWORD),
    ):
        assert_hands_over(scene, target)
    assert_never_lets_through(scene, servers.url.replace("/bulkheads?", "/other?"), "no service 'other'")
    assert_never_lets_through(scene, servers.url + "x", "password")


@pytest.mark.parametrize("build", REDIS_BUILDS, ids=str)
def test_a_cluster_works_by_url_and_by_client_with_the_documented_rights(stage, scene_at, tmp_path, build):
    cluster = stage(Cluster(tmp_path, build=build, password=PASSWORD))
    scene = scene_at(cluster.cluster_url)
    scene.create(1, 1)
    for node in cluster.nodes:
        limited = add_user(node, scene, *documented_rights("cluster"))
    for target in (
        limited.replace("redis://", "redis+cluster://"),
        cluster.client(**SILLY),
        redis.asyncio.RedisCluster.from_url(cluster.url),
    ):
        assert_hands_over(scene, target)


def test_a_unix_socket_and_a_database_number_work(stage, scene_at, tmp_path_factory):
    directory = tmp_path_factory.mktemp("unix")
    server = stage(RedisServer(directory, config=["unixsocket s"]))
    scene = scene_at(server.url.removesuffix("0") + "3")
    scene.create(1, 1)
    assert_hands_over(scene, f"unix://{directory}/s?db=3")
    assert_hands_over(scene, redis.Redis(unix_socket_path=f"{directory}/s", db=3))
    assert list(server.info("keyspace")) == ["db3"]


def test_a_passed_clients_retries_and_timeouts_do_not_matter_and_it_is_left_alone(scene, redis_server):
    scene.create(1)
    passed = redis.Redis(redis_server.host, redis_server.port, **SILLY)
    connection = passed.client_id()
    with Client(passed) as client:
        bulkhead = Bulkhead(scene.name, client=client)
        bulkhead.acquire().release()
        redis_server.freeze()
        began = time.monotonic()
        with pytest.raises(BulkheadUnavailableError):
            bulkhead.acquire()
        assert time.monotonic() - began < 2 + SLACK
        redis_server.thaw()
    assert passed.client_id() == connection


def test_a_wrong_or_missing_password_never_lets_a_call_through(stage, scene_at, tmp_path):
    server = stage(RedisServer(tmp_path / "redis", password=PASSWORD))
    scene = scene_at(server.url)
    scene.create(1)
    for login in ("", f":{SECRET}@", f"nobody:{SECRET}@"):
        assert_never_lets_through(scene, f"redis://{login}{server.host}:{server.port}", "(?i)password|auth")


def test_a_server_that_echoes_an_unknown_login_command_does_not_put_the_password_in_the_error(
    stage, scene_at, tmp_path
):
    server = stage(RedisServer(tmp_path / "redis", config=['rename-command AUTH ""']))
    url = f"redis://:{SECRET}@{server.host}:{server.port}"
    assert_never_lets_through(scene_at(server.url), url, "AUTH")


def test_a_server_that_is_not_redis_never_lets_a_call_through(scene, stage):
    class Web(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(4096)
            self.request.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    server = stage(socketserver.TCPServer(("127.0.0.1", 0), Web))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        assert_never_lets_through(scene, f"redis://127.0.0.1:{server.server_address[1]}", "Protocol error")
    finally:
        server.shutdown()


def test_a_certificate_that_cannot_be_checked_never_lets_a_call_through(stage, scene_at, tmp_path):
    server = stage(RedisServer(tmp_path / "redis", tls=True))
    scene = scene_at(server.url)
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.crt")
    address = f"rediss://{server.host}:{server.port}"
    assert_never_lets_through(scene, f"{address}?ssl_ca_certs={tmp_path}/other.crt", "certificate")
    assert_never_lets_through(scene, f"{address}?ssl_ca_certs={tmp_path}/absent.crt", "absent.crt")


def test_a_client_certificate_is_sent_and_a_missing_one_never_lets_a_call_through(stage, scene_at, tmp_path):
    server = stage(RedisServer(tmp_path / "redis", tls=True))
    server.call("CONFIG", "SET", "tls-auth-clients", "yes")
    scene = scene_at(f"{server.url}&ssl_certfile={server.directory}/server.pem")
    scene.create(1, 1)
    assert_hands_over(scene, scene.url)
    for _ in range(10):  # The server's refusal races with the client's first write.
        assert_never_lets_through(scene, server.url, "certificate")


def test_large_batches_pass_over_tls_in_both_directions(stage, scene_at, tmp_path):
    scene = scene_at(stage(RedisServer(tmp_path / "redis", tls=True)).url)
    scene.create(500, 2000, lease=60)
    bulkhead = scene.connect()

    async def work(number):
        async with bulkhead.permit(key=f"{number:é>500}"):
            await asyncio.sleep(0.01)

    async def main():
        await asyncio.gather(*map(work, range(2000)))

    asyncio.run(main())
    scene.wait_use(0)
    assert scene.status.admitted == 2000


def add_user(server, scene, *rules):
    rules = [rule.replace("shop", scene.pools.namespace) for rule in rules]
    server.call("ACL", "SETUSER", "app", "reset", "on", f">{SECRET}", *rules)
    return f"redis://app:{SECRET}@{server.host}:{server.port}"


@pytest.mark.parametrize("build", REDIS_BUILDS, ids=str)
def test_the_documented_rights_suffice_and_confine_a_user_to_its_namespace(stage, scene_at, tmp_path, build):
    server = stage(RedisServer(tmp_path / "redis", build=build))
    scene, neighbour = scene_at(server.url), scene_at(server.url)
    scene.create(1, 1)
    neighbour.create(1)
    url = add_user(server, scene, *documented_rights())
    assert_hands_over(scene, url)
    assert server.call("ACL", "LOG") == []
    assert_never_lets_through(neighbour, url, "(?i)permission")


@pytest.mark.parametrize("build", REDIS_BUILDS, ids=str)
def test_a_refused_command_is_named_and_never_lets_a_call_through(stage, scene_at, tmp_path, build):
    server = stage(RedisServer(tmp_path / "redis", build=build))
    scene = scene_at(server.url)
    scene.create(1, 1)
    for command in ("evalsha", "info", "ssubscribe", "script|load", "time", "hmget", "hset", "zadd"):
        server.call("SCRIPT", "FLUSH")
        url = add_user(server, scene, *documented_rights(), f"-{command}")
        error = scene.call(scene.connect(url, when_unavailable="allow")).wait_error()
        assert isinstance(error, BulkheadUnavailableError), command
        assert re.search("(?i)perm|ACL|can't run", error.cause)
        assert scene.use == (0, 0)
    assert_hands_over(scene, server.url)


def test_a_credential_provider_is_asked_again_for_each_connection(scene, redis_server):
    class Rotating(redis.CredentialProvider):
        tokens = (f"{SECRET}-{number}" for number in itertools.count())

        def rotate(self):
            self.token = next(self.tokens)
            redis_server.call("ACL", "SETUSER", "app", "reset", "on", f">{self.token}", "~*", "&*", "+@all")
            redis_server.call("CLIENT", "KILL", "USER", "app")

        def get_credentials(self):
            return "app", self.token

    scene.create(1, 1)
    provider = Rotating()
    provider.rotate()
    target = redis.Redis(redis_server.host, redis_server.port, credential_provider=provider)
    bulkhead = scene.connect(target)
    holder, waiter = scene.hold(bulkhead), scene.queue(bulkhead)
    provider.rotate()
    finish_in_order(holder, waiter)
    assert "user=app" in redis_server.call("CLIENT", "LIST")
    provider.token = f"{SECRET}-expired"
    assert_never_lets_through(scene, target, "password")


def test_a_password_that_is_put_right_on_the_server_needs_no_restart(scene, redis_server):
    scene.create(1)
    bulkhead = scene.connect(f"redis://app:{SECRET}@{redis_server.host}:{redis_server.port}")
    assert scene.call(bulkhead).wait_error().misconfigured
    add_user(redis_server, scene, *documented_rights())

    def runs():
        caller = scene.call(bulkhead)
        wait_until(lambda: not caller.waiting)
        return caller.began

    wait_until(runs, interval=0.1)


def test_urls_work_as_other_libraries_and_secrets_spell_them(stage, scene_at, tmp_path):
    server = stage(RedisServer(tmp_path / "redis", tls=True, password=SECRET))
    scene = scene_at(server.url)
    scene.create(1)
    for url in (
        f"{server.url}&ssl_cert_reqs=CERT_REQUIRED",
        f"rediss://:{SECRET}@{server.host}:{server.port}?ssl_cert_reqs=CERT_NONE",
        server.url.replace("rediss://", "valkeys://"),
        server.url.replace("@", "\n@"),
        server.url.replace("@", "\r\n@"),
    ):
        scene.hold(scene.connect(url)).finish()
    unchecked = f"rediss://:{SECRET}@{server.host}:{server.port}?ssl_cert_reqs=CERT_REQUIRED"
    assert_never_lets_through(scene, unchecked, "certificate")


@pytest.mark.parametrize("rest", ["://a:1", "s://a:1", "+sentinel://a:1/b", "s+cluster://a:1,b:2"])
def test_valkey_is_another_name_for_redis_in_a_url(rest):
    assert pickle.dumps(topology_of(f"valkey{rest}")) == pickle.dumps(topology_of(f"redis{rest}"))


@pytest.mark.parametrize("build", REDIS_BUILDS, ids=str)
@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_a_url_that_is_wrong_about_tls_never_lets_a_call_through(stage, scene_at, tmp_path, build, tls):
    server = stage(RedisServer(tmp_path / "redis", build=build, tls=tls))
    wrong, right = ("redis", "rediss") if tls else ("rediss", "redis")
    assert_never_lets_through(scene_at(server.url), f"{wrong}://{server.host}:{server.port}", f"{right}://")


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_a_server_that_is_full_frozen_or_down_behind_a_proxy_is_an_outage(stage, tmp_path, tls):
    server = stage(RedisServer(tmp_path / "redis", tls=tls, password=PASSWORD))
    with server.client() as only_client:
        only_client.config_set("maxclients", 1)
        assert_is_an_outage(server.url, "Redis" if tls else "max number of clients")
    server.freeze()
    assert_is_an_outage(server.url, "did not answer")
    server.kill()
    assert_is_an_outage(stage(FaultProxy(server)).url, "Redis at")


def test_a_server_that_is_loading_or_busy_is_an_outage(stage, tmp_path):
    config = ["busy-reply-threshold 10", "key-load-delay 20000", "loading-process-events-interval-bytes 1024"]
    server = stage(RedisServer(tmp_path / "redis", password=PASSWORD, config=config))
    server.call("DEBUG", "POPULATE", 2000, "key", 100)
    server.snapshot()
    with server.client(socket_timeout=15) as client:
        looping = client.connection_pool.get_connection()
        looping.send_command("EVAL", "while true do end", 0)
        assert_is_an_outage(server.url, "BUSY")
        server.call("SCRIPT", "KILL")
        with pytest.raises(redis.ResponseError):
            looping.read_response()
        looping.send_command("DEBUG", "RELOAD", "NOSAVE")
        assert_is_an_outage(server.url, "LOADING")


@pytest.mark.parametrize("code", [socket.EAI_AGAIN, socket.EAI_NONAME])
def test_a_name_that_does_not_resolve_is_an_outage(monkeypatch, code):
    def fail(*_):
        raise socket.gaierror(code, "no address")

    monkeypatch.setattr(socket, "getaddrinfo", fail)
    assert_is_an_outage("redis://localhost:1", "no address")


def test_a_socket_path_that_can_never_work_never_lets_a_call_through(scene, tmp_path_factory):
    directory = tmp_path_factory.mktemp("unix")
    (directory / "file").touch()
    assert_is_an_outage(f"unix://{directory}/absent", "absent")
    assert_never_lets_through(scene, f"unix://{directory}/file/s", "Not a directory")
    assert_never_lets_through(scene, f"unix://{directory}/{'s' * 200}", "too long")


def test_a_client_with_an_impossible_port_is_refused_at_once():
    with pytest.raises(ValueError, match="port"):
        Client(redis.Redis("127.0.0.1", 10**30))


def caused_by(cause):
    error = RuntimeError("the token service failed")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "is_outage"),
    [
        (TimeoutError("slow"), True),
        (ConnectionResetError("reset"), True),
        (OSError(errno.EMFILE, "Too many open files"), True),
        (caused_by(socket.gaierror(socket.EAI_AGAIN, "try again")), True),
        (redis.TimeoutError("slow"), True),
        (redis.AuthenticationError("denied"), False),
        (FileNotFoundError(errno.ENOENT, "no token file"), False),
        (caused_by(KeyError("AWS_REGION")), False),
    ],
    ids=str,
)
def test_a_credential_providers_error_is_an_outage_only_if_it_may_pass(scene, redis_server, error, is_outage):
    class Failing(redis.CredentialProvider):
        def get_credentials(self):
            raise error

    target = redis.Redis(redis_server.host, redis_server.port, credential_provider=Failing())
    if is_outage:
        assert_is_an_outage(target, re.escape(str(error)))
    else:
        assert_never_lets_through(scene, target, re.escape(str(error)))


def test_a_sentinel_that_has_yet_to_be_given_its_service_is_an_outage(stage, tmp_path):
    sentinel = stage(Sentinel(tmp_path))
    assert_is_an_outage(f"redis+sentinel://{sentinel.host}:{sentinel.port}/bulkheads", "no service")


def test_with_no_descriptor_left_an_open_connection_works_and_a_new_one_is_an_outage(scene):
    scene.create(1)
    program = scene.run(
        f"""
        import os, resource
        from bulkheads.pool.admin import PoolAdmin

        connected, unconnected = PoolAdmin("{scene.url}"), PoolAdmin("{scene.url}")
        connected.inspect("{scene.name}")
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
        say("limit", connected.inspect("{scene.name}").status.max_parallelization)
        failure = unconnected.inspect_all(["{scene.name}"])["{scene.name}"]
        say("failure", ["Too many open files" in str(failure), failure.misconfigured])
        """
    )
    program.wait_exit()
    assert program.said == {"limit": 1, "failure": [True, False]}


def standalone_behind_proxies(stage, directory):
    proxy = stage(FaultProxy(stage(RedisServer(directory, tls=True, password=PASSWORD))))
    return proxy.url, [proxy]


def sentinel_behind_proxies(stage, directory):
    servers = stage(SentinelSet(directory, tls=True, password=PASSWORD, sentinel_password=PASSWORD))
    sentinel = servers.sentinels[0]
    to_primary, to_sentinel = stage(FaultProxy(servers.primary)), stage(FaultProxy(sentinel))
    sentinel.call("SENTINEL", "REMOVE", servers.service)
    sentinel.call("SENTINEL", "MONITOR", servers.service, to_primary.host, to_primary.port, 1)
    return servers.url_through(to_sentinel), [to_primary, to_sentinel]


def cluster_behind_proxies(stage, directory):
    config = ["cluster-enabled yes", f"cluster-port {stage(reserved_port())}"]
    node = stage(RedisServer(directory, tls=True, password=PASSWORD, config=config))
    proxy = stage(FaultProxy(node))
    node.call("CONFIG", "SET", "cluster-announce-tls-port", proxy.port)
    node.call("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    wait_until(lambda: "cluster_state:ok" in node.call("CLUSTER", "INFO"))
    return proxy.url.replace("://", "+cluster://"), [proxy]


BEHIND_PROXIES = [standalone_behind_proxies, sentinel_behind_proxies, cluster_behind_proxies]


@pytest.mark.parametrize("start", BEHIND_PROXIES)
@pytest.mark.long
def test_a_slow_handshake_that_makes_progress_is_no_outage(stage, scene_at, tmp_path, start):
    url, proxies = start(stage, tmp_path / "redis")
    scene = scene_at(url)
    scene.create(1)
    proxies[0].server.call("SCRIPT", "FLUSH")
    for proxy in proxies:
        proxy.delay(requests=0.25, replies=0.25)
    assert scene.connect().status().max_parallelization == 1
    assert scene.hold(scene.connect()).permit.counted

    topology, steps = topology_of(url), [time.monotonic()]
    connection = topology.connect(topology.route(b""), lambda: steps.append(time.monotonic()))
    steps.append(time.monotonic())
    connection.close()
    topology.close()
    assert max(later - earlier for earlier, later in itertools.pairwise(steps)) < REPLY_TIMEOUT
    assert connection.trusted_until > steps[-1] + 1


@pytest.mark.parametrize("start", BEHIND_PROXIES)
def test_status_connects_again_when_a_middlebox_has_forgotten_its_connections(
    stage, scene_at, tmp_path, start
):
    url, proxies = start(stage, tmp_path / "redis")
    scene = scene_at(url)
    middleboxes = [stage(FaultProxy(proxy.server)) for proxy in proxies]
    for proxy, middlebox in zip(proxies, middleboxes, strict=True):
        proxy.server = middlebox
    scene.create(1)
    for proxy, middlebox in zip(proxies, middleboxes, strict=True):
        middlebox.black_hole()
        proxy.server = middlebox.server
    redis_server = proxies[0].server
    wait_until(
        lambda: re.search(r"idle=[2-9].*cmd=evalsha", redis_server.call("CLIENT", "LIST")), interval=0.1
    )
    assert scene.status.max_parallelization == 1


def test_a_cluster_works_that_refuses_myid_and_is_certified_only_for_its_host_name(stage, scene_at, tmp_path):
    cluster = stage(Cluster(tmp_path, tls=True, names=["localhost"]))
    for node in cluster.nodes:
        node.call("ACL", "SETUSER", "default", "-cluster|myid")
    scene = scene_at(cluster.cluster_url)
    scene.create(1, 1)
    assert_hands_over(scene, cluster.cluster_url)
    assert len(scene.pools.admin.names()) == 1
    assert_never_lets_through(scene, cluster.cluster_url.replace("localhost", "127.0.0.1"), "certificate")


def test_a_topology_pickles_as_its_settings_after_use(stage, scene_at, tmp_path):
    servers = stage(SentinelSet(tmp_path))
    scene = scene_at(servers.url)
    scene.create(1, 1)
    for target in (servers.url, servers.client(), servers.primary.client()):
        topology = topology_of(target)
        unused = pickle.dumps(topology)
        topology.connect(topology.route(b"")).close()
        assert pickle.dumps(topology) == unused
        topology.close()
        assert_hands_over(scene, pickle.loads(unused))


@pytest.mark.parametrize("patch_first", [True, False], ids=["before-import", "after-import"])
@pytest.mark.parametrize(
    "patch", ["from gevent import monkey; monkey.patch_all()", "import eventlet; eventlet.monkey_patch()"]
)
def test_waiting_for_redis_lets_other_green_threads_run(stage, scene_at, tmp_path, patch, patch_first):
    pytest.importorskip("eventlet" if "eventlet" in patch else "gevent")
    url, proxies = sentinel_behind_proxies(stage, tmp_path / "redis")
    scene = scene_at(url)
    scene.create(1)
    for proxy in proxies:
        proxy.delay(replies=0.1)
    lines = [patch, "from bulkheads.pool.admin import PoolAdmin"]
    program = scene.run(
        f"""
        {"; ".join(lines if patch_first else reversed(lines))}
        import threading, time

        admin, turns = PoolAdmin("{url}"), []
        say("limit", admin.inspect("{scene.name}").status.max_parallelization)
        asking = threading.Thread(target=admin.inspect, args=["{scene.name}"])
        asking.start()
        while asking.is_alive():
            turns.append(time.sleep(0.001))
        say("turns", len(turns))
        """
    )
    assert program.hear("limit") == 1
    assert program.hear("turns") > 3


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("", "must start with"),
        (f":{SECRET}@127.0.0.1:1", "must start with"),
        (f"http://:{SECRET}@127.0.0.1:1", "must start with"),
        (f"redis://:{SECRET}@", "no host"),
        (f"redis://user:{SECRET}", "host or port"),
        (f"redis://:{SECRET}@127.0.0.1:99999", "host or port"),
        (f"redis://:{SECRET}@127.0.0.1:0", "host or port"),
        (f"redis://:{SECRET}@[::1", "host or port"),
        (f"redis://:{SECRET}@bad host", "host or port"),
        ("redis://$(REDIS_HOST):1", "host or port"),
        (f"redis://:12/{SECRET}@127.0.0.1:1", "%2F"),
        (f"redis://:a#{SECRET}@127.0.0.1:1", "%23"),
        (f"redis://127.0.0.1:1/{SECRET}", "database"),
        (f"redis://127.0.0.1:1?db={SECRET}", "db"),
        (f"redis://127.0.0.1:1?password=a&{SECRET}=b", "unknown option"),
        ("redis://127.0.0.1:1?pasword=a", "unknown option 'pasword'"),
        ("redis://127.0.0.1:1?credential_provider=a", "unknown option"),
        ("redis://127.0.0.1:1?ssl_ca_certs=a", "rediss://"),
        ("rediss://127.0.0.1:1?ssl_cert_reqs=maybe", "not valid"),
        ("rediss://127.0.0.1:1?ssl_nonsense=1", "ssl_nonsense"),
        ("redis://127.0.0.1:1,127.0.0.1:2", "several hosts"),
        (f"redis+sentinel://:{SECRET}@127.0.0.1:1", "name the service"),
        ("redis+cluster://127.0.0.1:1/2", "database"),
        ("unix://", "no socket"),
    ],
)
def test_a_malformed_url_is_refused_at_once_without_being_quoted(url, cause):
    with pytest.raises(ValueError, match=re.escape(cause)) as raised:
        Client(url)
    assert SECRET not in "".join(traceback.format_exception(raised.value, limit=0))


@pytest.mark.parametrize("target", [None, b"redis://127.0.0.1:1", 6379])
def test_what_is_neither_url_nor_client_is_refused(target):
    with pytest.raises(TypeError, match="URL or a redis-py client"):
        Client(target)


@pytest.mark.parametrize("value", [None, "", " ", f"127.0.0.1:1:{SECRET}"])
def test_an_unset_or_malformed_variable_is_named_and_never_lets_a_call_through(monkeypatch, value):
    monkeypatch.delenv("BULKHEADS_REDIS_URL", raising=False)
    if value is not None:
        monkeypatch.setenv("BULKHEADS_REDIS_URL", value)
    bulkhead = Bulkhead("pool", when_unavailable="allow")
    with pytest.raises(ValueError, match="BULKHEADS_REDIS_URL") as raised:
        bulkhead.acquire()
    assert SECRET not in str(raised.value)
