"""`when_unavailable="wait"`."""

import time
from contextlib import suppress

import pytest

from bulkheads import Bulkhead, BulkheadNotFoundError, BulkheadUnavailableError
from bulkheads.testing import StandIns
from tests.faults.scene import LEASE, SLACK, STYLES, finish_in_order, stays
from tests.support.background import in_background
from tests.support.waiting import wait_until

ANSWERED_WITHIN = 2
"""When any other policy has decided a call."""


def all_wait(callers, seconds):
    stays(lambda: all(caller.waiting for caller in callers), seconds)


def come_back(scene, redis_server, callers):
    """Redis starts empty, and the operator needs a moment to notice."""
    redis_server.start()
    all_wait(callers, 1)

    def restored():
        with suppress(Exception):  # The scene's own connection has to be made again too.
            scene.restore()
            return True

    wait_until(restored)


@pytest.mark.parametrize("process", ["was connected", "starts in the outage"])
def test_calls_wait_through_a_restart_and_then_run_counted_and_in_order(scene, redis_server, process):
    scene.create(1, 10, lease=30)
    bulkhead = scene.connect(when_unavailable="wait")
    if process == "was connected":
        scene.hold(bulkhead).finish()
    redis_server.kill()
    callers = [scene.call(bulkhead, "task") for _ in range(3)]
    all_wait(callers, ANSWERED_WITHIN)
    callers.append(scene.call(bulkhead, "thread"))
    come_back(scene, redis_server, callers)
    assert callers[0].wait_running().permit.counted
    scene.wait_use(1, 3)
    finish_in_order(*callers)
    assert scene.witness.peak == 1


def test_a_process_that_has_been_idle_for_over_a_lease_waits_for_the_pool_to_be_restored(scene, redis_server):
    scene.create(2, 0)
    bulkhead = scene.connect(when_unavailable="wait")
    scene.hold(bulkhead).finish()
    time.sleep(LEASE + 0.2)
    redis_server.kill()
    callers = [scene.call(bulkhead, style) for style in STYLES]
    all_wait(callers, 0.3)
    come_back(scene, redis_server, callers)
    assert [caller.wait_running().permit.counted for caller in callers] == [True, True]


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_call_is_unavailable_at_its_timeout_and_leaves_nothing_behind(scene, redis_server, fault):
    scene.create(2, 5, lease=30)
    bulkhead = scene.connect(when_unavailable="wait")
    scene.hold(bulkhead).finish()
    getattr(redis_server, fault)()
    timeout = ANSWERED_WITHIN + 0.5
    for caller in [scene.call(bulkhead, style, timeout=timeout) for style in STYLES]:
        error = caller.wait_error()
        assert isinstance(error, BulkheadUnavailableError)
        assert not error.misconfigured
        assert timeout <= caller.ended - caller.asked < timeout + SLACK
    assert isinstance(scene.call(bulkhead, timeout=0).wait_error(), BulkheadUnavailableError)
    if fault == "freeze":
        redis_server.thaw()
        scene.hold(bulkhead, weight=2).finish()
        scene.wait_use(0)


def test_a_wrong_password_is_not_waited_for(scene, redis_server):
    scene.create(1)
    redis_server.call("ACL", "SETUSER", "app", "on", ">right", "~*", "&*", "+@all")
    bulkhead = scene.connect(scene.url.replace("//", "//app:wrong@"), when_unavailable="wait")
    for caller in [scene.call(bulkhead, style, timeout=60) for style in STYLES]:
        assert caller.wait_error().misconfigured
        assert caller.ended - caller.asked < ANSWERED_WITHIN + SLACK


def test_an_unknown_bulkhead_is_not_waited_for(scene):
    bulkhead = scene.connect(when_unavailable="wait")
    for caller in [scene.call(bulkhead, style, timeout=60) for style in STYLES]:
        assert isinstance(caller.wait_error(), BulkheadNotFoundError)


def test_a_stand_in_that_is_unavailable_is_waited_for_too():
    payments = Bulkhead("shop/payments", when_unavailable="wait")
    with StandIns() as stand_ins:
        stand_in = stand_ins.declare("shop/payments", 1)
        with stand_in.unavailable():
            patient = in_background(payments.acquire)
            began = time.monotonic()
            with pytest.raises(BulkheadUnavailableError):
                payments.acquire(timeout=0.2)
            assert 0.2 <= time.monotonic() - began < 0.2 + SLACK
            assert not patient.done()
        with patient.result(15) as permit:
            assert permit.counted
            assert stand_in.status().in_use == 1
        with stand_in.unavailable(misconfigured=True):
            assert in_background(payments.acquire).exception(SLACK).misconfigured
