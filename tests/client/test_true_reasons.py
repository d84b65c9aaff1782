"""A rejection names the limit that caused it, and a call that cannot wait takes nobody's place."""

import pytest

from bulkheads import PerKey, Reason


def test_an_idle_key_that_may_not_queue_at_a_full_pool_is_told_that_the_pool_is_full(rig):
    rig.create(2, 5, per_key=PerKey(1, 0))
    rig.run(key="busy")
    assert rig.refusal(key="busy").reason is Reason.KEY_FULL
    rig.run(key="other")
    assert rig.refusal(key="idle").reason is Reason.FULL


@pytest.mark.parametrize("options", [{}, {"timeout": 0}], ids=["queueTimeout", "timeout"])
def test_a_higher_priority_that_may_not_wait_displaces_nobody(rig, options):
    rig.create(1, 1, queue_timeout=60 if options else 0)
    holder, waiter = rig.run(), rig.queue(timeout=60)
    assert rig.refusal(priority=5, **options).reason in (Reason.FULL, Reason.TIMEOUT)
    holder.finish()
    waiter.runs()
