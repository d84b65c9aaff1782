"""At most N of an RQ job at once, on all workers. It needs the extra `rq`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Unpack

from redis import RedisError
from rq import Queue, Retry, Worker, get_current_job
from rq.job import Job
from rq.timeouts import JobTimeoutException

from bulkheads import Bulkhead, LocalBulkhead
from bulkheads.integrations._deferral import SINCE, Delivery, F, JobOptions, limiter, log

__all__ = ["limit"]

_SYNCHRONOUS_WORKER = "sync"  # What Queue(is_async=False) calls itself.


def limit(bulkhead: Bulkhead | LocalBulkhead | str, /, **options: Unpack[JobOptions]) -> Callable[[F], F]:
    """Make a job hold a permit while it runs. Its queue needs a worker started `--with-scheduler`.

    A job that gets none within `timeout` goes back to the broker for `interval` to `max_interval`, and
    spends no retry. Past `deadline` it fails with BulkheadTimeoutError. The other options are `guard`'s.
    """
    return limiter(bulkhead, options, _current_delivery)


class _JobDelivery(Delivery):
    interrupts = (JobTimeoutException,)
    lateness = 1.0  # The scheduler looks once a second.

    def __init__(self, job: Job) -> None:
        self._job = job
        due = job.enqueued_at.timestamp() if job.enqueued_at and not _overtakes(job) else None
        super().__init__(f"{job.func_name}[{job.id}]", job.func, due, job.meta.get(SINCE))

    def send_back(self, delay: float) -> None:
        job = self._job
        job.meta[SINCE] = self.since
        job.save_meta()  # type: ignore[no-untyped-call]
        if Queue(job.origin, connection=job.connection).scheduler_pid is None:
            log.warning(
                "job %s will not come back until a worker of queue %r is started --with-scheduler",
                self.label,
                job.origin,
            )
        self._delay = delay

    def leave(self) -> Retry:
        # The worker is about to add one to this count, which bounds a Retry that the job itself returns.
        self._job.number_of_retries = (self._job.number_of_retries or 0) - 1
        intervals: Any = [self._delay]  # Retry takes a fraction only in a list.
        return Retry(max=sys.maxsize, interval=intervals)

    def stop_waiting(self) -> None:
        if self._job.meta.pop(SINCE, None) is not None:
            with suppress(RedisError):  # No reason to fail the job: RQ saves it again before any retry.
                self._job.save_meta()  # type: ignore[no-untyped-call]


def _overtakes(job: Job) -> bool:
    """Whether jobs like this one are served before older ones that are ready."""
    if job.should_enqueue_at_front():
        return True
    worker_key = f"{Worker.redis_worker_namespace_prefix}{job.worker_name}"
    try:
        served: Any = job.connection.hget(worker_key, "queues")
        others = set((served or b"").decode().split(",")) - {job.origin, ""}
        return any(Queue(name, connection=job.connection).count for name in others)
    except RedisError:
        return True  # Not knowing costs the job its wait, and must not fail it.


def _current_delivery() -> Delivery | None:
    job = get_current_job()
    if job is None or job.worker_name in (None, _SYNCHRONOUS_WORKER):
        return None
    delivery: Delivery = vars(job).get("_bulkheads_delivery") or _JobDelivery(job)
    vars(job)["_bulkheads_delivery"] = delivery
    return delivery
