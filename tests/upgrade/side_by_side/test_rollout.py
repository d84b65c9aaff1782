"""An upgrade under load refuses no call, and holds the limits."""

import time

import pytest

from tests.chaos import checker
from tests.upgrade.side_by_side.rollout import Rollout
from tests.upgrade.side_by_side.versions import NEW, RELEASED


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    "steps",
    [
        pytest.param([Rollout.upgrade_operator, Rollout.upgrade_workers], id="operator first"),
        pytest.param([Rollout.upgrade_workers, Rollout.upgrade_operator], id="clients first"),
    ],
)
def test_a_rollout_refuses_no_call_and_holds_the_limits(tmp_path, steps):
    with Rollout(tmp_path) as rollout:
        rollout.start_workers()
        for step in steps:
            step(rollout)
        rollout.stop_workers()
        rollout.operators[-1].check()
        pools = rollout.pools()
        violations = list(rollout.audit())

    calls = [call for worker in rollout.workers for call in worker.calls()]
    findings = checker.check(calls, rollout.history, time.monotonic(), rollout.steady_pools)
    for _, process in rollout.workers:
        violations += checker.check_log(process.name, process.log())
    print({name: round(number) for name, number in findings.tallies.items()})

    assert findings.violations + violations == []
    assert [call for call in calls if not call.started] == []
    assert findings.tallies["permits lost"] == 0
    # A pool that had been made anew on the way would have counted fewer.
    for number, pool in enumerate(pools):
        assert pool.status.admitted >= sum(call.pool == number for call in calls)

    # The run proves little unless the limits were reached, and both versions made every kind of call.
    for tally in ("admissions that filled a cap", "admissions that filled a key cap", checker.JUDGED):
        assert findings.tallies[tally], tally
    for version in (RELEASED, NEW):
        own = [call for worker in rollout.workers if worker.version is version for call in worker.calls()]
        assert {(call.in_task, call.nested) for call in own} == {(0, 0), (0, 1), (1, 0), (1, 1)}
        assert any(call.key and call.weight > 1 for call in own)
