"""From install to uninstall, in real pods. The tests share one installation, and the last removes it."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.site import TIMEOUT, script
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(600)

OPERATOR = "app.kubernetes.io/component=operator"
WORKER = "deployment/worker"
# A pod that ignored SIGTERM would take its whole grace period, 30 s.
PROMPTLY = "--timeout=20s"


def test_three_pods_together_fill_the_limit_and_never_pass_it(site):
    site.wait_for_load(4)
    assert max(site.peaks()) == 4
    site.shop.kubectl("wait", "--for=jsonpath={.status.inUse}=4", "bulkhead/backend", TIMEOUT)


def test_a_client_knows_its_pod_and_container_without_the_downward_api(site):
    pods = [pod["metadata"] for pod in site.shop.pods("app=worker")]
    expected = sorted([site.shop.name, pod["name"], pod["uid"], "worker"] for pod in pods)
    assert len(expected) == 3
    wait_until(lambda: site.shop.ask(WORKER, "claimants", f"{site.shop.name}/backend") == expected, 60)


def test_running_pods_follow_a_grow_a_shrink_and_a_pause(site):
    start = len(site.peaks())
    for limit in (10, 2, 0, 4):
        site.scale(limit)
    assert max(site.peaks()[start:]) == 10


@pytest.mark.parametrize("restart_policy", ["Always", "Never"])
def test_the_permit_of_an_oom_killed_holder_is_free_within_5_s_whatever_the_lease(site, restart_policy):
    shop, hog = site.shop, f"hog-{restart_policy.lower()}"
    shop.add_bulkhead(hog, maxParallelization=1, maxQueueing=1, lease="1h")
    shop.add_pod(hog, script("hog"), restart_policy)
    shop.kubectl("wait", f"--for=jsonpath={{.status.holders[0].pod}}={hog}", f"bulkhead/{hog}", TIMEOUT)

    seconds = shop.ask(WORKER, "heir", hog, shop.get(f"pod/{hog}")["status"]["podIP"])
    print(f"The permit was free {seconds:.1f} s after the kill")
    (container,) = shop.get(f"pod/{hog}")["status"]["containerStatuses"]
    assert "OOMKilled" in json.dumps(container)
    assert seconds < 5
    shop.kubectl("delete", f"pod/{hog}")


REMOVALS = {
    "rollout": ("rollout", "restart", "deployment/rollout"),
    "forced": ("delete", "pod", "--selector=holder=forced", "--force"),
}


@pytest.mark.parametrize("name", REMOVALS)
def test_the_permit_of_a_deleted_pod_that_ignores_sigterm_is_free_within_5_s(site, name):
    shop = site.shop
    shop.add_bulkhead(name, maxParallelization=1, maxQueueing=2, queueTimeout="5m", lease="30s")
    shop.add_deployment(name, script("sleeper"))
    (holder,) = shop.pods(f"holder={name}")
    holds = f"--for=jsonpath={{.status.holders[0].pod}}={holder['metadata']['name']}"
    shop.kubectl("wait", holds, f"bulkhead/{name}", TIMEOUT)

    with ThreadPoolExecutor() as threads:
        heir = threads.submit(shop.ask, WORKER, "heir", name, holder["status"]["podIP"])
        wait_until(lambda: "connected" in shop.kubectl("logs", holder["metadata"]["name"]), 60, interval=0.2)
        shop.kubectl(*REMOVALS[name])
        seconds = heir.result()
    print(f"The permit was free {seconds:.1f} s after the holder died")
    assert seconds < 5
    shop.kubectl("delete", f"deployment/{name}")


def test_the_limit_holds_and_service_resumes_when_the_redis_pod_is_deleted(site, limit):
    start = len(site.peaks())
    site.system.kubectl("delete", "pod/bulkheads-redis-0", PROMPTLY)
    site.wait_for_load(limit)
    print(f"The backend was idle for {site.peaks()[start:].count(0)} s")


def test_an_edit_applies_while_an_operator_pod_is_deleted(site):
    first, _ = site.system.pods(OPERATOR)
    site.system.kubectl("delete", "pod", first["metadata"]["name"], PROMPTLY)
    site.scale(6)


def test_an_upgrade_adds_a_namespace_that_reaches_only_its_own_pools_and_disturbs_no_other(site, limit):
    shop, reports = site.shop, site.reports
    start, redis = len(site.peaks()), site.system.get("pod/bulkheads-redis-0")["metadata"]["uid"]
    site.deploy(shop, reports, logFormat="json")

    reports.add_bulkhead("exports", maxParallelization=1)
    reports.add_pod("idle", "import signal; signal.pause()")
    assert reports.ask("idle", "attempt", "exports") == "admitted"

    assert "NOPERM" in reports.ask("idle", "attempt", f"{shop.name}/backend")
    assert "NOPERM" in shop.ask(WORKER, "attempt", f"{reports.name}/exports")
    assert shop.ask(WORKER, "attempt", "backend") == "admitted"
    assert site.system.get("pod/bulkheads-redis-0")["metadata"]["uid"] == redis
    assert 0 not in site.peaks()[start:]


def test_no_container_of_the_chart_or_the_example_has_crashed(site):
    pods = site.system.get("pods")["items"] + site.shop.pods("app")
    assert {each["restartCount"] for pod in pods for each in pod["status"]["containerStatuses"]} == {0}


def test_an_uninstall_keeps_the_bulkheads_and_their_namespace_can_still_be_deleted(site):
    site.helm("uninstall", "bulkheads", "--wait", TIMEOUT)
    wait_until(lambda: not site.system.get("pods")["items"], 60, "the chart's pods to end", interval=0.5)
    wait_until(lambda: not site.shop.get("secrets")["items"], 60, "the Secret to go", interval=0.5)
    assert site.shop.get("bulkhead/backend")["spec"]
    site.shop.delete()
    assert site.shop.get("bulkheads")["items"] == []
