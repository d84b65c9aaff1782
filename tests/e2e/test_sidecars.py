"""The examples in examples/sidecar, whose applications have no Python."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import pairwise

import pytest
import yaml

from tests.chart.release import CHART, ROOT
from tests.e2e.site import TIMEOUT, script
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(600)

WORKER = "deployment/worker"
HEALTH = "http://127.0.0.1:8000/_bulkheads/health"


def example(site, name):
    """Its application runs in the chart's Redis image, which is Debian too, and is on the node already."""
    *others, workload = yaml.safe_load_all((ROOT / "examples" / "sidecar" / name).read_text())
    pod = workload["spec"]["template"]["spec"]
    redis = yaml.safe_load((CHART / "values.yaml").read_text())["redis"]["image"]
    pod["initContainers"][0]["image"] = site.image
    pod["containers"][0]["image"] = f"{redis['repository']}:{redis['tag']}"
    return *others, workload


def create(namespace, *resources):
    namespace.kubectl("create", "--filename=-", stdin=yaml.safe_dump_all(resources))


def statuses_seen_by_app(shop):
    return [
        line.split()[1] for line in shop.kubectl("logs", "deployment/app", "--container=app").splitlines()
    ]


def test_an_application_behind_the_sidecar_shares_the_limit_with_python_pods(site, limit):
    shop = site.shop
    create(shop, *example(site, "app.yaml"))
    shop.kubectl("rollout", "status", "deployment/app", TIMEOUT)
    wait_until(lambda: len(statuses_seen_by_app(shop)) >= 30, 90, interval=0.5)

    def containers():
        return {claimant[3] for claimant in shop.ask(WORKER, "claimants", f"{shop.name}/backend")}

    wait_until(lambda: containers() == {"worker", "bulkheads"}, 60)

    shop.kubectl("scale", WORKER, "--replicas=0")
    shop.kubectl("wait", "--for=delete", "pods", "--selector=app=worker", TIMEOUT)
    site.wait_for_load(limit)
    shop.kubectl("scale", WORKER, "--replicas=3")
    shop.kubectl("rollout", "status", WORKER, TIMEOUT)
    assert set(statuses_seen_by_app(shop)) == {"200"}

    # A sidecar that ignored SIGTERM would take the whole grace period, 30 s.
    shop.kubectl("delete", "deployment/app", "--cascade=foreground", "--timeout=20s")


