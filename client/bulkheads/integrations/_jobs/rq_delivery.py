"""Sending RQ jobs back: the one that a worker holds, and those that would meet the same fate behind it."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from redis import RedisError
from redis.client import Pipeline
from rq import Queue
from rq.job import Job
from rq.rate_limit import release_slot
from rq.worker import BaseWorker

from bulkheads.integrations._jobs.delivery import NOTES, SINCE, Deferral, Delivery, log
from bulkheads.integrations._jobs.limit import Limit, limits_in
from bulkheads.integrations._jobs.turn import Turn

_LONGEST_SWEEP = 1.0


class JobDelivery(Delivery):
    lateness = 1.0  # The scheduler looks once a second.

    queue: Queue
    let_go: Callable[[Pipeline], object]
    """Takes the job off the list of those that a worker has, in the transaction that sends it back."""

    def __init__(self, job: Job) -> None:
        self.job = job
        if job.timeout != -1:
            self.longest_wait = 50.0  # A worker kills a work horse that runs a minute past its time limit.
        # The job never sees these, and a retry begins a wait of its own.
        notes = {name: job.meta.pop(name) for name in NOTES if name in job.meta}
        due = job.enqueued_at.timestamp() if job.enqueued_at and not _overtakes(job) else None
        super().__init__(f"{job.func_name}[{job.id}]", due, notes)
        if notes:
            with suppress(RedisError):  # No reason to fail the job.
                job.save_meta()  # type: ignore[no-untyped-call]

    def send_back(self, delay: float) -> None:
        job, queue = self.job, self.queue
        job.meta.update(self.notes)
        job.started_at = job.worker_name = None
        with job.connection.pipeline() as pipeline:
            self.let_go(pipeline)
            if delay:
                queue.schedule_job(job, datetime.now(UTC) + timedelta(seconds=delay), pipeline=pipeline)
            else:
                queue._enqueue_job(job, pipeline=pipeline)
            pipeline.execute()
        with suppress(RedisError):  # The job is back, and must not be sent again.
            release_slot(job)  # That of RQ's own `rate_limit`.

    @contextmanager
    def outside_time_limit(self) -> Iterator[None]:
        left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, left)


def _overtakes(job: Job) -> bool:
    """Whether jobs like this one are served before older ones that are ready."""
    if job.should_enqueue_at_front():
        return True
    if job.worker_name is None:
        return False
    worker_key = f"{BaseWorker.redis_worker_namespace_prefix}{job.worker_name}"
    try:
        served: Any = job.connection.hget(worker_key, "queues")
        others = set((served or b"").decode().split(",")) - {job.origin, ""}
        return any(Queue(name, connection=job.connection).count for name in others)
    except RedisError:
        return True  # Not knowing costs the job its wait, and must not fail it.


def defer_those_behind(first: Job, queue: Queue, limit: Limit) -> None:
    """Give places to the new jobs of the same function that follow in the queue, and send them back too.

    Each would cost a fork and a connection. All that while the deferred jobs would return behind them, and
    free slots would go to whichever job was passing.
    """
    ends = time.monotonic() + _LONGEST_SWEEP
    connection, taken = queue.connection, queue.intermediate_queue_key
    # As a worker dequeues, so that RQ finds the job if this process dies.
    while time.monotonic() < ends and (job_id := connection.lmove(queue.key, taken)):
        is_deferred = False
        try:
            job = queue.job_class.fetch(_text(job_id), connection=connection, serializer=queue.serializer)
            is_deferred = (
                job.func_name == first.func_name and SINCE not in job.meta and _defer(job, queue, limit)
            )
        except Exception:
            log.debug("job %s is left to a worker", job_id, exc_info=True)
        if not is_deferred:
            _put_back(_text(job_id), queue)
            return


def _defer(job: Job, queue: Queue, limit: Limit) -> bool:
    delivery = JobDelivery(job)
    delivery.queue, delivery.longest_wait = queue, 0
    delivery.let_go = lambda pipeline: pipeline.lrem(queue.intermediate_queue_key, 1, job.id)
    call = limit.make_call((*limits_in(job.func)[limit], *job.args), job.kwargs)
    try:
        # Only a bulkhead that limits nothing just now lets it in.
        Turn(limit.policy, delivery, call, only_asks=True).take().release()
    except Deferral:
        return delivery.go_back()
    return False


def _put_back(job_id: str, queue: Queue) -> None:
    with queue.connection.pipeline() as pipeline:
        pipeline.lrem(queue.intermediate_queue_key, 1, job_id)
        queue.push_job_id(job_id, pipeline=pipeline, at_front=True)
        pipeline.execute()


def _text(reply: Any) -> str:
    return reply.decode() if isinstance(reply, bytes) else str(reply)
