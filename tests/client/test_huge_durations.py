"""A duration too long for the system's timers means "for ever", or is a `ValueError`."""

from datetime import timedelta

import pytest

from bulkheads import LocalBulkhead, Reason
from tests.support.background import in_background
from tests.support.waiting import wait_until

SOON = 5
huge = pytest.mark.parametrize("duration", [1e300, 10**400, timedelta.max], ids=["float", "int", "timedelta"])


@huge
def test_a_huge_timeout_waits_and_does_not_stop_other_timeouts(rig, duration):
    rig.create(1, 5)
    holder = rig.run()
    try:
        waiter = rig.queue(timeout=duration)
    except ValueError:
        return
    assert rig.refusal(timeout=0.05).reason is Reason.TIMEOUT
    holder.finish()
    waiter.runs()


@huge
def test_wait_ready_takes_a_huge_timeout(pools, duration):
    ready = in_background(pools.create("pool", 1).wait_ready, duration)
    assert isinstance(ready.exception(SOON), ValueError | None)


@huge
@pytest.mark.parametrize("limit", ["max_hold", "queue_timeout"])
def test_a_huge_limit_of_a_local_bulkhead_never_ends_and_does_not_stop_other_timers(limit, duration):
    try:
        bulkhead = LocalBulkhead(1, 1, **{limit: duration})
    except ValueError:
        return
    lost = []
    with bulkhead.permit() as permit:
        waiter = in_background(bulkhead.acquire)
        wait_until(lambda: bulkhead.status().queued or waiter.done())
        with LocalBulkhead(1, max_hold=0.05, on_lost=lost.append).permit():
            wait_until(lambda: lost, SOON, "another bulkhead's max_hold to end")
        assert permit.expires_in > 3600
    waiter.result(SOON).release()
