"""Jobs take their turns on each queue's real workers."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from bulkheads import Rate
from tests.integrations.jobs.rig import only


def test_jobs_run_though_callers_never_stop_waiting_longer_than_a_job_may(rig):
    bulkhead, stop = rig.size(1, 50), threading.Event()

    def serve():
        while not stop.is_set():
            with bulkhead.permit():
                time.sleep(0.3)

    with ThreadPoolExecutor(6) as threads:
        web = [threads.submit(serve) for _ in range(6)]
        try:
            rig.wait(lambda: rig.use() == (1, 5))
            jobs = [rig.queue.send("default", tag=number) for number in range(4)]
            assert [rig.finish(job) for job in jobs] == [("done", [number]) for number in range(4)]
        finally:
            stop.set()
    assert [thread.exception() for thread in web] == [None] * 6


def test_a_backlog_shows_as_deferred_and_not_as_rejected(rig):
    rejected = rig.size(0).status().rejected
    jobs = [rig.queue.send("growing", tag=number) for number in range(5)]
    rig.wait(lambda: (status := rig.status()).deferred == 5 and status.oldest_deferred_age > 0.2)
    rig.size(5)
    assert {rig.finish(job)[0] for job in jobs} == {"done"}
    assert (rig.status().deferred, rig.status().rejected) == (0, rejected)


def test_a_permit_shows_its_jobs_name_and_id(rig):
    rig.size(1)
    job = rig.queue.send("default", tag="a", held=True)
    rig.wait_for("start")
    (claim,) = rig.pools.claims("work")
    rig.let_go("a")
    rig.finish(job)
    assert claim.label.endswith(f"default[{job.message_id if rig.kind == 'dramatiq' else job.id}]")


def test_a_jobs_cost_and_label_come_from_its_arguments(rig):
    rig.size(1, rates=[Rate("tokens", 1000, 600)])
    job = rig.queue.send("costly", tag="report 7", weight=42, held=True)
    rig.wait_for("start")
    (claim,), used = rig.pools.claims("work"), rig.status().rates_used
    rig.let_go("all")
    rig.finish(job)
    assert (claim.label, used) == ("report 7", {"tokens": 42})


@only("rq")
def test_one_work_horse_defers_the_new_jobs_behind_its_own_and_leaves_the_others(rig):
    rig.size(0)
    for number in range(2):
        rig.queue.send("unlimited", tag=f"busy {number}", held=True)
    rig.wait_for("start", 2)
    jobs = [rig.queue.send("growing", tag=number) for number in range(8)]
    unrelated = rig.queue.send("unlimited", tag="unrelated")
    rig.let_go("busy 0")
    assert rig.finish(unrelated)[0] == "done"
    assert len({deferral["pid"] for deferral in rig.events("deferred")[:8]}) < 4
    rig.let_go("busy 1")
    rig.size(8)
    assert [rig.finish(job) for job in jobs] == [("done", [number]) for number in range(8)]
    assert len(rig.tags("start")) == 11
    assert rig.queue.connection.llen("rq:queue:default:intermediate") == 0
