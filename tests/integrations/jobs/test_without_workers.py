"""Direct calls, eager modes, mistakes in the set-up, and the arithmetic of waiting."""

import asyncio
import os
import subprocess
import sys
import threading
from datetime import timedelta

import celery
import dramatiq
import pytest
import redis
import rq
from dramatiq.brokers.stub import StubBroker

from bulkheads import BulkheadRejectedError, BulkheadTimeoutError, LocalBulkhead, current_permit
from bulkheads.integrations import celery as for_celery
from bulkheads.integrations import dramatiq as for_dramatiq
from bulkheads.integrations import rq as for_rq
from tests.support.waiting import wait_until

each_queue = pytest.mark.parametrize(
    "limit", [for_celery.limit, for_dramatiq.limit, for_rq.limit], ids=["celery", "dramatiq", "rq"]
)

for_rq_jobs = LocalBulkhead(0)


def is_counted():
    return current_permit().counted


@for_rq.limit(for_rq_jobs, timeout=0)
def rq_job():
    return is_counted()


@each_queue
def test_a_direct_call_is_guarded_and_raises_its_refusal(limit):
    bulkhead = LocalBulkhead(1)
    job = limit(bulkhead)(is_counted)
    assert job() is True
    with bulkhead.acquire(), pytest.raises(BulkheadRejectedError, match="no room in its queue"):
        job()


@each_queue
def test_a_direct_call_waits_in_the_bulkheads_queue_up_to_its_deadline(limit):
    bulkhead = LocalBulkhead(0, 1, queue_timeout=3600)
    with pytest.raises(BulkheadTimeoutError):
        limit(bulkhead, deadline=timedelta(milliseconds=20))(is_counted)()
    results = []
    caller = threading.Thread(target=lambda: results.append(limit(bulkhead, timeout=0)(is_counted)()))
    caller.start()
    wait_until(lambda: bulkhead.status().queued)
    bulkhead.resize(1)
    caller.join()
    assert results == [True]


@pytest.mark.parametrize("limit", [for_dramatiq.limit, for_rq.limit])
def test_a_direct_call_of_an_async_job_is_guarded(limit):
    @limit(LocalBulkhead(1))
    async def job():
        return is_counted()

    assert asyncio.run(job()) is True


def test_an_eager_celery_task_runs_or_fails_where_it_is():
    app, bulkhead = celery.Celery(set_as_current=False), LocalBulkhead(1)
    app.conf.update(task_always_eager=True, broker_url="memory://")

    @app.task(bind=True, shared=False)
    @for_celery.limit(bulkhead, key=lambda task, tenant: tenant)
    def job(task, tenant):
        return tenant, is_counted()

    assert job.delay("acme").get() == job("acme") == ("acme", True)
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'tenant'"):
        job.delay()
    with bulkhead.acquire(), pytest.raises(BulkheadRejectedError):
        job.delay("acme").get()


def test_a_synchronous_rq_queue_runs_or_fails_the_job_where_it_is(redis_server):
    with redis_server.client() as connection:
        queue = rq.Queue(connection=connection, is_async=False)
        for_rq_jobs.resize(1)
        assert queue.enqueue(rq_job).return_value() is True
        for_rq_jobs.resize(0)
        assert "BulkheadRejectedError" in queue.enqueue(rq_job).latest_result().exc_string


@pytest.mark.parametrize("serializer", [None, rq.serializers.JSONSerializer])
def test_an_rq_worker_with_no_scheduler_keeps_the_job_and_warns(redis_server, caplog, serializer):
    with redis_server.client() as connection:
        queue = rq.Queue(connection=connection, serializer=serializer)
        for_rq_jobs.resize(0)
        job = queue.enqueue(rq_job)
        worker = rq.SimpleWorker([queue], connection=connection, serializer=serializer)
        worker.execute_job(*queue.dequeue_any([queue], None, connection=connection, serializer=serializer))
        assert job.get_status() == "scheduled"
        assert "started --with-scheduler" in caplog.text


def test_an_rq_job_runs_although_its_broker_goes_as_it_starts(proxy):
    with redis.Redis.from_url(proxy.url) as connection:
        job = rq.Queue(connection=connection).enqueue(rq_job)
        job.worker_name = "worker"
        for_rq_jobs.resize(1)

        def cut_off(execute=job._execute):
            proxy.refuse()
            proxy.cut()
            return execute()

        job._execute = cut_off
        assert job.perform() is True


def test_an_rq_job_reads_no_lua_once_its_worker_has_imported_the_adapter(pools):
    pools.create("reports", 1)
    program = """
import sys
from bulkheads.integrations.rq import limit
sys.addaudithook(lambda event, args: event == "open" and str(args[0]).endswith(".lua") and print(args[0]))
limit("reports")(lambda: print("ran"))()
"""
    printed = subprocess.check_output([sys.executable, "-c", program], env=os.environ | pools.env, text=True)
    assert printed == "ran\n"


def test_a_dramatiq_worker_without_the_middleware_says_what_to_add():
    broker = StubBroker()
    actor = dramatiq.actor(for_dramatiq.limit(LocalBulkhead(1))(is_counted), broker=broker, max_retries=0)
    worker = dramatiq.Worker(broker, worker_threads=1, worker_timeout=10)
    worker.start()
    try:
        actor.send()
        with pytest.raises(RuntimeError, match=r"add_middleware\(BulkheadMiddleware\(\)\)"):
            broker.join("default")
    finally:
        worker.stop()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timeout": -1}, "timeout must be zero or more"),
        ({"timeout": float("inf")}, "timeout must be from 0 to 900"),
        ({"interval": 0}, "interval must be from 0.01 to 900"),
        ({"interval": 5, "max_interval": 2}, "max_interval must be from 5 to 900"),
        ({"deadline": "1m"}, "deadline must be seconds"),
        ({"weight": 0}, "weight must be from 1"),
        ({"retries": 3}, "unknown option 'retries'"),
    ],
)
def test_a_bad_option_is_refused_when_the_job_is_declared(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        for_rq.limit("reports", **options)


def test_a_decorator_in_the_wrong_place_is_refused():
    async def coroutine():
        pass

    def generator():
        yield

    with pytest.raises(TypeError, match="takes a bulkhead or its name"):
        for_rq.limit(is_counted)
    with pytest.raises(TypeError, match="below the queue's own decorator"):
        for_celery.limit("reports")(celery.Celery(set_as_current=False).task(is_counted, shared=False))
    with pytest.raises(TypeError, match="below the queue's own decorator"):
        for_dramatiq.limit("reports")(dramatiq.actor(is_counted, broker=StubBroker()))
    with pytest.raises(TypeError, match="Celery runs only plain functions"):
        for_celery.limit("reports")(coroutine)
    with pytest.raises(TypeError, match="is a generator"):
        for_rq.limit("reports")(generator)


@each_queue
def test_a_jobs_annotations_may_name_what_only_a_type_checker_imports(limit):
    @limit(LocalBulkhead(1), key=lambda customer: customer)
    def report(customer: Customer) -> Report:  # noqa: F821
        return customer

    assert report("acme") == "acme"
    assert celery.Celery(set_as_current=False).task(report, shared=False).apply(["acme"]).get() == "acme"
