"""The scripts of the bundled Redis's pods, on real servers and under the steady caller."""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest
import redis
import trustme

from bulkheads import Limits
from bulkheads.pool.admin import ABSENT, Change, PoolAdmin
from bulkheads.transport.failures import RedisFailure
from bulkheads_operator.sandbox.process import Process
from tests.chart.redis_pods import ADDRESSES, MEMORY_LIMIT, PASSWORD, RedisPods
from tests.e2e.site import script
from tests.e2e.steady import LIMIT, SPEC, Witness
from tests.faults.scene import SLACK
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's programs and loopback range")

NAME = "shop/steady"
TLS = {"existingSecret": "certificate"}
ENDLESS = "while true do end"
ENDLESS_AFTER_A_WRITE = f"redis.call('HSET', 'junk', 'a', 'b') {ENDLESS}"


@pytest.fixture
def start_pods(tmp_path):
    with ExitStack() as stack:

        def start(**values):
            pods = stack.enter_context(RedisPods(tmp_path, **values)).start()
            pods.wait_until_ready()
            return pods

        yield start


@contextmanager
def steady_caller(pods, when_unavailable="reject", url=None):
    """Yields its witness. A thread restores the pool whenever Redis has lost it, as the operator would."""
    url, is_over = url or pods.url(), threading.Event()
    pool = Change(
        NAME, Limits(LIMIT, SPEC["maxQueueing"], queue_timeout=100), revision=ABSENT, intent="restore"
    )

    def keep_restoring():
        with PoolAdmin(url) as admin:
            while not is_over.wait(0.5):
                with suppress(RedisFailure):
                    admin.write_all([pool])

    command = [sys.executable, "-c", script("steady"), NAME, when_unavailable]
    caller = Process("caller", command, pods.directory / "caller", env={"BULKHEADS_REDIS_URL": url})
    restorer = threading.Thread(target=keep_restoring)
    restorer.start()
    try:
        caller.start()
        witness = Witness(caller.log)
        witness.wait_until_calm(30)
        yield witness
    finally:
        is_over.set()
        caller.stop()
        restorer.join()


def run_endlessly(pods, index, source):
    """Return how many seconds the script ran."""
    began = time.monotonic()
    with pods.client(index) as client, pytest.raises(redis.RedisError):
        client.connection_pool.connection_kwargs["socket_timeout"] = 30
        client.eval(source, 0)
    return time.monotonic() - began


