"""A permit from a fallback `LocalBulkhead`."""

from bulkheads import LocalBulkhead
from tests.faults.scene import SLACK
from tests.support.waiting import wait_until


def test_max_hold_of_a_fallback_counts_from_the_grant_and_not_from_the_call(scene, redis_server, style):
    scene.create(1)
    bulkhead = scene.connect(when_unavailable=LocalBulkhead(1, max_hold=1))
    scene.hold(bulkhead).finish()
    redis_server.freeze()
    try:
        caller = scene.hold(bulkhead, style)
        assert not caller.permit.lost
        assert caller.permit.expires_in > 0.2
        wait_until(lambda: caller.permit.lost, 1 + SLACK)
    finally:
        redis_server.thaw()
