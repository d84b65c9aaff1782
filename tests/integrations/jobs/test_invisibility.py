"""A deferred job runs once, with the message that was sent and its whole time limit."""

import threading
from datetime import UTC, datetime, timedelta

import pytest
import rq

from tests.integrations.jobs.rig import only


def after_deferrals(rig, send, count=2):
    with rig.size(1).acquire():
        job = send()
        rig.wait_for("deferred", count)
    return job


@pytest.mark.parametrize(("name", "result"), [("retrying", ["a"]), ("swallowing", "wrapped")])
def test_a_job_runs_once_whatever_its_decorators_make_of_a_deferral(rig, name, result):
    with rig.size(1).acquire():
        job = rig.queue.send(name, tag="a")
        rig.wait_for("deferred", 2)
        assert rig.queue.outcome(job) is None
        rig.wait(lambda: rig.status().deferred == 1)
    assert rig.finish(job) == ("done", result)
    # Any copies were deferred for no longer than this one.
    assert rig.finish(after_deferrals(rig, lambda: rig.queue.send("quick", tag="b"), 4))[0] == "done"
    assert rig.tags("start") == ["a", "b"]
    assert all(start["counted"] for start in rig.events("start"))


def test_a_decorator_still_retries_the_bodys_own_failures_each_with_a_permit(rig):
    job = after_deferrals(rig, lambda: rig.queue.send("retrying", tag="a", failures=2), 1)
    assert rig.finish(job) == ("done", ["a"])
    assert [start["counted"] for start in rig.events("start")] == [True] * 3


@only("celery", "dramatiq")
def test_a_job_that_a_decorator_runs_in_another_thread_is_deferred_and_takes_one_slot(rig):
    job = after_deferrals(rig, lambda: rig.queue.send("in_a_thread", tag="a"), 1)
    assert rig.finish(job) == ("done", ["a"])
    assert rig.events("start")[0]["counted"]


def test_a_job_that_has_waited_in_its_worker_still_gets_its_whole_time_limit(rig):
    # A Celery task with a time limit waits a second at a time.
    wait = 0.7 if rig.kind == "celery" else 2.2
    with rig.size(1, 1).acquire():
        job = rig.queue.send("patient", tag="a", held=True, time_limit=2)
        rig.wait(
            lambda: any(claim.state == "waiting" and claim.age > wait for claim in rig.pools.claims("work"))
        )
    assert rig.finish(job)[0] == "failed"
    (start,), (failure,) = rig.events("start"), rig.wait_for("failure")
    assert failure["at"] - start["at"] > 1.55


@only("celery")
def test_a_singleton_runs_once_and_can_be_sent_again(rig):
    job = after_deferrals(rig, lambda: rig.queue.send("singleton", tag="a"))
    assert rig.finish(job) == ("done", ["a"])
    again = rig.wait(lambda: (sent := rig.queue.send("singleton", tag="a")).id != job.id and sent)
    assert rig.finish(again) == ("done", ["a"])
    assert rig.tags("start") == ["a", "a"]


@only("celery")
def test_a_deferred_task_reads_pending_and_its_hooks_run_once(rig):
    with rig.size(1).acquire():
        job = rig.queue.send("hooked", tag="a")
        rig.wait_for("deferred", 3)
        assert rig.queue.app.backend.get_task_meta(job.id)["status"] == "PENDING"
    assert rig.finish(job) == ("done", ["a"])
    rig.wait_for("after_return")
    assert rig.tags("before_start") == rig.tags("after_return") == ["a"]


@only("celery")
def test_deferrals_spend_none_of_a_tasks_rate_limit(rig):
    job = after_deferrals(rig, lambda: rig.queue.send("throttled", tag="a"), 3)
    assert rig.finish(job) == ("done", ["a"])


@only("celery")
def test_a_result_that_the_sender_ignores_is_not_stored_after_a_deferral(rig):
    send = rig.queue.signature("hooked", tag="a").set(ignore_result=True)
    job = after_deferrals(rig, lambda: rig.queue.start(send))
    rig.wait_for("after_return")
    assert rig.queue.outcome(job) is None


@only("celery")
def test_a_deferred_task_sees_the_request_that_was_sent(rig):
    check_request_as_sent(rig)


def check_request_as_sent(rig):
    now = datetime.now(UTC).replace(microsecond=0)
    send = rig.queue.signature("show_request", tag="a", extra={(1, 2): b"\xff"}).set(
        serializer="literal",
        compression="gzip",
        headers={"tenant": "acme"},
        priority=3,
        eta=now - timedelta(seconds=1, milliseconds=900),
        expires=now + timedelta(hours=1),
        kwargsrepr="hidden",
        shadow="alias",
        soft_time_limit=60,
    )
    rig.size(1)
    rig.finish(rig.queue.start(send.clone()))
    assert rig.finish(after_deferrals(rig, lambda: rig.queue.start(send.clone()))) == ("done", "a")
    at_once, deferred = rig.events("request")
    assert deferred["shown"] == at_once["shown"]


@only("rq")
def test_whoever_waits_for_an_rq_jobs_result_gets_its_own_and_no_failure_is_counted(rig):
    def failures():
        return sum(worker.failed_job_count for worker in rq.Worker.all(rig.queue.connection))

    results, failures_before = [], failures()
    with rig.size(1).acquire():
        job = rig.queue.send("shows_meta", tag="a", meta={"tenant": "acme"})
        waiter = threading.Thread(target=lambda: results.append(job.latest_result(timeout=30)))
        waiter.start()
        rig.wait_for("deferred", 2)
    waiter.join()
    assert [result.return_value for result in results] == [{"tenant": "acme"}]
    assert (len(job.results()), job.get_meta(), failures()) == (1, {"tenant": "acme"}, failures_before)
