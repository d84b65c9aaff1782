"""Overrides, and what an incident looks like from outside, in real pods under a steady caller."""

import json
import re
import time
from datetime import datetime

import pytest

from tests.e2e.site import TIMEOUT, script
from tests.e2e.steady import LIMIT
from tests.operator_.overrides import columns, override_manifest
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(600)

OPERATORS = "--selector=app.kubernetes.io/component=operator"
ON_CALL = "--as=on-call"


@pytest.fixture(scope="module")
def shop(empty_site):
    """The chart with its default values, and somebody on call."""
    shop = empty_site.shop
    empty_site.deploy(shop)
    role = f"--clusterrole={empty_site.system.name}:bulkheads:overrider"
    shop.kubectl("create", "rolebinding", "on-call", role, "--user=on-call")
    return shop


def start_override(shop, name, **spec):
    """Returns the time at which it is to end."""
    shop.kubectl("create", ON_CALL, "--filename=-", stdin=json.dumps(override_manifest(name, **spec)))
    shop.kubectl("wait", ON_CALL, "--for=condition=InForce", f"bho/{name}", TIMEOUT)
    return datetime.fromisoformat(shop.get(f"bho/{name}")["status"]["until"]).timestamp()


def steady_bulkhead(shop):
    (name,) = (
        each["metadata"]["name"]
        for each in shop.get("bulkheads")["items"]
        if each["metadata"]["name"].startswith("steady-")
    )
    return name


def events(shop, name):
    found = shop.get("events", f"--field-selector=involvedObject.name={name},involvedObject.kind=Bulkhead")
    return {event["reason"]: event["message"] for event in found["items"]}


def test_a_cut_holds_while_the_operators_are_replaced_and_refuses_nobody(empty_site, shop, steady_caller):
    witness = steady_caller(shop)
    name = steady_bulkhead(shop)
    shop.kubectl("patch", f"bh/{name}", "--type=merge", '--patch={"spec":{"whileDraining":"Queue"}}')

    with witness.watch("A cut to 2 for 40 s") as seen:
        until = start_override(shop, "cut", bulkhead=name, maxParallelization=2, duration="40s")
        shown = columns(shop.kubectl("get", ON_CALL, f"bh/{name}"))
        assert (shown["LIMIT"], shown["CURRENT-LIMIT"], shown["OVERRIDE"]) == (str(LIMIT), "2", "cut")
        shop.kubectl("wait", "--for=condition=Draining=false", f"bh/{name}", TIMEOUT)
        start = len(witness.seconds()) + 1
        empty_site.system.kubectl("delete", "pods", OPERATORS, "--force")
        wait_until(lambda: time.time() > until - 2, 60)
        assert max(second["peak"] for second in witness.seconds()[start:]) == 2
    assert not seen.refusals
    assert columns(shop.kubectl("get", "bho/cut"))["STATE"] == "Ended"
    assert {"OverrideStarted", "OverrideEnded"} <= events(shop, name).keys()


def test_a_pause_ends_on_its_second_after_both_operators_and_redis_were_killed(empty_site, shop):
    shop.add_bulkhead("paused", maxParallelization=1, maxQueueing=1, queueTimeout="5m")
    until = start_override(shop, "pause", bulkhead="paused", maxParallelization=0, duration="45s")
    shop.add_pod("patient", script("patient"))
    shop.kubectl("wait", "--for=jsonpath={.status.queued}=1", "bh/paused", TIMEOUT)
    empty_site.system.kubectl("delete", "pods", "--all", "--force")

    admitted = wait_until(
        lambda: re.search(r"admitted at (\S+)", shop.kubectl("logs", "patient")), 120, interval=1
    )
    late = float(admitted[1]) - until
    print(f"The waiter started {late:.3f} s after the override's time")
    assert 0 <= late < 1


def test_describe_names_a_hung_holder_and_revoking_it_leaves_an_event(empty_site, shop):
    shop.add_bulkhead("hung", maxParallelization=1)
    shop.add_pod("hung", script("sleeper"))
    shop.kubectl("wait", "--for=jsonpath={.status.oldestHolders[0].age}=10s", "bh/hung", TIMEOUT)
    described = shop.kubectl("describe", "bh/hung")
    print(described)
    permit = re.search(r"Oldest Holders:\n +Age: +\d+s\n +Id: +(\S+)\n.*\n +Pod: +hung\n", described)[1]

    command = ("bulkheads", "revoke", f"{shop.name}/hung", permit)
    empty_site.system.kubectl("exec", "deployment/bulkheads-operator", "--", *command)
    assert "from the pod hung" in wait_until(lambda: events(shop, "hung").get("Revoked"), interval=0.5)


def test_a_namespace_that_rewrites_its_pool_is_corrected_and_refuses_nobody(shop, steady_caller):
    witness = steady_caller(shop)
    name = steady_bulkhead(shop)
    with witness.watch("A rewritten origin") as seen:
        assert shop.ask(name, "disown", f"{shop.name}/{name}") < 3
    assert not seen.refusals
    assert "the owner 'me'" in events(shop, name)["PoolRepaired"]


@pytest.mark.parametrize("handler", [False, True], ids=["no handler", "a handler"])
def test_sigterm_means_what_the_docs_say_to_a_holder_that_is_pid_1(shop, handler):
    name = f"pid-1-{str(handler).lower()}"
    shop.add_bulkhead(name, maxParallelization=1)
    spec = shop.pod_spec(script("looper"), "Never") | {"terminationGracePeriodSeconds": 8}
    spec["containers"][0]["args"] = [name, "handle" if handler else "ignore"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    shop.kubectl("create", "--filename=-", stdin=json.dumps(pod))
    shop.kubectl("wait", "--for=jsonpath={.status.inUse}=1", f"bh/{name}", TIMEOUT)

    shop.kubectl("delete", f"pod/{name}", "--wait=false")
    deleted = time.time()
    log = shop.kubectl("logs", "--follow", name)
    last_start = max(map(float, re.findall(r"began at (\S+)", log))) - deleted
    assert ("stopped" in log, last_start > 5) == (handler, not handler)
    shop.kubectl("wait", "--for=jsonpath={.status.inUse}=0", f"bh/{name}", "--timeout=10s")
