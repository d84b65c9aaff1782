"""Day two of the credentials, under a steady caller. The tests share one installation, and build on it."""

import json
import time

import pytest

from bulkheads_operator.sandbox.programs import KUBECTL
from tests.chart.release import CHART
from tests.e2e.bundled_redis import IDLE, BundledRedis
from tests.e2e.credentials import credentials, has_secret, read_url_file, scale_operator, wait_until_unused
from tests.e2e.site import TIMEOUT, Namespace, run, script
from tests.e2e.steady import steady_caller_in
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(600)

LABEL = "bulkheads.dev/e2e-client"
VALUES = {"clientNamespaceSelector": {"matchLabels": {LABEL: "true"}}}


@pytest.fixture(scope="module")
def site(empty_site):
    empty_site.deploy(empty_site.shop, **VALUES)
    return empty_site


@pytest.fixture(scope="module")
def witness(site):
    """It reads its URL from a file, so it outlasts a retirement."""
    with steady_caller_in(site.shop, edit_pod=read_url_file) as witness:
        yield witness


def test_a_labelled_namespace_gets_a_secret_that_outlasts_redis_with_no_operator(site, witness):
    reports, system = site.reports, site.system
    reports.add_bulkhead("exports", maxParallelization=1)
    with witness.watch("A new namespace") as seen:
        run(KUBECTL, "label", "namespace", reports.name, f"{LABEL}=true")
        labelled = time.monotonic()
        wait_until(lambda: has_secret(reports), 10, interval=0.1)
        print(f"The Secret came {time.monotonic() - labelled:.1f} s after the label")
        reports.add_pod("idle", IDLE)
        assert reports.ask("idle", "attempt", "exports") == "admitted"
    assert not seen.refusals

    def login_works():
        answer = reports.ask("idle", "log_in")
        assert "WRONGPASS" not in answer
        return answer == "accepted"

    with witness.watch("Restarts of Redis with no operator") as seen:
        scale_operator(site, 0)
        # The container alone first, while its pod's mount is too old to have the new namespace.
        BundledRedis(site).cli("bulkheads-redis-0", "shutdown", "nosave")
        restarted = "--for=jsonpath={.status.containerStatuses[?(@.name=='redis')].restartCount}=1"
        system.kubectl("wait", restarted, "pod/bulkheads-redis-0", TIMEOUT)
        wait_until(login_works, 60, interval=0.2)
        system.kubectl("delete", "pod/bulkheads-redis-0")
        wait_until(login_works, 60, interval=0.2)
        scale_operator(site, 2)
    assert not [error for error in seen.refusals if "WRONGPASS" in error or "NOAUTH" in error]

    run(KUBECTL, "label", "namespace", reports.name, f"{LABEL}-")
    wait_until(lambda: not has_secret(reports), 10, interval=0.1)
    assert "WRONGPASS" in reports.ask("idle", "log_in")


def test_a_pod_without_a_token_finds_its_bulkheads_and_is_reclaimed_early(site):
    shop = site.shop
    shop.add_bulkhead("hog", maxParallelization=1, maxQueueing=1, lease="1h")
    shop.add_pod("heir", IDLE, automountServiceAccountToken=False)
    shop.add_pod("hog", script("hog"), automountServiceAccountToken=False)
    shop.kubectl("wait", "--for=jsonpath={.status.holders[0].pod}=hog", "bulkhead/hog", TIMEOUT)
    assert shop.ask("heir", "heir", "hog", shop.get("pod/hog")["status"]["podIP"]) < 5
    shop.kubectl("delete", "pods", "hog", "heir")


def test_the_operators_token_gets_no_other_secret_and_no_token(site, request):
    request.addfinalizer(lambda: scale_operator(site, 2))
    scale_operator(site, 0)
    site.shop.kubectl("delete", "secret/bulkheads-redis")
    optional = [{"secretRef": {"name": "bulkheads-redis", "optional": True}}]
    (container,) = site.system.pod_spec(IDLE, "Never")["containers"]
    containers = [container | {"envFrom": optional}]
    site.system.add_pod("as-operator", IDLE, serviceAccountName="bulkheads", containers=containers)
    answers = site.system.ask("as-operator", "ask_for_secrets", site.system.name, site.shop.name)
    site.system.kubectl("delete", "pod/as-operator")
    assert answers == {"list": 403, "other name": 403, "other namespace": 403, "token": 403, "its own": 201}


def test_a_new_password_a_deleted_namespace_and_a_rollback_refuse_no_call(site, witness, steady_caller):
    doomed = Namespace("doomed", "")
    # This one has its password in its environment.
    with witness.watch("File") as from_file, steady_caller(site.shop).watch("Variable") as from_variable:
        site.deploy(site.shop, doomed, **VALUES)
        wait_until(lambda: has_secret(doomed), 10, interval=0.1)
        doomed.delete()
        site.deploy(site.shop, doomed, redis={"password": "a new password, to rotate"}, **VALUES)
        wait_until(lambda: "started with it" in credentials(site, "status", site.shop.name), 30)
        site.helm("rollback", "bulkheads", "--wait", TIMEOUT)
    assert not from_file.refusals + from_variable.refusals


def test_rotating_and_retiring_all_refuses_no_call(site, witness):
    shop = site.shop
    with witness.watch("Rotation") as seen:
        shop.add_pod("idle", IDLE)
        credentials(site, "rotate", "--all")
        assert "pod/idle started with it" in credentials(site, "status")
        with pytest.raises(AssertionError, match="nothing was retired"):
            credentials(site, "retire", "--all")
        old = shop.kubectl("exec", "idle", "--", "printenv", "BULKHEADS_REDIS_URL")
        assert shop.ask("idle", "log_in") == "accepted"

        shop.kubectl("delete", "pod/idle")
        shop.add_pod("idle", IDLE)
        wait_until_unused(site)
        credentials(site, "retire", "--all")
        assert shop.ask("idle", "log_in") == "accepted"
        assert "WRONGPASS" in shop.ask("idle", "log_in", old)
        assert shop.name in site.system.kubectl(
            "exec", "deployment/bulkheads-operator", "--", "bulkheads", "status", "--all-namespaces"
        )
    assert not seen.refusals


def test_applying_the_render_twice_refuses_no_call(site, witness):
    values = site.helm("get", "values", "bulkheads", "--output=json")
    with witness.watch("Two syncs") as seen:
        before = site.shop.get("secret/bulkheads-redis")
        for _ in range(2):
            version = json.loads(run(KUBECTL, "version", "--output=json"))["serverVersion"]["gitVersion"]
            options = ("--values=-", f"--kube-version={version}")
            manifests = site.helm("template", "bulkheads", CHART, *options, stdin=values)
            run(KUBECTL, "apply", "--filename=-", stdin=manifests)
    assert (seen.refusals, site.shop.get("secret/bulkheads-redis")) == ({}, before)


def test_the_operator_has_had_no_trouble_with_the_api_server(site):
    log = site.system.kubectl("logs", "--selector=app.kubernetes.io/component=operator", "--tail=-1")
    assert "the API server answered" not in log


def test_an_uninstall_removes_the_secrets(site):
    site.helm("uninstall", "bulkheads", "--wait", TIMEOUT)
    wait_until(
        lambda: not has_secret(site.shop) and not site.system.get("secrets")["items"], 60, interval=0.5
    )
