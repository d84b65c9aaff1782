"""At most N of an RQ job at once, on all workers. It needs the extra `rq`."""

import functools
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Unpack, cast

from redis import RedisError
from rq import Queue, get_current_job
from rq.executions import Execution
from rq.job import Job, JobStatus
from rq.worker import BaseWorker

from bulkheads import Limiter
from bulkheads.integrations._jobs.delivery import BROKER_RETRY_PAUSE, log
from bulkheads.integrations._jobs.limit import Attempt, limiter, limits_in
from bulkheads.integrations._jobs.options import JobOptions
from bulkheads.integrations._jobs.rq_delivery import JobDelivery, defer_those_behind

__all__ = ["limit"]

_SYNCHRONOUS_WORKER = "sync"  # What Queue(is_async=False) calls itself.
_ATTEMPT = "_bulkheads_attempt"


def limit[F: Callable[..., Any]](
    bulkhead: Limiter | str, /, **options: Unpack[JobOptions]
) -> Callable[[F], F]:
    """Make a job hold a permit while it runs. Its queue needs a worker started `--with-scheduler`.

    A job whose turn does not come within `timeout` goes back to the broker, keeps its place, and spends no
    retry. Past `deadline` it fails with BulkheadTimeoutError. The other options are `guard`'s.
    """
    return limiter(bulkhead, options, _current_attempt)


def _current_attempt() -> Attempt | None:
    job = get_current_job()
    if job is None or job.worker_name in (None, _SYNCHRONOUS_WORKER):
        return None
    if _ATTEMPT not in vars(job):
        limits = limits_in(job.func)
        vars(job)[_ATTEMPT] = Attempt(JobDelivery(job), limits) if limits else None
    attempt: Attempt | None = vars(job)[_ATTEMPT]
    return attempt


def _unless_deferred(finalize: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(finalize)
    def end_delivery(
        worker: BaseWorker, job: Job, queue: Queue, execution: Execution, outcome: object
    ) -> None:
        attempt = vars(job).pop(_ATTEMPT, None)
        if not (attempt and attempt.delivery.deferral):
            return finalize(worker, job, queue, execution, outcome)
        return _send_back(attempt, worker, queue, execution)

    return end_delivery


def _send_back(attempt: Attempt, worker: BaseWorker, queue: Queue, execution: Execution) -> None:
    delivery = cast(JobDelivery, attempt.delivery)
    job, delivery.queue = delivery.job, queue
    delivery.let_go = lambda pipeline: worker.cleanup_execution(job, pipeline=pipeline, execution=execution)
    while not delivery.go_back():
        time.sleep(BROKER_RETRY_PAUSE)
    # The job is back. An error from here on would have RQ fail it.
    with suppress(RedisError):
        if job.get_status(refresh=False) == JobStatus.SCHEDULED and queue.scheduler_pid is None:
            log.warning(
                "job %s will not come back until a worker of queue %r is started --with-scheduler",
                delivery.label,
                queue.name,
            )
        if (
            delivery.place
            and not delivery.was_deferred
            and (limit := attempt.foreseeable(job.args, job.kwargs))
        ):
            defer_those_behind(job, queue, limit)


# RQ has no hook that can end a delivery with no result. Returning `Retry` stores one and counts a failure,
# and a decorator that drops the return value would lose the job. So this wraps the two ways in which workers
# of any class end a job. That works even if the job's own import is the first of this module.
for _name in ("_finalize_success", "_finalize_failure"):
    setattr(BaseWorker, _name, _unless_deferred(getattr(BaseWorker, _name)))
