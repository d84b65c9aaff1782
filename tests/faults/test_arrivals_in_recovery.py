"""A recovery may delay a call. It never refuses one, or lets one through uncounted."""

import time

import pytest

from bulkheads import BulkheadRejectedError, BulkheadTimeoutError, LocalBulkhead, Reason
from tests.faults.scene import LEASE, SLACK, STYLES
from tests.support.waiting import wait_until

RECOVERY = 3


def begin_recovery(scene, redis_server):
    redis_server.call("FLUSHALL")
    scene.restore()
    assert scene.status.recovering


def kill_a_holder(scene, proxy):
    """It dies as on another host, where nobody can prove it, so only its lease frees the slot."""
    scene.hold(scene.connect(proxy.url))
    proxy.refuse()
    proxy.cut()


def fate(caller):
    if caller.began:
        return "ran" if caller.permit.counted else "ran uncounted"
    return caller.error.reason if isinstance(caller.error, BulkheadRejectedError) else repr(caller.error)


def fates(callers):
    wait_until(lambda: not any(caller.waiting for caller in callers), message=lambda: f"{callers}")
    return [fate(caller) for caller in callers]


def test_a_pool_with_no_queue_holds_arrivals_whatever_their_policy_and_then_admits_what_fits(
    scene, redis_server
):
    scene.create(2, 0)
    bulkheads = [scene.connect(when_unavailable=each) for each in ("reject", "allow", LocalBulkhead(9))]
    begin_recovery(scene, redis_server)
    callers = [scene.call(bulkhead, style) for bulkhead in bulkheads for style in STYLES]
    assert sorted(fates(callers)) == [Reason.FULL] * 4 + ["ran"] * 2
    assert max((caller.began or caller.ended) - caller.asked for caller in callers) < RECOVERY + SLACK
    assert scene.witness.peak == 2
    assert scene.use == (2, 0)


def test_nobody_is_displaced_until_the_recovery_ends_and_then_the_usual_rules_decide(scene, redis_server):
    scene.create(2, 1)
    bulkhead = scene.connect()
    begin_recovery(scene, redis_server)
    callers = [scene.call(bulkhead, "task", priority=priority) for priority in (0, 1, 2)]
    # Were the queue's limit applied while nobody can run, the first would be turned away.
    wait_until(lambda: scene.witness.running == 2 or any(caller.ended for caller in callers))
    assert [caller.error for caller in callers] == [None] * 3
    scene.wait_use(2, 1)
    for caller in callers:
        caller.let_end()
    for caller in callers:
        caller.finish()


@pytest.mark.parametrize("policy", ["reject", "allow"])
def test_a_call_whose_timeout_ends_before_the_recovery_times_out(scene, redis_server, policy):
    scene.create(5, 0)
    bulkhead = scene.connect(when_unavailable=policy)
    begin_recovery(scene, redis_server)
    timeouts = [0, 0, 0.3, 0.3]
    callers = [scene.call(bulkhead, timeout=timeout) for timeout in timeouts]
    assert fates(callers) == [Reason.TIMEOUT] * 4
    for caller, timeout in zip(callers, timeouts, strict=True):
        assert isinstance(caller.error, BulkheadTimeoutError)
        assert timeout <= caller.ended - caller.asked < timeout + SLACK
    scene.wait_use(0)


def test_calls_to_a_pool_that_has_been_quiet_since_its_holder_died_run_counted(scene, proxy):
    scene.create(2, 0)
    kill_a_holder(scene, proxy)
    time.sleep(LEASE + 1)  # Even a look at the pool would end the quiet.
    bulkheads = [scene.connect(when_unavailable=policy) for policy in ("reject", "allow")]
    callers = [scene.call(bulkhead) for bulkhead in bulkheads * 3]
    assert sorted(fates(callers)) == [Reason.FULL] * 4 + ["ran"] * 2


def test_a_process_that_calls_now_and_then_is_never_refused_after_a_holder_died(scene, proxy):
    scene.create(100, 0)
    bulkhead = scene.connect()
    kill_a_holder(scene, proxy)
    for pause in (1, LEASE - 0.5):
        time.sleep(pause)
        scene.call(bulkhead).finish()