def fill(pods, index):
    """Write until Redis refuses."""
    with pods.client(index) as client, pytest.raises(redis.OutOfMemoryError):
        for field in range(MEMORY_LIMIT // 2**18):
            client.hset("junk", str(field), os.urandom(2**18))


def test_one_pod_needs_a_password_keeps_nothing_on_disk_and_takes_extra_settings(start_pods):
    buffers = "pubsub 1000000 500000 30"
    extra = {"maxclients": 500, "lazyfree-lazy-user-del": True, "client-output-buffer-limit": buffers}
    pods = start_pods(maxMemoryPercent=50, extraConfig=extra)
    with pods.client() as client:
        settings = client.config_get("*")
    assert int(settings["maxmemory"]) == pytest.approx(MEMORY_LIMIT / 2, abs=100)
    assert (settings["maxmemory-policy"], settings["save"], settings["appendonly"]) == (
        "noeviction",
        "",
        "no",
    )
    assert (settings["maxclients"], settings["lazyfree-lazy-user-del"]) == ("500", "yes")
    assert buffers in settings["client-output-buffer-limit"]
    with redis.Redis(ADDRESSES[0], pods.port) as stranger, pytest.raises(redis.AuthenticationError):
        stranger.ping()


def test_anybody_may_ask_sentinel_and_nobody_may_command_it(start_pods):
    pods = start_pods()
    wait_until(lambda: "+monitor" in pods.pods[0].log("sentinel"))
    with redis.Redis(ADDRESSES[0], pods.sentinel_port, protocol=2) as stranger:
        assert stranger.sentinel_master("bulkheads")["port"] == pods.port
        for command in ("SENTINEL FAILOVER bulkheads", "SENTINEL CONFIG GET *", "SHUTDOWN"):
            with pytest.raises(redis.exceptions.NoPermissionError):
                stranger.execute_command(*command.split())


@pytest.mark.long
def test_a_sentinel_that_is_busy_beside_a_new_pod_is_made_to_connect_again(start_pods):
    """The socket that makes it spin needs a Service, so here questions keep it busy."""
    pods = start_pods()

    def links():
        return {each["id"] for each in client.client_list() if each["name"].startswith("sentinel-")}

    def has_new_links():
        sentinel.sendall(b"INFO\r\n" * 1000 + b"PING\r\n")
        assert b"+PONG\r\n" in replies
        return len(links() - first) == 2

    with pods.client() as client, ExitStack() as stack:
        first = wait_until(lambda: len(found := links()) == 2 and found)
        sentinel = stack.enter_context(socket.create_connection((ADDRESSES[0], pods.sentinel_port)))
        replies = stack.enter_context(sentinel.makefile("rb"))
        wait_until(has_new_links, interval=0)
    assert "having it connect again" in pods.pods[0].log("caretaker")


@pytest.mark.long
def test_a_flood_of_writes_and_an_endless_script_cost_other_pools_no_call(start_pods):
    pods = start_pods()
    with steady_caller(pods) as witness, witness.watch("A flood and an endless script") as seen:
        fill(pods, 0)
        with pods.client() as client, pytest.raises(redis.ConnectionError):
            client.hset("junk", "huge", b"x" * MEMORY_LIMIT)
        assert run_endlessly(pods, 0, ENDLESS) < 1 + SLACK
        with pods.client() as client:
            assert client.info("memory")["used_memory_rss"] < MEMORY_LIMIT
    assert not seen.refusals


@pytest.mark.long
def test_an_endless_script_that_has_written_ends_with_a_restart(start_pods):
    pods = start_pods()
    assert run_endlessly(pods, 0, ENDLESS_AFTER_A_WRITE) < 10
    wait_until(lambda: pods.primaries() == [0], interval=0.1)


@pytest.mark.long
def test_a_primary_hands_over_even_when_its_memory_is_full(start_pods):
    pods = start_pods(replicas=3)
    (primary,) = pods.primaries()
    with steady_caller(pods) as witness, witness.watch("Deleting the primary") as seen:
        fill(pods, primary)
        pods.delete(primary)
        pods.start(primary).wait_until_ready()
    assert not seen.refusals
    assert seen.pause < 5
    assert pods.primaries() not in ([], [primary])


@pytest.mark.long
def test_a_primary_that_crashes_comes_back_as_a_replica(start_pods):
    pods = start_pods(replicas=3)
    (primary,) = pods.primaries()
    with steady_caller(pods, "wait") as witness, witness.watch("Killing the primary") as seen:
        pods.pods[primary].signal("redis", signal.SIGKILL)
    assert not seen.refusals
    assert seen.pause < 12
    pods.wait_until_ready()
    assert len(pods.primaries()) == 1
    assert pods.primaries() != [primary]


@pytest.mark.long
def test_a_sentinel_that_has_stalled_soon_votes_again(start_pods):
    pods = start_pods(replicas=3)
    (primary,) = pods.primaries()
    voter = pods.pods[(primary + 1) % 3]
    voter.signal("sentinel", signal.SIGSTOP)
    time.sleep(2.5)  # Sentinel distrusts its clock after 2 s.
    voter.signal("sentinel", signal.SIGCONT)
    wait_until(lambda: "+tilt" in voter.log("sentinel"))
    pods.pods.pop(primary).kill()
    wait_until(pods.primaries, 15, interval=0.1)


@pytest.mark.long
def test_one_pod_becomes_three_and_one_again_under_a_caller_with_the_url_of_three(start_pods):
    pods = start_pods()
    with steady_caller(pods, "wait", pods.url(sentinel=True)) as witness:
        with witness.watch("From one to three") as seen:
            pods.values["replicas"] = 3
            pods.start(1, 2).wait_until_ready()
            assert pods.primaries() == [0]
            pods.delete(0)
            pods.start(0).wait_until_ready()
        assert seen.pause < 5
        with witness.watch("From three to one") as seen:
            pods.values["replicas"] = 1
            pods.delete(0, 1, 2)
            pods.start()
        assert not seen.refusals


@pytest.mark.long
def test_new_pods_elect_no_primary_beside_a_single_pod_that_refuses_their_password(start_pods):
    pods = start_pods()
    pods.pods[0].signal("caretaker", signal.SIGSTOP)
    pods.pods[0].signal("sentinel", signal.SIGSTOP)
    with pods.client() as first:
        first.ping()
        pods.mount_credentials("a password that the first pod has not seen")
        pods.values["replicas"] = 3
        pods.start(1, 2)
        wait_until(lambda: first.info("errorstats").get("errorstat_WRONGPASS", {}).get("count", 0) >= 4, 60)
    assert "+monitor" not in pods.pods[1].log("sentinel") + pods.pods[2].log("sentinel")
    for container in ("caretaker", "sentinel"):
        pods.pods[0].signal(container, signal.SIGCONT)
    pods.wait_until_ready()
    assert pods.primaries() == [0]


@pytest.mark.long
def test_a_single_pod_goes_on_alone_when_the_pods_that_had_joined_it_are_taken_away(start_pods):
    pods = start_pods()
    pods.values["replicas"] = 3
    pods.start(1, 2).wait_until_ready()
    pods.pods[0].signal("redis", signal.SIGKILL)
    wait_until(lambda: pods.primaries() in ([1], [2]), 30, interval=0.1)
    pods.wait_until_ready()
    for index in (1, 2):
        pods.pods.pop(index).kill()
    with steady_caller(pods):
        assert pods.primaries() == [0]


@pytest.mark.long
def test_a_rollout_that_turns_tls_on_finishes_and_never_has_two_primaries(start_pods):
    pods = start_pods(replicas=3)
    pods.values["tls"] = TLS
    for index in (2, 1):
        pods.delete(index)
        pods.start(index).wait_until_ready(index)
    assert "+monitor" not in pods.pods[1].log("sentinel") + pods.pods[2].log("sentinel")
    pods.delete(0)
    pods.start(0)
    wait_until(pods.primaries, 60, interval=0.2)
    pods.wait_until_ready()
    assert len(pods.primaries()) == 1


@pytest.mark.long
def test_a_new_password_and_certificate_reach_running_pods_which_can_still_hand_over(start_pods):
    pods = start_pods(replicas=3, tls=TLS)

    def wait_for_all(line):
        wait_until(lambda: all(line in pod.log("caretaker") for pod in pods.pods.values()), 30, line)

    pods.mount_credentials(PASSWORD, "the next password")
    wait_for_all("Gave Sentinel the new password")
    pods.mount_credentials("the next password")
    pods.authority = trustme.CA()
    pods.mount_certificate()
    wait_for_all("Loaded the new certificate")
    pods.wait_until_ready()
    (primary,) = pods.primaries()
    with steady_caller(pods) as witness, witness.watch("Deleting the primary") as seen:
        pods.delete(primary)
        pods.start(primary).wait_until_ready()
    assert not seen.refusals
    assert all(pod.log("redis").count("Ready to accept") == 1 for pod in pods.pods.values())


def test_a_password_that_is_replaced_in_one_step_stops_working_on_both_servers(start_pods):
    pods = start_pods()
    wait_until(lambda: "+monitor" in pods.pods[0].log("sentinel"))

    def accepts(port, user, password):
        client = redis.Redis(ADDRESSES[0], port, username=user, password=password, retry=None, protocol=2)
        with suppress(redis.AuthenticationError), client:
            return client.ping()

    logins = [(pods.port, "default"), (pods.sentinel_port, "admin")]
    assert all(accepts(*login, PASSWORD) for login in logins)
    pods.mount_credentials("the next password")
    wait_until(lambda: not any(accepts(*login, PASSWORD) for login in logins), interval=0.2)
    assert all(accepts(*login, "the next password") for login in logins)


def test_the_mounted_users_are_taken_only_if_they_are_newer_than_the_operators(start_pods):
    pods = start_pods()
    pod = pods.pods[0]

    def users():
        with suppress(redis.ConnectionError), pods.client() as client:
            return set(client.acl_users()) - {"default"}

    with pods.client() as operator:
        for user in ("revision-20", "fresh"):
            operator.execute_command("ACL", "SETUSER", user)
        operator.acl_save()
    pods.mount_credentials(PASSWORD, more_users="user revision-10 off\nuser stale off\n")
    pod.signal("redis", signal.SIGKILL)
    wait_until(lambda: pod.log("redis").count("Ready to accept") == 2)
    assert users() == {"revision-20", "fresh"}

    pods.mount_credentials(PASSWORD, more_users="user revision-30 off\nuser missed off\n")
    wait_until(lambda: users() == {"revision-30", "missed"}, interval=0.1)
    pods.mount_credentials(PASSWORD, more_users="user from-another-tool off\n")
    wait_until(lambda: users() == {"from-another-tool"}, interval=0.1)