@pytest.mark.parametrize("restart_policy", ["Always", "Never"])
def test_the_permit_of_a_killed_sidecar_is_free_within_5_s_whatever_the_lease(site, restart_policy):
    shop, name = site.shop, f"killed-{restart_policy.lower()}"
    shop.add_bulkhead(name, maxParallelization=1, maxQueueing=1, lease="1h")
    shop.add_pod(
        f"{name}-upstream", "import signal, socket; s = socket.create_server(('', 8000)); signal.pause()"
    )
    silent = shop.get(f"pod/{name}-upstream")["status"]["podIP"]

    (deployment,) = example(site, "app.yaml")
    spec = deployment["spec"]["template"]["spec"] | {"restartPolicy": restart_policy}
    (sidecar,), (app,) = spec["initContainers"], spec["containers"]
    # `heir` learns of the death from a connection to port 8000.
    sidecar["command"] = ["bulkheads", "proxy", name]
    sidecar["args"] = [f"--upstream=http://{silent}:8000", "--health-listen=0.0.0.0:8000"]
    sidecar["startupProbe"]["httpGet"]["port"] = sidecar["livenessProbe"]["httpGet"]["port"] = 8000
    app["args"] = [r"exec 3<>/dev/tcp/127.0.0.1/8080; printf 'GET / HTTP/1.0\r\n\r\n' >&3; sleep inf"]
    create(shop, {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
    shop.kubectl("wait", f"--for=jsonpath={{.status.holders[0].pod}}={name}", f"bulkhead/{name}", TIMEOUT)

    with ThreadPoolExecutor() as threads:
        heir = threads.submit(shop.ask, WORKER, "heir", name, shop.get(f"pod/{name}")["status"]["podIP"])
        shop.kubectl("wait", "--for=jsonpath={.status.queued}=1", f"bulkhead/{name}", TIMEOUT)
        with pytest.raises(AssertionError):  # It dies with its container.
            shop.kubectl("exec", name, "--container=bulkheads", "--", "python", "-c", script("crash"), HEALTH)
        seconds = heir.result()
    print(f"The permit was free {seconds:.1f} s after the kill")
    status = shop.get(f"pod/{name}")["status"]
    assert '"exitCode": 137' in json.dumps(status["initContainerStatuses"])
    assert "running" in status["containerStatuses"][0]["state"]
    assert seconds < 5
    shop.kubectl("delete", "pod", name, f"{name}-upstream", "--grace-period=1")


def runs_of(shop, job):
    """(start, end, exit code) of each application that has ended, in order."""
    states = [
        each["state"]
        for pod in shop.pods(f"job-name={job}")
        for each in pod["status"].get("containerStatuses", ())
    ]
    ended = [state["terminated"] for state in states if "terminated" in state]
    return sorted(
        (*map(datetime.fromisoformat, (run["startedAt"], run["finishedAt"])), run["exitCode"])
        for run in ended
    )


@pytest.fixture
def _job_removed(site):
    yield
    site.shop.kubectl("delete", "job/exports", "bulkhead/exports", "--cascade=foreground")


@pytest.mark.usefixtures("_job_removed")
def test_the_pods_of_a_job_each_hold_the_permit_for_their_whole_run(site):
    create(site.shop, *example(site, "job.yaml"))
    site.shop.kubectl("wait", "--for=condition=Complete", "job/exports", TIMEOUT)
    runs = runs_of(site.shop, "exports")
    assert [code for _, _, code in runs] == [0, 0, 0]
    sidecars = [pod["status"]["initContainerStatuses"][0] for pod in site.shop.pods("job-name=exports")]
    assert [each["state"]["terminated"]["exitCode"] for each in sidecars] == [0, 0, 0]
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(runs))


@pytest.mark.usefixtures("_job_removed")
@pytest.mark.parametrize("cause", ["maxHold", "revoke"])
def test_a_pod_that_loses_its_permit_is_stopped_and_its_job_tries_again(site, cause):
    shop = site.shop
    bulkhead, job = example(site, "job.yaml")
    bulkhead["spec"]["maxHold"] = "25s" if cause == "maxHold" else "10m"
    job["spec"] |= {"completions": 2, "parallelism": 2}
    job["spec"]["template"]["spec"]["containers"][0]["command"] = ["sleep", "inf"]
    create(shop, bulkhead, job)

    def running():
        pods = shop.pods("job-name=exports")
        return [pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] == "Running"]

    (holder,) = wait_until(running, 120, interval=0.5)
    if cause == "revoke":
        shop.kubectl("exec", WORKER, "--", "bulkheads", "revoke", "exports", f"--pod={holder}")
        revoked = datetime.now(UTC)
    shop.kubectl("wait", "--for=jsonpath={.status.phase}=Failed", f"pod/{holder}", TIMEOUT)
    wait_until(lambda: len(shop.pods("job-name=exports")) == 3, 120, "a pod in its place", interval=0.5)

    if cause == "maxHold":
        wait_until(lambda: len(runs_of(shop, "exports")) >= 2, 120, interval=0.5)
        first, second, *_ = runs_of(shop, "exports")
        print(
            f"The next application began {(second[0] - first[1]).total_seconds():.0f} s after the first ended"
        )
        assert first[1] <= second[0]
    else:
        seconds = (runs_of(shop, "exports")[0][1] - revoked).total_seconds()
        print(f"The application ended about {seconds:.0f} s after the permit was revoked")
        assert seconds < 10
