"""What a limited job does on each queue's real workers."""

import celery
import pytest

from bulkheads import PerKey
from tests.integrations.jobs.rig import only


def test_a_job_holds_a_permit_that_it_can_see_and_returns_its_result(rig):
    rig.size(1)
    job = rig.queue.send("default", tag="a", held=True)
    assert rig.wait_for("start")[0]["counted"]
    assert rig.use() == (1, 0)
    rig.let_go("a")
    assert rig.finish(job) == ("done", ["a"])
    assert not rig.events("deferred")


@pytest.mark.parametrize("max_queueing", [0, 20])
def test_waiting_jobs_do_not_starve_an_unrelated_one(rig, max_queueing):
    rig.size(1, max_queueing)
    jobs = [rig.queue.send("default", tag=0, held=True)]
    rig.wait_for("start")
    jobs += [rig.queue.send("default", tag=number) for number in range(1, 10)]
    assert rig.finish(rig.queue.send("unlimited", tag="unrelated")) == ("done", ["unrelated"])
    assert rig.tags("start") == [0, "unrelated"]
    rig.let_go(0)
    assert [rig.finish(job) for job in jobs] == [("done", [number]) for number in range(10)]
    assert len(rig.tags("start")) == 11
    assert rig.most_at_once() == 1
    assert not rig.events("failure")


@only("dramatiq", "rq")
def test_waiting_jobs_do_not_starve_one_of_lower_priority(rig):
    with rig.size(1).acquire():
        jobs = [rig.queue.send("waiting", tag=number) for number in range(6)]
        rig.wait_for("deferred")
        assert rig.finish(rig.queue.send_at_low_priority("low"), timeout=15) == ("done", ["low"])
    assert {rig.finish(job)[0] for job in jobs} == {"done"}


def test_a_job_that_is_next_when_its_timeout_ends_goes_straight_to_the_back_of_its_queue(rig):
    with rig.size(1).acquire():
        job = rig.queue.send("default", tag="a")
        assert rig.wait_for("stay")[0]["seconds"] == 0
    assert rig.finish(job) == ("done", ["a"])


def test_a_slot_that_comes_free_within_the_timeout_is_taken_without_a_deferral(rig):
    with rig.size(1, 1).acquire():
        job = rig.queue.send("patient", tag="a")
        rig.wait(lambda: rig.use() == (1, 1))
    assert rig.finish(job) == ("done", ["a"])
    assert not rig.events("deferred")


def test_deferrals_spend_no_retry_and_the_next_step_runs_once_afterwards(rig):
    with rig.size(1).acquire():
        last = rig.queue.send_with_follower("quick", "next", tag="a", retried=True, failures=2)
        # Dramatiq and RQ take a second over each deferral. Any more than the two retries make the point.
        deferrals = rig.wait_for("deferred", 20 if rig.kind == "celery" else 5)
        assert {(d["bulkhead"], d["reason"]) for d in deferrals} == {(f"{rig.pools.namespace}/work", "full")}
        assert rig.queue.outcome(last) is None
        assert not rig.events("failure")
        assert not rig.events("start")
        assert "skipped" not in rig.log
    assert rig.finish(last) == ("done", ["next"] if rig.kind == "rq" else [["a"], "next"])
    assert rig.tags("start") == ["a", "a", "a", "next"]
    rig.wait_for("failure", 2)
    assert rig.tags("failure") == ["a", "a"]


def test_a_deferred_job_has_no_result_until_it_runs_and_gains_no_retry(rig):
    with rig.size(1).acquire():
        job = rig.queue.send("quick", tag="a", retried=True, failures=3)
        rig.wait_for("deferred", 2)
        assert rig.queue.outcome(job) is None
    assert rig.finish(job) == ("failed", "ValueError")
    assert rig.tags("start") == ["a"] * 3
    rig.wait_for("failure", 3)


@only("celery")
def test_a_chord_ends_once_after_its_deferred_parts(rig):
    with rig.size(1).acquire():
        parts = [rig.queue.signature("quick", tag=tag, retried=True) for tag in "abc"]
        job = rig.queue.start(celery.chord(parts, rig.queue.signature("quick", tag="sum")))
        rig.wait_for("deferred", 20)
    assert rig.finish(job) == ("done", [[["a"], ["b"], ["c"]], "sum"])
    assert sorted(rig.tags("start")) == ["a", "b", "c", "sum"]


@only("rq")
def test_deferrals_do_not_count_against_a_retry_that_the_job_returns(rig):
    with rig.size(1).acquire():
        job = rig.queue.send("returns_retry", tag="a")
        rig.wait_for("deferred", 3)
    rig.wait(lambda: job.get_status() == "failed")
    assert rig.tags("start") == ["a"] * 3


@pytest.mark.long
def test_a_paused_bulkhead_is_asked_ever_less_often(rig):
    rig.size(0)
    jobs = [rig.queue.send("growing", tag=number) for number in range(10)]
    first = rig.wait_for("deferred")[0]["at"]
    rig.wait(lambda: rig.events("deferred")[-1]["at"] > first + 4)
    # Each stay is half the wait so far or more, so ten tries take over 4 s. Without growth there are 20.
    assert sum(deferral["at"] < first + 4 for deferral in rig.events("deferred")) <= 10 * len(jobs)
    rig.size(10)
    assert {rig.finish(job)[0] for job in jobs} == {"done"}
    assert sorted(rig.tags("start")) == list(range(10))


