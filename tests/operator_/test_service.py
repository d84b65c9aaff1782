"""The commands: options, probes, metrics, logs and exit."""

import json
import os
import re
import shlex
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from bulkheads import Bulkhead, BulkheadRejectedError, Client
from bulkheads_operator.cli import main
from bulkheads_operator.endpoints import serving
from bulkheads_operator.loops.supervisor import Supervisor
from bulkheads_operator.sandbox import Process, operator_process
from bulkheads_operator.sandbox.ports import HOST, reserved_port
from tests.operator_.deployment import Operator
from tests.support.matrices import first_only
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "option",
    [
        "--namespace=Shop",
        "--namespace=shop-*",
        "--namespace=",
        "--namespace=,",
        "--installation=",
        "--installation=a b",
        "--replicas=0",
        "--listen=8080",
        "--listen=localhost:0",
        "--listen=localhost:http",
        "--log-level=loud",
        "--log-format=xml",
    ],
)
def test_a_bad_option_is_refused_by_name(option):
    result = CliRunner().invoke(main, ["run", option], env={"BULKHEADS_REDIS_URL": ""})
    assert result.exit_code == 2
    assert f"Invalid value for '{option.partition('=')[0]}'" in result.output


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("", "BULKHEADS_REDIS_URL is not set"),
        ("redis://:pass/word@127.0.0.1", "the Redis URL is malformed"),
        ("unix:///no/such/socket", "found no usable kubeconfig"),
    ],
)
def test_missing_settings_end_the_run_with_one_line(tmp_path, url, complaint):
    with operator_process(tmp_path, tmp_path / "no-kubeconfig", url) as process:
        assert wait_until(lambda: process.returncode, 45) == 1
    (line,) = process.log().splitlines()
    assert complaint in line
    assert "pass/word" not in line


def test_metrics_follow_the_pool_and_are_all_documented(site, operator):
    site.apply(maxParallelization=2, maxQueueing=1)
    first, second = site.payments.acquire(key="tenant-1"), site.payments.acquire()
    waiter = site.enqueue()
    with pytest.raises(BulkheadRejectedError):
        site.payments.acquire()
    wait_until(lambda: operator.metric("bulkhead_rejected_total", reason="full") == 1, interval=0.1)
    assert operator.metric("bulkhead_queued") == 1
    for permit in (first, second):
        permit.release()
    waiter.result(15)
    wait_until(lambda: operator.metric("bulkhead_in_use") == 1, interval=0.1)

    labels = {"bulkhead_namespace": site.namespace, "bulkhead": "payments"}
    values = {
        each.name.removeprefix("bulkhead_"): each.value
        for each in operator.samples()
        if each.labels == labels
    }
    assert 0 < values.pop("wait_seconds_sum") < values.pop("hold_seconds_sum")
    assert values == {
        "max_parallelization": 2,
        "ceiling": 2,
        "max_queueing": 1,
        "in_use": 1,
        "queued": 0,
        "peak_in_use": 2,
        "peak_demand": 3,
        "overridden": 0,
        "ready": 1,
        "observing": 0,
        "admitted_total": 3,
        "over_limit_total": 0,
        "overloads_total": 0,
        "deferred": 0,
        "oldest_deferred_age_seconds": 0,
        "deferrals_total": 0,
        "wait_seconds_count": 3,
        "hold_seconds_count": 2,
    }
    assert "tenant-1" not in operator.get("/metrics")[1]
    served = re.findall(r"^# TYPE (\w+)", operator.get("/metrics")[1], re.MULTILINE)
    documented = re.findall(r"^\| `(bulkhead\w+)", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE)
    assert {name for name in served if name.startswith("bulkhead")} == set(documented)


