"""What an adaptive limit does to calls, and what its pool learns of them. These tests pick the limit."""

import threading
import time

import pytest

from bulkheads import LocalBulkhead, PerKey, Rate, Reason, all_of
from bulkheads.pool.admin import Decision, Verdict
from bulkheads.spec import Adaptive
from tests.client.conftest import Rig
from tests.support.waiting import wait_until


class AdaptiveRig(Rig):
    @property
    def adaptation(self):
        return self._pools.inspect("rig").adaptation

    def decide(self, limit, basis=None):
        decision = Decision(self.bulkhead.name, limit, "a state", basis or self.adaptation)
        return self._pools.admin.adapt_all([decision])[0]

    def start(self, limit, queue=5, *, floor=1, **limits):
        self.create(10, queue, adaptive=Adaptive(floor), **limits)
        assert self.decide(limit) is Verdict.WRITTEN

    def work_when(self, **wanted):
        def matching():
            work = self.adaptation.work
            return all(getattr(work, name) == value for name, value in wanted.items()) and work

        return wait_until(matching)


@pytest.fixture
def rig(pools):
    rig = AdaptiveRig(pools, "threads")
    yield rig
    rig.close()


def test_a_cut_sheds_nobody_and_growth_starts_waiters(rig):
    rig.start(3)
    for _ in range(3):
        rig.run()
    rig.decide(1)
    waiter = rig.queue()
    status = rig.bulkhead.status()
    assert (status.current_limit, status.max_parallelization, status.draining) == (1, 10, False)

    rig.decide(4)

    waiter.runs()


def test_a_call_heavier_than_the_limit_is_not_evicted_and_runs_alone(rig):
    rig.start(5)
    holder, heavy = rig.run(), rig.queue(weight=5)
    rig.decide(2)
    light = rig.queue()
    assert rig.refusal(weight=11).reason is Reason.TOO_HEAVY

    holder.finish()
    heavy.runs()
    assert rig.use() == (5, 1)
    heavy.finish()
    light.runs()


def test_a_nested_call_needs_only_fit_the_ceiling(rig):
    rig.start(10)
    with rig.bulkhead.permit():
        other = rig.run(weight=9)
        rig.decide(1)
        releaser = threading.Thread(target=lambda: (rig.settles_at(10, 1), other.finish()))
        releaser.start()
        with rig.bulkhead.permit(), rig.bulkhead.permit(timeout=0):
            releaser.join()
            assert rig.use() == (3, 0)


def test_the_floor_and_the_ceiling_bound_it_at_once_and_it_goes_with_its_field(rig):
    rig.start(2, floor=4)
    limits = [rig.bulkhead.status().current_limit]
    for edit in (
        {"max_parallelization": 3},
        {"max_parallelization": 0},
        {"max_parallelization": 8, "adaptive": None},
        {"adaptive": Adaptive()},
    ):
        rig.resize(**edit)
        limits.append(rig.bulkhead.status().current_limit)

    assert limits == [4, 3, 0, 8, 8]
    assert rig.adaptation.state == ""


def test_under_observe_it_holds_nobody_back(rig):
    rig.start(1, mode="Observe")
    rig.run(), rig.run()

    assert rig.bulkhead.status().over_limit == 1


def test_of_two_decisions_from_one_reading_only_the_first_counts_and_later_work_is_kept(rig):
    rig.start(5)
    rig.run().finish()
    rig.work_when(calls=1)
    basis = wait_until(lambda: (seen := rig.adaptation).age > 0 and seen)
    rig.run(weight=3).finish()
    rig.work_when(calls=2)

    assert [rig.decide(limit, basis) for limit in (4, 2)] == [Verdict.WRITTEN, Verdict.CONFLICT]

    assert rig.bulkhead.status().current_limit == 4
    assert (rig.adaptation.work.calls, rig.adaptation.work.slots) == (1, 3)


def test_bodies_are_timed_by_weight_and_those_that_still_run_count_as_busy(rig):
    rig.start(5)
    began = time.monotonic()
    holder = rig.run(weight=2)
    wait_until(lambda: rig.adaptation.work.busy > 0.2)
    holder.finish()
    longest = time.monotonic() - began

    work = rig.work_when(calls=1, slots=2)
    assert 0.2 < work.held <= 2 * longest
    assert (work.busy, work.squares) == pytest.approx((work.held, work.held**2 / 2))


@pytest.mark.parametrize(("scope", "counted"), [("bulkhead", 1), ("key", 0)])
def test_the_time_of_an_overloaded_call_is_left_out(rig, scope, counted):
    rig.start(5)
    holder = rig.run(key="host")
    holder.permit.overloaded(scope=scope)
    holder.finish()
    rig.run().finish()

    work = rig.work_when(calls=1, overloaded=counted)
    assert work.busy == pytest.approx(work.held)


@pytest.mark.parametrize("wait", ["for a rate", "in all_of"])
def test_waiting_is_not_the_backend_s_time(rig, wait):
    rig.start(5, rates=[Rate("calls", 1, 0.5)] if wait == "for a rate" else [])
    closed = LocalBulkhead(int(wait == "for a rate"), 1, name="z")
    opener = threading.Timer(0.5, closed.resize, [1])
    opener.start()
    in_bodies = 0
    for _ in range(2):
        with all_of(rig.bulkhead.permit(), closed.permit()):
            began = time.monotonic()
        in_bodies += time.monotonic() - began
    opener.join()

    work = rig.work_when(calls=2)
    assert max(work.held, work.busy) < in_bodies + 0.4
    assert not rig.adaptation.was_full


def test_only_a_lack_of_the_bulkhead_s_slots_counts_as_full(rig):
    rig.start(2, per_key=PerKey(1))
    rig.run(key="a"), rig.queue(key="a")
    assert not rig.adaptation.was_full
    rig.run()
    assert not rig.adaptation.was_full

    rig.refusal(timeout=0)

    assert rig.adaptation.was_full
