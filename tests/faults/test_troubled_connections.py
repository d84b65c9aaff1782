"""A connection that is stale or slow is no outage, as long as Redis is healthy."""

import subprocess
import sys
import time

import pytest

from bulkheads import BulkheadTimeoutError
from tests.faults.scene import SLACK, STYLES, finish_in_order
from tests.support.proxy import FaultProxy
from tests.support.redis_server import RedisServer

ONE_WAY = 0.3


@pytest.mark.parametrize("policy", ["reject", "allow"])
def test_an_idle_connection_that_a_middlebox_forgot_refuses_no_call(scene, proxy, policy):
    scene.create(2, lease=30)
    bulkhead = scene.connect(proxy.url, when_unavailable=policy)
    scene.hold(bulkhead).finish()
    time.sleep(1.2)  # Renewals stop.
    proxy.forget()
    callers = [scene.call(bulkhead, style) for style in STYLES]
    assert [caller.wait_running().permit.counted for caller in callers] == [True, True]
    assert scene.use == (2, 0)


def test_a_connection_that_is_forgotten_while_in_use_refuses_no_call_and_loses_no_place(scene, proxy):
    scene.create(1, 5, lease=30)
    bulkhead = scene.connect(proxy.url)
    holder, waiter = scene.hold(bulkhead), scene.queue(bulkhead)
    proxy.forget()
    arrival = scene.call(bulkhead)
    holder.finish()
    finish_in_order(waiter, arrival)
    assert not holder.permit.lost
    scene.wait_use(0)


def test_status_answers_after_its_connection_was_forgotten(scene, proxy):
    scene.create(2)
    bulkhead = scene.connect(proxy.url)
    bulkhead.status()
    proxy.forget()
    assert bulkhead.status().max_parallelization == 2


@pytest.fixture
def far_away(stage, scene_at, tmp_path):
    """A scene, and a slow way to its Redis, whose handshake includes a password and a database."""
    server = stage(RedisServer(tmp_path / "redis", password="secret"))
    proxy = stage(FaultProxy(server))
    proxy.delay(ONE_WAY, ONE_WAY)
    near, far = (url.removesuffix("/0") + "/3" for url in (server.url, proxy.url))
    scene = scene_at(near)
    scene.create(4, lease=30)
    return scene, far


def test_a_slow_handshake_refuses_no_first_call_and_lets_none_run_uncounted(far_away):
    scene, url = far_away
    bulkheads = [scene.connect(url, when_unavailable=policy) for policy in ("reject", "allow")]
    callers = [scene.call(bulkhead, style) for bulkhead in bulkheads for style in STYLES]
    assert [caller.wait_running().permit.counted for caller in callers] == [True] * 4


@pytest.mark.parametrize("timeout", [0, 4])
def test_a_slow_reconnection_holds_a_call_only_for_its_timeout_or_a_few_seconds(
    scene, proxy, redis_server, timeout
):
    scene.create(3, lease=30)
    bulkhead = scene.connect(proxy.url)
    scene.hold(bulkhead).finish()
    proxy.delay(0.65, 0.65)
    redis_server.call("SCRIPT", "FLUSH")
    proxy.cut()
    for caller in [scene.call(bulkhead, style, timeout=timeout) for style in STYLES]:
        assert isinstance(caller.wait_error(), BulkheadTimeoutError)
        assert max(timeout, 3) <= caller.ended - caller.asked < max(timeout, 3) + SLACK
    proxy.heal()
    scene.hold(bulkhead, weight=3)


def test_the_run_command_gets_through_a_slow_handshake(far_away, monkeypatch):
    scene, url = far_away
    monkeypatch.setenv("BULKHEADS_REDIS_URL", url)
    command = [sys.executable, "-m", "bulkheads", "run", scene.name, "--", "echo", "ran"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert (result.returncode, result.stdout) == (0, "ran\n"), result.stderr
