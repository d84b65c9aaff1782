"""BULKHEADS_REDIS_URL_FILE: a login that changes under a running process."""

import os
import pickle
import subprocess
import sys

import pytest

from bulkheads import Bulkhead, BulkheadUnavailableError, Client
from bulkheads.pool.admin import PoolAdmin
from tests.support.cluster import Cluster
from tests.support.pools import Pools
from tests.support.redis_server import RedisServer
from tests.support.sentinel import SentinelSet
from tests.support.waiting import wait_until


def add_user(nodes, name):
    for node in nodes:
        node.call("ACL", "SETUSER", name, "on", f">{name}-secret", "~*", "&*", "+@all")


def url_of(url, user):
    return url.replace("://", f"://{user}:{user}-secret@")


@pytest.fixture
def url_file(tmp_path):
    return tmp_path / "url"


@pytest.fixture(params=["standalone", "sentinel", "cluster"])
def servers(request, tmp_path):
    """(URL, nodes)"""
    if request.param == "standalone":
        with RedisServer(tmp_path / "redis") as server:
            yield server.url, [server]
    elif request.param == "sentinel":
        with SentinelSet(tmp_path) as group:
            yield group.url, [group.primary]
    else:
        with Cluster(tmp_path) as cluster:
            yield cluster.cluster_url, cluster.nodes


def test_a_holder_keeps_its_permit_and_calls_go_on_when_its_login_is_replaced(servers, url_file):
    url, nodes = servers
    add_user(nodes, "old")
    url_file.write_text(url_of(url, "old"))
    with Pools(url) as pools, Client(url_file, namespace=pools.namespace) as client:
        pools.create("payments", 2)
        payments, admin = Bulkhead("payments", client=client), PoolAdmin(url_file)
        with admin, payments.permit() as held:
            assert admin.names() == [payments.name]
            add_user(nodes, "new")
            url_file.write_text(url_of(url, "new"))
            for node in nodes:
                node.call("ACL", "DELUSER", "old")
            assert admin.names() == [payments.name]
            with payments.permit():
                assert payments.status().in_use == 2
            assert not held.lost


@pytest.mark.parametrize("content", [None, "", "redis://:half@"], ids=["missing", "empty", "half-written"])
def test_a_file_that_is_being_replaced_leaves_the_last_url_in_use(redis_server, url_file, content):
    add_user([redis_server], "old")
    url_file.write_text(url_of(redis_server.url, "old"))
    with Pools(redis_server.url) as pools, Client(url_file, namespace=pools.namespace) as client:
        pools.create("payments", 1)
        payments = Bulkhead("payments", client=client, when_unavailable="allow")
        url_file.unlink() if content is None else url_file.write_text(content)
        with payments.permit() as permit:
            assert permit.counted

        redis_server.call("ACL", "DELUSER", "old")
        with pytest.raises(BulkheadUnavailableError, match=f"WRONGPASS.*earlier URL.*{url_file}") as caught:
            payments.acquire()
        assert caught.value.misconfigured
        assert "secret" not in str(caught.value)

        url_file.write_text(redis_server.url)

        def is_admitted():
            try:
                with payments.permit() as permit:
                    return permit.counted
            except BulkheadUnavailableError:
                return False

        wait_until(is_admitted)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "No such file"),
        (b"\n", "is empty"),
        (b"hunter2", "must start with"),
        ("redis://:hunter2@host".encode("utf-16"), "not UTF-8"),
        (b"x" * (2 << 20), "over 1 MiB"),
    ],
    ids=["missing", "empty", "no-url", "utf-16", "huge"],
)
def test_a_file_without_a_url_is_named_and_not_quoted(url_file, monkeypatch, content, problem):
    if content:
        url_file.write_bytes(content)
    monkeypatch.setenv("BULKHEADS_REDIS_URL_FILE", str(url_file))
    with pytest.raises(ValueError, match=f"BULKHEADS_REDIS_URL_FILE: .*{url_file}.*{problem}") as caught:
        Bulkhead("payments").acquire()
    assert "hunter2" not in str(caught.value)


def test_a_url_in_place_of_the_path_is_not_quoted(monkeypatch):
    monkeypatch.setenv("BULKHEADS_REDIS_URL_FILE", "redis://:hunter2@host")
    with pytest.raises(ValueError, match="must be a file's path") as caught:
        Bulkhead("payments").acquire()
    assert "hunter2" not in str(caught.value)


def test_the_file_comes_before_the_variable_in_a_program_and_in_the_command(pools, url_file):
    pools.create("payments", 7)
    url_file.write_text(f"\ufeff{pools.env['BULKHEADS_REDIS_URL']}\r\n")
    env = os.environ | pools.env | {"BULKHEADS_REDIS_URL": "wrong", "BULKHEADS_REDIS_URL_FILE": str(url_file)}
    program = "import bulkheads; print(bulkheads.Bulkhead('payments').status().max_parallelization)"
    command = ("-m", "bulkheads", "run", "payments", "--", sys.executable, "-c", program)
    result = subprocess.run([sys.executable, *command], env=env, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("7\n", "")


def test_a_copy_of_a_client_in_another_process_follows_the_file(redis_server, url_file):
    url_file.write_text(url_of(redis_server.url, "nobody"))
    with Pools(redis_server.url) as pools, Client(url_file, namespace=pools.namespace) as client:
        pools.create("payments", 7)
        sent = pickle.dumps(Bulkhead("payments", client=client))
        url_file.write_text(redis_server.url)
        program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).status().max_parallelization)"
        assert subprocess.check_output([sys.executable, "-c", program], input=sent) == b"7\n"
