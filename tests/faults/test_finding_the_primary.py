"""Reaching the primary where its address alone does not lead to it."""

import itertools
import socket

import pytest

from bulkheads import BulkheadUnavailableError
from bulkheads.pool.admin import PoolAdmin
from tests.support.redis_server import RedisServer, _authority
from tests.support.sentinel import Sentinel
from tests.support.waiting import wait_until


def named_by_address(stage, tmp_path, name):
    """The URL of a Sentinel called localhost, which names by its address a primary certified as `name`."""
    primary = stage(RedisServer(tmp_path / "primary", tls=True, names=(name,)))
    monitor = f"sentinel monitor bulkheads {primary.host} {primary.port} 1"
    sentinel = stage(Sentinel(tmp_path / "sentinel", tls=True, names=("localhost",), config=[monitor]))
    return primary, f"rediss+sentinel://localhost:{sentinel.port}/bulkheads?ssl_ca_certs={primary.ca_path}"


def test_a_primary_that_sentinel_names_by_address_may_have_the_sentinels_name(stage, scene_at, tmp_path):
    primary, url = named_by_address(stage, tmp_path, "localhost")
    scene = scene_at(primary.url)
    scene.create(1)
    scene.hold(scene.connect(url)).finish()


def test_a_primary_that_has_neither_name_is_a_misconfiguration(stage, scene_at, tmp_path):
    primary, url = named_by_address(stage, tmp_path, "127.0.0.1")
    scene = scene_at(primary.url)
    scene.create(1)
    stranger = tmp_path / "stranger.pem"
    _authority().issue_cert("stranger.invalid").private_key_and_cert_chain_pem.write_to_path(stranger)
    primary.call("CONFIG", "SET", "tls-cert-file", str(stranger), "tls-key-file", str(stranger))
    with pytest.raises(BulkheadUnavailableError, match="certificate") as raised:
        scene.connect(url, when_unavailable="allow").acquire()
    assert raised.value.misconfigured


def test_an_address_that_also_leads_to_replicas_is_dialled_until_it_leads_to_the_primary(
    stage, scene, redis_server, tmp_path, monkeypatch
):
    scene.create(1)
    follow = f"replicaof {redis_server.host} {redis_server.port}"
    replica = stage(RedisServer(tmp_path / "replica", config=[follow]))
    wait_until(lambda: replica.info("replication")["master_link_status"] == "up")
    ports, look_up = itertools.cycle([replica.port, replica.port, redis_server.port]), socket.getaddrinfo

    def balance(host, port, *rest):
        return look_up(replica.host, next(ports), *rest) if host == "service" else look_up(host, port, *rest)

    monkeypatch.setattr(socket, "getaddrinfo", balance)
    with PoolAdmin("redis://service") as admin:
        assert admin.inspect(scene.name).status.in_use == 0
    scene.hold(scene.connect("redis://service")).finish()
    assert "errorstat_READONLY" not in replica.info("errorstats")