@pytest.mark.parametrize("replicas", first_only(2, 1))
def test_use_counts_are_written_at_most_20_times_a_second_and_for_every_bulkhead(site, replicas):
    site.start_operator(f"--replicas={replicas}")
    header = {"apiVersion": "bulkheads.dev/v1", "kind": "Bulkhead", "spec": {"maxParallelization": 1}}
    items = [header | {"metadata": {"name": f"b{index}"}} for index in range(61)]
    site.kubectl(
        "create", "--filename=-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    )

    def all_use(count):
        found = site.request("GET", "bulkhead")["items"]
        return all(each["status"].get("inUse") == count for each in found)

    wait_until(lambda: all_use(0), 45, interval=0.2)
    began = time.monotonic()
    permits = [Bulkhead(item["metadata"]["name"], client=site.client).acquire() for item in items]
    wait_until(lambda: all_use(1), 45, interval=0.2)
    assert time.monotonic() - began >= (len(permits) - 1) / 20 * replicas


def test_json_logs_have_a_record_a_line_and_sigterm_is_a_clean_exit_even_if_redis_hangs(site):
    operator = site.start_operator(env={"BULKHEADS_LOG_FORMAT": "json"})
    site.apply(maxParallelization=1)
    site.redis.freeze()
    site.wait_condition("Ready", "RedisUnavailable")
    assert operator.get("/healthz")[0] == 200

    operator.process.stop()
    assert operator.process.returncode == 0
    records = [json.loads(line) for line in operator.process.log().splitlines()]
    assert all({"timestamp", "level", "message"} <= record.keys() for record in records)
    assert {"Created"} <= {
        each.get("reason") for each in records if each.get("bulkhead") == site.payments.name
    }


def test_it_is_alive_but_not_ready_until_its_token_is_replaced_by_a_good_one(site):
    kubeconfig = site.api_server.write_kubeconfig(site.directory / "config", "expired")
    operator = site.start_operator(kubeconfig=kubeconfig)
    wait_until(lambda: "401" in operator.process.log(), 45)
    assert [operator.get(path)[0] for path in ("/healthz", "/readyz", "/other")] == [200, 503, 404]

    site.api_server.write_kubeconfig(site.directory / "next", site.api_server.token).replace(kubeconfig)
    operator.wait_ready()
    site.apply(maxParallelization=1)


@pytest.mark.parametrize("fault", ["hangs", "crashes"])
def test_liveness_fails_while_a_loop_is_stuck(fault):
    supervisor, cured = Supervisor(stuck_after=0.5), threading.Event()

    def step():
        if not cured.wait(None if fault == "hangs" else 0):
            raise RuntimeError("a bug")
        time.sleep(0.01)

    with reserved_port() as port, serving((HOST, port), supervisor):
        probe = Operator(None, port)
        try:
            supervisor.start("check", step)
            wait_until(lambda: probe.get("/healthz") == (503, "stuck: check\n"))
            cured.set()
            wait_until(lambda: probe.get("/healthz")[0] == 200)
        finally:
            cured.set()
            supervisor.stop()


def children_of(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


@pytest.mark.long
def test_the_sandbox_prints_what_kubectl_and_the_client_need_and_leaves_nothing(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    (own_kubeconfig := tmp_path / "own").write_text("untouched")
    env = {"TMPDIR": str(scratch), "KUBECONFIG": str(own_kubeconfig)}
    with Process(
        "sandbox", [sys.executable, "-m", "bulkheads_operator", "sandbox"], tmp_path, env=env
    ) as sandbox:
        try:
            sandbox.wait_for(lambda: "Ctrl-C" in sandbox.log(), "come up")
            exports = re.findall("^export .*", sandbox.log(), re.MULTILINE)
            script = [
                *exports,
                f"kubectl apply --filename {shlex.quote(str(ROOT / 'examples/bulkhead.yaml'))} >&2",
                "kubectl wait --for=condition=Ready bh/payments --timeout=45s >&2",
                'echo "$BULKHEADS_REDIS_URL"',
            ]
            url = subprocess.check_output(["sh", "-ec", "\n".join(script)], text=True, env=os.environ | env)
            with Client(url, namespace="default") as client:
                assert Bulkhead("payments", client=client).status().max_parallelization == 10
            children = children_of(sandbox.pid)
        finally:
            sandbox.stop()
    assert (sandbox.returncode, len(children)) == (0, 4)
    for child in children:
        with pytest.raises(ProcessLookupError):
            os.kill(int(child), 0)
    assert (list(scratch.iterdir()), own_kubeconfig.read_text()) == ([], "untouched")