def test_each_copy_of_a_job_delivered_twice_has_its_own_permit(rig):
    rig.size(2)
    rig.queue.send_twice("default", tag="a", held=True)
    rig.wait_for("start", 2)
    assert rig.use() == (2, 0)
    rig.let_go("a")
    rig.wait_for("end", 2)


def test_a_missing_bulkhead_defers_the_job_and_says_so(rig):
    rig.size(1)
    rig.pools.delete("work")
    job = rig.queue.send("quick", tag="a")
    rig.wait_for("deferred", 2, reason="not_found")
    rig.wait(lambda: f"bulkhead {rig.pools.namespace}/work was not found" in rig.log)
    rig.size(1)
    assert rig.finish(job) == ("done", ["a"])
    assert not rig.events("failure")


def test_an_unreachable_redis_defers_the_job_and_says_so(rig):
    rig.size(1)
    rig.pool_proxy.refuse()
    rig.pool_proxy.cut()  # Workers keep their connections from one job to the next.
    job = rig.queue.send("quick", tag="a")
    rig.wait_for("deferred", 2, reason="unavailable")
    rig.wait(lambda: f"bulkhead {rig.pools.namespace}/work is unavailable" in rig.log)
    rig.pool_proxy.heal()
    assert rig.finish(job) == ("done", ["a"])
    assert rig.events("start")[0]["counted"]
    assert not rig.events("failure")


def test_a_job_too_heavy_to_fit_is_logged_and_runs_once_the_bulkhead_grows(rig):
    rig.size(2)
    job = rig.queue.send("keyed", tag="a", weight=3)
    rig.wait_for("deferred", reason="too_heavy")
    rig.wait(lambda: "is above the limit (maxParallelization: 2" in rig.log)
    rig.size(3)
    assert rig.finish(job) == ("done", ["a"])


@pytest.mark.parametrize("job", ["hurried", "stacked"])
def test_a_job_that_passes_its_deadline_fails_with_a_timeout_and_never_runs(rig, job):
    rig.pools.create("outer", 1)
    rig.size(0)
    assert rig.finish(rig.queue.send(job, tag="a")) == ("failed", "BulkheadTimeoutError")
    assert rig.events("deferred")
    assert len(rig.wait_for("failure")) == 1
    assert not rig.events("start")
    assert rig.pools.use("outer") == (0, 0)


def test_a_retry_after_the_deadline_begins_a_wait_of_its_own(rig):
    rig.size(0)
    job = rig.queue.send("hurried", tag="a", retried=True)
    failed_at = rig.wait_for("failure")[0]["at"]
    rig.wait(lambda: rig.events("deferred")[-1]["at"] > failed_at + 0.3)
    rig.size(1)
    assert rig.finish(job) == ("done", ["a"])


def test_a_key_from_the_arguments_holds_back_only_its_own_jobs(rig):
    rig.size(5, per_key=PerKey(1))
    first = rig.queue.send("keyed", tag="first", tenant="acme", held=True)
    rig.wait_for("start")
    second = rig.queue.send("keyed", tag="second", tenant="acme")
    rig.wait_for("deferred", reason="key_full")
    assert rig.finish(rig.queue.send("keyed", tag="other", tenant="globex"))[0] == "done"
    assert rig.tags("start") == ["first", "other"]
    rig.let_go("first")
    assert [rig.finish(first)[0], rig.finish(second)[0]] == ["done", "done"]


@pytest.mark.parametrize(
    ("size", "job", "spec", "error"),
    [
        (1, "quick", {"nests": True}, "BulkheadNotFoundError"),
        (0, "calls_limited", {}, "BulkheadRejectedError"),
        (1, "recursive", {}, "BulkheadRejectedError"),
    ],
)
def test_a_refusal_inside_the_body_fails_the_job_and_does_not_defer_it(rig, size, job, spec, error):
    rig.size(size)
    assert rig.finish(rig.queue.send(job, tag="a", **spec)) == ("failed", error)
    rig.wait_for("failure")
    assert rig.tags("start") == ["a"]
    assert not rig.events("deferred")


def test_a_time_limit_that_interrupts_the_body_frees_the_slot(rig):
    rig.size(1, lease=600)
    outcome, error = rig.finish(rig.queue.send("quick", tag="a", held=True, time_limit=1))
    assert outcome == "failed"
    assert error in ("SoftTimeLimitExceeded", "TimeLimitExceeded", "JobTimeoutException")
    rig.wait_for("failure")
    rig.wait(lambda: rig.use() == (0, 0))


@only("dramatiq", "rq")
def test_an_async_job_is_deferred_and_limited_too(rig):
    with rig.size(1).acquire():
        jobs = [rig.queue.send("in_asyncio", tag=number, seconds=0.1) for number in range(2)]
        rig.wait_for("deferred", 3)
    assert [rig.finish(job) for job in jobs] == [("done", [0]), ("done", [1])]
    assert rig.most_at_once() == 1
    assert not rig.events("failure")
