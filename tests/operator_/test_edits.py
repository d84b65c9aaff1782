"""What kubectl does to a Bulkhead reaches its pool live."""

import sys

import pytest

from bulkheads import Bulkhead, BulkheadNotFoundError, BulkheadRejectedError, Limits, PerKey, Reason
from tests.cli.test_manifests import manifest
from tests.operator_.overrides import columns
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("operator")


def rejection(bulkhead, **options):
    with pytest.raises(BulkheadRejectedError) as caught:
        bulkhead.acquire(**options)
    return caught.value.reason


def test_apply_scale_patch_and_edit_each_reach_the_pool_and_leave_one_event(site, monkeypatch):
    site.kubectl("apply", "--filename=-", stdin=manifest("payments", 2))
    site.wait_enforced()
    assert site.payments.status().limits == Limits(2)
    assert not site.payments.status().recovering

    site.kubectl("scale", "bh/payments", "--replicas=3")
    site.wait_enforced()
    assert site.payments.status().limits == Limits(3)

    site.patch(maxParallelization=1, maxQueueing=7)
    assert site.payments.status().limits == Limits(1, 7)

    editor = site.directory / "editor.py"
    editor.write_text(
        "import pathlib, sys\n"
        "path = pathlib.Path(sys.argv[1])\n"
        "path.write_text(path.read_text().replace('lease: 30s', 'lease: 1m30s'))\n"
    )
    monkeypatch.setenv("KUBE_EDITOR", f"{sys.executable} {editor}")
    site.kubectl("edit", "bh/payments")
    site.wait_enforced()
    assert site.payments.status().limits == Limits(1, 7, lease=90)

    site.wait_status(observedGeneration=4, maxParallelization=1, maxQueueing=7)
    site.wait_events("Created", "Resized", "Resized", "Updated")
    described = site.kubectl("describe", "bh/payments")
    assert "Resized maxParallelization from 2 to 3" in described
    assert "Resized maxParallelization from 3 to 1 and maxQueueing from 0 to 7" in described
    metadata = site.resource()["metadata"]
    assert "finalizers" not in metadata
    assert list(metadata["annotations"]) == ["kubectl.kubernetes.io/last-applied-configuration"]


def test_a_cut_from_10_to_6_with_8_running_sheds_arrivals_until_6_run(site):
    site.apply(maxParallelization=10, maxQueueing=5)
    first, second = site.start_holder("first").acquire(5), site.start_holder("second").acquire(3)
    ready = site.wait_condition("Ready", "Enforced")

    site.kubectl("scale", "bh/payments", "--replicas=6")
    site.kubectl("wait", "--for=condition=Draining", "bh/payments")
    site.wait_status(inUse=8, holders=[{"pod": "first", "inUse": 5}, {"pod": "second", "inUse": 3}])
    assert rejection(site.payments) is Reason.DRAINING

    first.release()
    wait_until(lambda: site.payments.status().in_use == 7)
    assert rejection(site.payments) is Reason.DRAINING

    second.release()
    site.kubectl("wait", "--for=condition=Draining=false", "bh/payments")
    waiter = site.enqueue()
    site.wait_status(inUse=6, queued=1, peakInUse=8)
    first.release()
    permit = waiter.result(15)
    assert site.payments.status().in_use == 6
    assert site.wait_condition("Ready", "Enforced")["lastTransitionTime"] == ready["lastTransitionTime"]

    permit.release()
    first.release(3)
    second.release(2)
    site.wait_status(inUse=0, queued=0, holders=None)


