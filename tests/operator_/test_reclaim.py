"""Early reclaim. The API server has no kubelet, so the tests write the pods' status as one would."""

import json
import time
from datetime import UTC, datetime

import pytest

from bulkheads.pool.identity import Identity
from bulkheads_operator.decisions.proof import has_ended
from tests.operator_.pods import create_pod, hold_in_pod
from tests.support.waiting import wait_until


def stamp(seconds):
    return datetime.fromtimestamp(int(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def running(since):
    return {"running": {"startedAt": stamp(since)}}


def ended(at):
    return {"terminated": {"exitCode": 137, "reason": "OOMKilled", "finishedAt": at and stamp(at)}}


def waiting(reason):
    return {"waiting": {"reason": reason}}


def container(state, last=None, name="app"):
    fixed = {"image": "app", "imageID": "", "ready": False, "restartCount": 0}
    return {"name": name, "state": state, "lastState": last or {}, **fixed}


def pod(*statuses, kind="containerStatuses", uid="uid", policy="Always", others=(), **own):
    spec = {"restartPolicy": policy, "containers": [{"name": "app", **own}, *others]}
    return {"metadata": {"uid": uid}, "spec": spec, "status": {kind: list(statuses)}}


HOLDER = Identity(pod="web", namespace="shop", pod_uid="uid", container="app", started=1000.4)
PROOFS = {
    "terminated": pod(container(ended(1001))),
    "restarted": pod(container(running(1010), ended(1009))),
    "restarted in the second of its end": pod(container(running(1009), ended(1009))),
    "restarted twice": pod(container(running(1030), ended(1020))),
    "waiting to restart": pod(container(waiting("ContainerCreating"), ended(1009))),
    "an init container or sidecar": pod(container(ended(1009)), kind="initContainerStatuses"),
    "same second, and never restarted": pod(container(ended(1000)), policy="Never"),
    "same second, and backing off": pod(container(waiting("CrashLoopBackOff"), ended(1000))),
    "same second, and restarted well after": pod(container(running(1002), ended(1000))),
}
DOUBTS = {
    "running": pod(container(running(900))),
    "an earlier run ended": pod(container(running(995), ended(994))),
    "its own run is not reported yet": pod(container(ended(999))),
    "its run after a back-off is not reported yet": pod(container(waiting("CrashLoopBackOff"), ended(990))),
    "same second, and a next run may be unreported": pod(container(ended(1000))),
    "same second, and the container restarts itself": pod(
        container(ended(1000)), policy="Never", restartPolicy="Always"
    ),
    "same second, and a rule may restart the container": pod(
        container(ended(1000)),
        policy="Never",
        restartPolicy="Never",
        restartPolicyRules=[{"action": "Restart", "exitCodes": {"operator": "In", "values": [137]}}],
    ),
    "same second, and another container's rule may restart them all": pod(
        container(ended(1000)),
        policy="Never",
        others=[{"name": "proxy", "restartPolicyRules": [{"action": "RestartAllContainers"}]}],
    ),
    "same second as the restart": pod(container(running(1000), ended(1000))),
    "its start was stamped late": pod(container(running(1001), ended(1000))),
    "the clock was set back": pod(container(running(999), ended(1050))),
    "a sidecar restarted": pod(container(running(900)), container(running(1010), ended(1009), "proxy")),
    "another pod of the same name": pod(container(ended(1009)), uid="other"),
    "the kubelet lost track of it": pod(container(ended(None))),
    "no status yet": pod(),
}


@pytest.mark.parametrize("case", PROOFS)
def test_the_end_of_the_holders_own_run_is_proof(case):
    assert has_ended(HOLDER, PROOFS[case])


@pytest.mark.parametrize("case", DOUBTS)
def test_anything_less_is_not_proof(case):
    assert not has_ended(HOLDER, DOUBTS[case])


@pytest.mark.parametrize("started", [0.0, float("nan"), float("inf")])
def test_a_holder_that_gave_no_real_instant_is_never_proved_ended(started):
    holder = Identity(pod_uid="uid", container="app", started=started)
    assert not any(has_ended(holder, each) for each in PROOFS.values())


def report(site, name, *statuses):
    patch = json.dumps({"status": {"containerStatuses": statuses}})
    site.kubectl("patch", "pod", name, "--subresource=status", "--type=merge", "--patch", patch)


def test_only_a_holder_whose_container_ended_loses_its_permit_before_the_lease(site, operator):
    site.apply(maxParallelization=6, maxQueueing=1, lease="1h")
    uids = {name: create_pod(site, name) for name in ("killed", "frozen", "replaced")}
    silent = [
        hold_in_pod(site, "killed", uids["killed"]),
        hold_in_pod(site, "frozen", uids["frozen"]),
        hold_in_pod(site, "replaced", "0" * 32),
        hold_in_pod(site, "unknown", uids["killed"]),
        hold_in_pod(site, "../pods/killed", uids["killed"]),
        site.start_holder("outside").acquire(),
    ]
    waiter = site.enqueue()
    for holder in silent:
        holder.freeze()
    later = time.time() + 1
    report(site, "frozen", container(running(later - 600), ended(later - 601)))
    report(site, "replaced", container(ended(later)))
    wait_until(lambda: sum(process.silent for process in site.pool().processes) == len(silent))
    operator.wait_checks(2)
    assert not waiter.done()

    report(site, "killed", container(running(later + 1), ended(later)))
    permit = waiter.result(15)
    operator.wait_checks(2)
    still_counted = {process.identity.pod for process in site.pool().processes if process.silent}
    assert still_counted == {"frozen", "replaced", "unknown", "../pods/killed", "outside"}
    assert operator.metric("bulkhead_reclaimed_total", cause="container_ended") == 1
    permit.release()


def test_an_api_error_is_not_proof(site):
    operator = site.start_operator(kubeconfig=site.account_without_pods())
    site.apply(maxParallelization=1, lease="1h")
    hold_in_pod(site, "killed", create_pod(site, "killed")).freeze()
    report(site, "killed", container(ended(time.time() + 1)))

    wait_until(lambda: "Cannot look up a silent holder's pod" in operator.process.log())
    assert site.payments.status().in_use == 1
    site.allow_on_pods("get")
    wait_until(lambda: site.payments.status().in_use == 0)
