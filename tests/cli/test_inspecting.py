"""`status`, `top`, `holders` and `revoke`."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bulkheads import Bulkhead, Client, Limits, PerKey
from bulkheads.cli.output import table
from bulkheads.pool.admin import ABSENT, Change, PoolAdmin
from tests.integrations.jobs.stand_in import Job
from tests.support.pools import Pools
from tests.support.waiting import wait_until

EXAMPLE = Path(__file__).parents[2] / "examples/compose/bulkheads.yaml"
HOSTILE = "[bold]a[/]\x1b]0;title\x07\x9b2J\r\n\u202e:smile:"
SHOWN = r"[bold]a[/]\x1b]0;title\x07\x9b2J\r\n\u202e:smile:"


def rows(result):
    assert result.exit_code == 0, result.stderr
    return [line.split() for line in result.stdout.splitlines() if line]


def items(result):
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)["items"]


@pytest.fixture
def acquire_on(pools, monkeypatch):
    """Take a permit as a process in another pod would."""
    clients = []

    def acquire(pod, name, pod_namespace=None, **options):
        monkeypatch.setenv("BULKHEADS_POD_NAME", pod)
        monkeypatch.setattr("bulkheads.pool.identity.pod_namespace", lambda: pod_namespace)
        clients.append(Client(pools.env["BULKHEADS_REDIS_URL"], namespace=pools.namespace))
        return Bulkhead(name, client=clients[-1]).acquire(**options)

    yield acquire
    for client in clients:
        client.close()


def test_status_shows_each_bulkheads_state_and_use(pools, cli):
    sizes = {"cut": 2, "full": 2, "gone": 2, "open": 3}
    held = [pools.create(name, size, 4).acquire(weight=2) for name, size in sizes.items()]
    pools.create("paused", 0)
    pools.create("seen", 0, mode="Observe").acquire().release()
    pools.create("tombstone", 1)
    pools.resize("cut", max_parallelization=1)
    pools.delete("gone")
    pools.delete("tombstone")
    assert rows(cli("status")) == [
        ["NAME", "STATE", "IN-USE", "QUEUED", "PEAK", "ADMITTED", "REJECTED", "OVER-LIMIT"],
        ["cut", "Draining", "2/1", "0/4", "2", "1", "0", "0"],
        ["full", "Full", "2/2", "0/4", "2", "1", "0", "0"],
        ["gone", "Deleted", "2/2", "0/4", "2", "1", "0", "0"],
        ["open", "Open", "2/3", "0/4", "2", "1", "0", "0"],
        ["paused", "Paused", "0/0", "0/0", "0", "0", "0", "0"],
        ["seen", "Observing", "0/0", "0/0", "1", "1", "0", "1"],
    ]
    for permit in held:
        permit.release()


def test_json_has_every_limit(pools, cli):
    with pools.create("jobs", 3, 4, max_hold=90, per_key=PerKey(2)).permit():
        (item,) = items(cli("status", "jobs", "-o", "json"))
    wanted = {
        "namespace": pools.namespace,
        "name": "jobs",
        "maxParallelization": 3,
        "maxHoldSeconds": 90,
        "perKey": {"maxParallelization": 2, "maxQueueing": None, "rates": [], "overrides": []},
        "inUse": 1,
        "setBy": "apply",
    }
    assert {field: item[field] for field in wanted} == wanted


def test_namespaces_are_chosen_as_with_kubectl(pools, cli, shared_redis):
    pools.create("here", 1)
    with Pools(shared_redis.url) as other:
        other.create("there", 1)
    assert [row[0] for row in rows(cli("status"))[1:]] == ["here"]
    assert rows(cli("status", "-n", other.namespace))[1][0] == "there"
    assert rows(cli("-n", other.namespace, "status"))[1][0] == "there"
    assert rows(cli("status", f"{other.namespace}/there"))[1][0] == f"{other.namespace}/there"
    everything = {row[0] for row in rows(cli("status", "-A"))}
    assert {f"{pools.namespace}/here", f"{other.namespace}/there"} <= everything


def test_a_missing_name_fails_after_showing_the_rest(pools, cli):
    assert "no bulkheads in namespace" in cli("status").stderr
    assert items(cli("status", "-o", "json")) == []
    pools.create("jobs", 1)
    result = cli("status", "jbos", "jobs")
    assert result.exit_code == 1
    assert "jobs" in result.stdout
    assert "jbos was not found" in result.stderr


@pytest.mark.parametrize("command", ["status", "top --count 1", "holders", "revoke --pod a"])
def test_bad_settings_and_outages_are_one_line_errors(cli, proxy, command):
    proxy.refuse()
    for env, code, cause in [
        ({"BULKHEADS_REDIS_URL": ""}, 78, "BULKHEADS_REDIS_URL is not set"),
        ({"BULKHEADS_REDIS_URL": "hunter2"}, 78, "malformed"),
        ({"BULKHEADS_NAMESPACE": "Shop"}, 78, "not a valid namespace"),
        ({"BULKHEADS_REDIS_URL": proxy.url.replace("//", "//:hunter2@")}, 1, str(proxy.port)),
    ]:
        result = cli(*command.split(), **env)
        assert result.exit_code == code
        (line,) = result.stderr.splitlines()
        assert cause in line
        assert "hunter2" not in line


@pytest.mark.parametrize("command", ["status", "status a b", "top a", "holders a", "revoke a ID", "apply -f"])
def test_a_wrong_password_ends_each_command_with_78(cli, shared_redis, command):
    arguments = command.split() + ([EXAMPLE] if command == "apply -f" else [])
    result = cli(*arguments, BULKHEADS_REDIS_URL=shared_redis.url.replace("//", "//nobody:hunter2@"))
    assert result.exit_code == 78
    (line,) = result.stderr.splitlines()
    assert "WRONGPASS" in line


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
def test_a_full_disk_is_a_one_line_error(start):
    with open("/dev/full", "w") as full:
        process = start("status", "-o", "json", stdout=full, env={"PYTHONUNBUFFERED": "1"})
    assert (process.communicate(timeout=30)[1], process.returncode) == (
        "bulkheads: No space left on device\n",
        1,
    )


def test_a_tenant_sees_what_its_redis_user_may_read(cli, redis_server):
    with Pools(redis_server.url) as own, Pools(redis_server.url) as other:
        own.create("mine", 1)
        other.create("theirs", 1)
    pattern = f"bulkheads:{{{own.namespace}/*"
    redis_server.call("ACL", "SETUSER", "tenant", "on", ">pw", f"~{pattern}", f"&{pattern}", "+@all")
    tenant = own.env | {"BULKHEADS_REDIS_URL": redis_server.url.replace("//", "//tenant:pw@")}

    result = cli("status", "-A", **tenant)
    assert [row[0] for row in rows(result)] == ["NAME", f"{own.namespace}/mine"]
    assert "left out 1 bulkhead" in result.stderr
    assert cli("status", f"{other.namespace}/theirs", **tenant).exit_code == 1

    redis_server.call("ACL", "SETUSER", "tenant", "-scan")
    result = cli("status", **tenant)
    assert result.exit_code == 1
    assert "give their names" in result.stderr
    assert rows(cli("status", "mine", **tenant))[1][0] == "mine"


def test_holders_lists_holders_and_then_waiters_in_their_order(pools, cli, acquire_on):
    jobs = pools.create("jobs", 2, 2)
    with ThreadPoolExecutor() as threads, acquire_on("web-0", "jobs", key="acme", weight=2):
        for queued, (key, priority) in enumerate([("low", 0), ("high", 5)], 1):
            threads.submit(jobs.guard(lambda: None, key=key, priority=priority))
            wait_until(lambda: pools.use("jobs") == (2, queued))  # noqa: B023
        heading, *found = rows(cli("holders", "jobs"))
        listed = items(cli("holders", "-o", "json"))
    assert heading == ["ID", "STATE", "AGE", "WEIGHT", "PRIORITY", "POD", "PID", "KEY", "LABEL/SITE"]
    assert found[0][3:8] == ["2", "0", "web-0", str(os.getpid()), "acme"]
    assert [(row[1], row[7]) for row in found[1:]] == [("waiting", "high"), ("waiting", "low")]
    assert [item["id"] for item in listed] == [row[0] for row in found]
    assert listed[0]["ageSeconds"] >= listed[2]["ageSeconds"]


def test_keys_pods_and_names_from_redis_stay_text(pools, cli, acquire_on, shared_redis):
    pools.create("jobs", 1)
    with acquire_on(HOSTILE, "jobs", key=HOSTILE):
        assert cli("holders").stdout.count(SHOWN) == 2
        as_json = cli("holders", "-o", "json")
        assert as_json.stdout.replace("\n", "").isprintable()
        assert items(as_json)[0]["key"] == HOSTILE
        assert SHOWN in cli("revoke", "--pod", HOSTILE).stdout
    name = f"{pools.namespace}/{HOSTILE}"
    pools.admin.write(Change(name, Limits(1), revision=ABSENT))
    assert SHOWN in cli("status").stdout
    assert SHOWN in cli("top", "--count", 1).stdout


def test_revoke_frees_one_permit_and_says_that_the_work_goes_on(pools, cli):
    jobs = pools.create("jobs", 2)
    with jobs.acquire(key="stuck") as stuck, jobs.acquire() as healthy:
        (target,) = (row[0] for row in rows(cli("holders", "jobs")) if "stuck" in row)
        result = cli("revoke", "jobs", target)
        assert result.exit_code == 0
        assert "work itself goes on" in result.stderr
        wait_until(lambda: stuck.lost)
        again = cli("revoke", "jobs", target)
        assert again.exit_code == 1
        assert "nobody holds" in again.stderr
        assert cli("revoke", "jobs").exit_code == 2
        assert pools.use("jobs") == (1, 0)
        assert not healthy.lost


def test_revoke_frees_all_of_one_pods_permits_and_no_namesakes(pools, cli, acquire_on):
    pools.create("a", 9)
    pools.create("b", 9)
    doomed = [acquire_on("web-0", name, "shop") for name in "aab"]
    spared = [acquire_on("web-01", "a", "shop"), acquire_on("web-0", "b", "mail")]
    ambiguous = cli("revoke", "--pod", "web-0")
    assert ambiguous.exit_code == 2
    assert "mail/web-0 or shop/web-0" in ambiguous.stderr
    assert len(items(cli("revoke", "--pod", "shop/web-0", "-o", "json"))) == 3
    wait_until(lambda: all(permit.lost for permit in doomed))
    assert [pools.use(name) for name in "ab"] == [(1, 0), (1, 0)]
    assert not any(permit.lost for permit in spared)
    assert cli("revoke", "--pod", "shop/web-0").exit_code == 1


def test_revoke_says_what_redis_did_not_confirm(cli, redis_server, proxy, monkeypatch):
    revoke_all = PoolAdmin.revoke_all

    def in_an_outage(admin, permits):
        proxy.refuse()
        proxy.cut()
        return revoke_all(admin, permits)

    monkeypatch.setattr(PoolAdmin, "revoke_all", in_an_outage)
    with Pools(redis_server.url) as pools, pools.create("jobs", 1).permit():
        result = cli("revoke", "jobs", pools.claims("jobs")[0].id, "--redis-url", proxy.url, **pools.env)
    assert (result.exit_code, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert "1 permit may still be held" in line


def test_columns_line_up_around_wide_characters():
    assert table([{"KEY": "\u6771\u4eac", "N": 1}, {"KEY": "a", "N": 2}]) == [
        "KEY   N",
        "\u6771\u4eac  1",
        "a     2",
    ]


def test_top_puts_the_busiest_first_and_measures_since_the_last_reading(pools, cli, monkeypatch):
    clock = [1000.0]

    class Time:
        @staticmethod
        def monotonic():
            return clock[0]

        @staticmethod
        def sleep(seconds):
            clock[0] += seconds
            for _ in range(10):
                quick.acquire().release()
            wait_until(lambda: pools.use("quick") == (0, 0))

    quick = pools.create("quick", 1)
    quick.acquire().release()
    monkeypatch.setattr(sys.modules["bulkheads.cli.top"], "time", Time)
    with pools.create("slow", 1).acquire():
        found = rows(cli("top", "--count", 2, "--interval", "4s"))
    assert [row[0] for row in found] == ["NAME", "slow", "quick"] * 2
    assert found[2][4:] == ["-"] * 4
    assert found[5][4:6] == ["2.5", "0.0"]


def test_top_outlasts_an_outage(start, redis_server, proxy):
    with Pools(redis_server.url, proxy.url) as pools:
        pools.create("jobs", 1)
        proxy.refuse()
        process = start("top", "-o", "json", "--interval", "100ms", env=pools.env)
        assert str(proxy.port) in process.stderr.readline()
        proxy.heal()
        wait_until(lambda: json.loads(process.stdout.readline())["items"])
        process.terminate()
        assert process.wait(30) == 143


def test_starting_up_imports_neither_rich_nor_yaml():
    code = "import sys, bulkheads.cli; print({'rich', 'yaml'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_status_and_top_show_deferred_jobs_only_while_there_are_any(pools, cli):
    reports = pools.create("reports", 0)
    assert "DEFERRED" not in rows(cli("status"))[0]
    Job(reports).is_deferred()
    wait_until(lambda: reports.status().deferred)

    for heading, row in (rows(cli("status")), rows(cli("top", "--count", 1))):
        assert row[heading.index("DEFERRED")] == "1"
    (item,) = items(cli("status", "-o", "json"))
    assert (item["deferred"], item["deferrals"], item["rejected"]) == (1, 1, 0)
    assert 0 < item["oldestDeferredAgeSeconds"] < 60
