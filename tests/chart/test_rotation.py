"""`bulkheads-operator credentials`, against the chart's operator and Redis."""

import json
import re
from datetime import UTC, datetime

import pytest

from bulkheads import Bulkhead, Client
from tests.chart.logins import refusal
from tests.chart.release import http_get
from tests.support.rest import apply_bulkhead
from tests.support.waiting import wait_until


def metric(operator, series):
    found = re.search(rf"(?m)^{re.escape(series)} (\S+)", http_get(operator.port, "/metrics")[1])
    return found and float(found[1])


def run_pod(api, namespace, name, address):
    """Reports a pod as started just now, with the Secret in its environment."""
    container = {"name": "app", "image": "app", "envFrom": [{"secretRef": {"name": "bulkheads-redis"}}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [container]}}
    api.kubectl("create", "--namespace", namespace, "--filename=-", stdin=json.dumps(pod))
    state = {"running": {"startedAt": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")}}
    status = {"podIPs": [{"ip": address}], "containerStatuses": [{"name": "app", "state": state}]}
    patch = ("--subresource=status", "--type=merge", "--patch", json.dumps({"status": status}))
    api.kubectl("patch", "pod", name, "--namespace", namespace, *patch)


@pytest.mark.long
def test_the_old_password_works_until_it_is_retired_which_waits_for_its_users(release, new_namespace):
    api, shop, reports = release.api, new_namespace(), new_namespace()
    release.deploy(clientNamespaces=[shop, reports])
    apply_bulkhead(api, f"{shop}/payments", maxParallelization=2)
    with release.running() as (server, operator):
        old, untouched = release.client_url(shop, server), release.client_url(reports, server)
        run_pod(api, shop, "idle", "192.0.2.1")
        with Client(old, namespace=shop) as client:
            payments = Bulkhead("payments", client=client)
            payments.wait_ready(30)
            with payments.permit() as held:
                assert operator.credentials("rotate", shop).stdout == f"client-{shop} has a new password\n"
                new = release.client_url(shop, server)
                assert (new != old, release.client_url(reports, server)) == (True, untouched)
                assert (refusal(old, shop), refusal(new, shop), held.lost) == (None, None, False)
                run_pod(api, shop, "restarted", "192.0.2.2")

                assert operator.credentials("status", shop).stdout.splitlines()[2:] == [
                    "  pod/idle started with it: restart the pod",
                    "  127.0.0.1 is connected with it",
                ]
                assert metric(operator, f'bulkheads_old_password_users{{account="client-{shop}"}}') == 2
        refused = operator.credentials("retire", shop)
        assert (refused.returncode, "pod/idle" in refused.stderr, refusal(old, shop)) == (1, True, None)

        api.kubectl("delete", "pod/idle", "--namespace", shop)
        assert operator.credentials("retire", shop).returncode == 0
        assert metric(operator, "bulkheads_redis_refused_logins_total") == 0
        assert ("WRONGPASS" in refusal(old, shop), refusal(new, shop)) == (True, None)
        wait_until(lambda: metric(operator, "bulkheads_redis_refused_logins_total") == 1, interval=0.2)
        assert "no such namespace" in operator.credentials("rotate", "mistyped").stderr
        assert operator.credentials("rotate").returncode == 2


@pytest.mark.long
def test_rotating_all_includes_the_operator_which_goes_on_working(release, new_namespace):
    api, shop = release.api, new_namespace()
    release.deploy(clientNamespaces=[shop])
    with release.running() as (server, operator), release.operator(server) as second:
        old = release.client_url(shop, server), release.operator_url(server)
        run_pod(api, shop, "idle", "192.0.2.1")
        assert operator.credentials("rotate", "--all").returncode == 0
        assert release.secret("bulkheads-redis-server")["password"] != server.password
        assert second.credentials("retire", "--all", "--force").returncode == 0

        apply_bulkhead(api, f"{shop}/payments", maxParallelization=2)
        api.kubectl("wait", "--for=condition=Ready", "bulkhead/payments", "--namespace", shop)
        assert metric(operator, "bulkheads_redis_refused_logins_total") == 0
        assert all("WRONGPASS" in refusal(url, shop) for url in old)
        assert refusal(release.client_url(shop, server), shop) is None
        assert server.call("PING") == "PONG"  # Redis's pod has yet to mount the administrator's new password.
        for log in (operator.log(), second.log()):
            assert "WRONGPASS" not in log
            assert not re.search("[0-9a-f]{64}", log)


@pytest.mark.long
def test_a_namespace_that_can_take_no_secret_holds_up_no_rotation(release, new_namespace):
    api, shop, ending, taken = release.api, new_namespace(), new_namespace(), new_namespace()
    api.kubectl("create", "secret", "generic", "bulkheads-redis", "--namespace", taken)
    release.deploy(clientNamespaces=[shop, ending, taken])
    with release.running() as (server, operator):
        old = release.client_url(shop, server)
        # Nothing here finishes a deletion, just as when a finalizer holds it up.
        api.kubectl("delete", "namespace", ending, "--wait=false")
        for command in ("rotate", "retire"):
            result = operator.credentials(command, shop, ending, taken)
            assert result.returncode == 0, result.stderr
        assert "WRONGPASS" in refusal(old, shop)
