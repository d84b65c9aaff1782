"""Workers that are killed, stopped or cut off from their broker."""

import os
import signal

import pytest
import redis

from bulkheads import Limits
from bulkheads.pool.admin import ABSENT, Change
from bulkheads.pool.scripts import keys_of
from tests.integrations.jobs.rig import QUEUES


def test_the_slot_of_a_killed_job_comes_back_after_its_lease(own_rig):
    rig = own_rig
    rig.size(1, lease=5)
    if rig.kind == "celery":
        rig.queue.start(rig.queue.signature("quick", tag="killed", held=True).set(time_limit=3))
    else:
        rig.queue.send("quick", tag="killed", held=True)
    (started,) = rig.wait_for("start")
    assert rig.use() == (1, 0)
    if rig.kind != "celery":
        os.kill(started["pid"], signal.SIGKILL)
    if rig.kind == "dramatiq":
        rig.worker.wait(30)  # Its main process ends with any of its children.
        rig.start_workers()
    assert rig.finish(rig.queue.send("quick", tag="next")) == ("done", ["next"])
    assert rig.tags("end") == ["next"]


def test_a_stopping_worker_finishes_its_holder_and_loses_no_waiting_job(own_rig):
    rig = own_rig
    rig.size(1, 3, lease=600)
    holder = rig.queue.send("default", tag="holder", held=True)
    rig.wait_for("start")
    waiting = [rig.queue.send("waiting", tag=number) for number in range(3)]
    rig.wait(lambda: rig.use() == (1, 3))
    rig.size(0, 3, lease=600)  # So that the waiting jobs can only go back.
    rig.worker.terminate()
    rig.wait_for("deferred", 3)
    rig.let_go("holder")
    if rig.kind == "rq":
        # This is an RQ worker's last step. Its process may then linger for a minute, joining its own thread.
        rig.wait(lambda: rig.log.count("unsubscribing from channel") == 4)
    else:
        rig.worker.wait(60)
    assert rig.finish(holder) == ("done", ["holder"])
    assert rig.use() == (0, 0)
    rig.size(1, 3)
    rig.start_workers()
    assert [rig.finish(job) for job in waiting] == [("done", [number]) for number in range(3)]
    assert len(rig.tags("start")) == 4


# An RQ worker could store no result without its broker, so there the job only waits for that.
@pytest.mark.parametrize(
    ("own_rig", "first_back"),
    [*((kind, "broker") for kind in QUEUES), ("celery", "slot"), ("dramatiq", "slot")],
    indirect=["own_rig"],
)
def test_a_job_that_its_broker_cannot_take_back_is_kept(own_rig, first_back):
    rig = own_rig
    rig.size(0, 1)
    job = rig.queue.send("patient", tag="a", held=True)
    rig.wait(lambda: rig.use() == (0, 1))
    rig.broker_proxy.refuse()
    rig.broker_proxy.cut()
    rig.pools.delete("work")  # Ends the job's wait.
    rig.wait(lambda: "stays in its worker" in rig.log, timeout=60)
    if first_back == "broker":
        rig.broker_proxy.heal()
        rig.wait_for("deferred")
    rig.size(1)
    rig.wait_for("start", timeout=60)
    rig.broker_proxy.heal()
    rig.let_go("a")
    assert rig.finish(job) == ("done", ["a"])
    assert rig.tags("start") == ["a"]
    assert not rig.events("failure")


@pytest.mark.long
def test_a_backlog_runs_once_within_its_cap_though_its_pool_is_lost_and_its_connections_are_cut(own_rig):
    rig = own_rig
    name = rig.size(2).name
    jobs = [rig.queue.send("default", tag=number, seconds=0.2) for number in range(100)]

    rig.wait_for("end", 15)
    with redis.Redis.from_url(rig.redis_url) as server:
        server.unlink(*keys_of(name))
    rig.pools.admin.write(Change(name, Limits(2), revision=ABSENT, intent="restore"))
    rig.wait_for("end", 40, timeout=60)
    rig.pool_proxy.refuse()
    rig.pool_proxy.cut()
    rig.wait_for("deferred", 3, reason="unavailable")
    rig.pool_proxy.heal()

    assert [rig.finish(job, timeout=90) for job in jobs] == [("done", [number]) for number in range(100)]
    assert sorted(rig.tags("start")) == list(range(100))
    assert rig.most_at_once() == 2
    rig.wait(lambda: (rig.use(), rig.status().deferred) == ((0, 0), 0))