def test_quick_edits_wait_for_no_holder_evict_no_waiter_and_end_at_the_last(site):
    site.apply(maxParallelization=10, maxQueueing=8)
    held = [site.payments.acquire() for _ in range(10)]
    waiters = [site.enqueue() for _ in range(8)]

    site.patch(maxParallelization=2, maxQueueing=1)
    assert (site.payments.status().in_use, site.payments.status().queued) == (10, 8)
    for size in (12, 1, 4):
        site.patch(maxParallelization=size, wait=False)
    site.wait_status(observedGeneration=5, maxParallelization=4)
    # The 12 may have been merged away.
    admitted = site.payments.status().in_use - 10
    assert admitted in (0, 2)
    assert site.payments.status().peak_in_use == 10 + admitted

    for permit in [waiter.result(15) for waiter in waiters[:admitted]] + held:
        permit.release()
    for waiter in waiters[admitted : admitted + 4]:
        waiter.result(15)
    assert (site.payments.status().in_use, site.payments.status().queued) == (4, 4 - admitted)


def test_per_key_limits_and_observe_mode_are_edited_live(site, operator):
    site.apply(maxParallelization=3, maxQueueing=5, perKey={"maxParallelization": 1, "maxQueueing": 1})
    held = [site.payments.acquire(key="a")]
    waiter = site.enqueue(key="a")
    assert rejection(site.payments, key="a") is Reason.KEY_FULL

    site.patch(perKey={"maxParallelization": 2, "maxQueueing": None})
    held.append(waiter.result(15))
    assert site.payments.status().limits.per_key == PerKey(2)

    waiter = site.enqueue(key="a")
    site.patch(mode="Observe")
    held += [waiter.result(15), site.payments.acquire(key="a")]
    site.wait_status(inUse=4, peakInUse=4, overLimit=2)
    metrics = ("bulkhead_observing", "bulkhead_peak_in_use", "bulkhead_over_limit_total")
    assert [operator.metric(name) for name in metrics] == [1, 4, 2]
    assert operator.metric("bulkhead_rejected_total", reason="key_full") == 1
    shown = columns(site.kubectl("get", "bh", "--output=wide"))
    wanted = {
        "MODE": "Observe",
        "REASON": "Observing",
        "READY": "True",
        "DRAINING": "False",
        "OVER-LIMIT": "2",
    }
    assert wanted.items() <= shown.items()

    site.patch(mode="Enforce", perKey=None)
    assert site.payments.status().limits.per_key is None
    assert rejection(site.payments) is Reason.DRAINING


def test_a_missing_bulkhead_is_named_and_works_once_it_is_applied(site):
    site.apply("orders", maxParallelization=1)
    for name in (f"{site.namespace}/ordres", "elsewhere/orders", f"{site.namespace}/payments"):
        namespace, short_name = name.split("/")
        with pytest.raises(BulkheadNotFoundError, match=f"'{short_name}'.*'{namespace}'"):
            Bulkhead(name, client=site.client).acquire()

    site.apply(maxParallelization=1, wait=False)
    site.payments.wait_ready(30)
    with site.payments.permit():
        assert site.payments.status().in_use == 1


def test_deletion_turns_waiters_away_and_a_new_resource_still_counts_the_holder(site):
    site.apply(maxParallelization=1, maxQueueing=1)
    permit, waiter = site.payments.acquire(), site.enqueue()

    site.kubectl("delete", "bh/payments")
    assert isinstance(waiter.exception(15), BulkheadNotFoundError)
    with pytest.raises(BulkheadNotFoundError):
        site.payments.acquire()

    site.apply(maxParallelization=1)
    assert rejection(site.payments) is Reason.FULL
    assert not permit.lost


def test_a_deleted_bulkhead_leaves_no_key_and_no_metric(site, operator):
    site.apply(maxParallelization=1, lease="5s")
    assert operator.metric("bulkhead_ready", bulkhead="payments") == 1
    site.kubectl("delete", "bh/payments")
    # Not by inspecting the pool, which would do the operator's work.
    wait_until(lambda: site.redis.call("DBSIZE") == 0, 30, interval=0.1)
    assert operator.metric("bulkhead_ready") is None


def test_the_longest_name_gets_its_pool_and_its_event(site):
    name = ".".join(["a" * 49] * 4 + ["b" * 53])
    site.apply(name, maxParallelization=1)
    assert site.wait_events("Created")["Created"]["involvedObject"]["name"] == name
