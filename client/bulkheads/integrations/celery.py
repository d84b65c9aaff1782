"""At most N of a Celery task at once, on all workers. It needs the extra `celery`.

A worker's main process hands a limited task to its pool through `_deliver`, which takes the permit before
Celery runs any hook or stores any state.
"""

import inspect
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial, wraps
from typing import Any, Unpack

from celery.exceptions import Ignore, Reject, Retry, SoftTimeLimitExceeded
from celery.signals import before_task_publish, task_received
from celery.worker import state
from celery.worker.request import Request

from bulkheads import Limiter
from bulkheads.integrations._jobs.celery_message import AS_SENT, DEAD_LETTER_HEADERS, Envelope
from bulkheads.integrations._jobs.delivery import DUE, NOTES, SINCE, Delivery, read_number
from bulkheads.integrations._jobs.limit import (
    SENT_BACK,
    STILL_HERE,
    Attempt,
    current_attempt,
    limiter,
    limits_in,
)
from bulkheads.integrations._jobs.options import JobOptions
from bulkheads.integrations._jobs.turn import OVERRUN

__all__ = ["limit"]

# The main process keeps a task's time limits, and cannot start them afresh after a wait. So a task that has
# any waits only once it has been deferred, for so many seconds at most, and that delivery gets as many more.
_WAIT_BESIDE_TIME_LIMIT = 1.0


def limit[F: Callable[..., Any]](
    bulkhead: Limiter | str, /, **options: Unpack[JobOptions]
) -> Callable[[F], F]:
    """Make a task hold a permit while it runs. Put it below `@app.task`.

    A task whose turn does not come within `timeout` goes back to the broker, keeps its place, and spends no
    retry. Past `deadline` it fails with BulkheadTimeoutError. The other options are `guard`'s.
    """
    decorate = limiter(bulkhead, options)

    def decorate_task(function: F) -> F:
        if inspect.iscoroutinefunction(function):
            raise TypeError(f"{function.__qualname__} is async, and Celery runs only plain functions")
        return decorate(function)

    return decorate_task


def _note_when_sent(headers: dict[str, Any], **_: object) -> None:
    """Celery's messages do not say when they were sent."""
    headers[DUE] = time.time()


# In the worker's main process.


def _on_received(sender: Any, request: Any, **_: object) -> None:
    if limits_in(request.task.run):
        request.execute_using_pool = _Dispatch(sender, request)


class _Dispatch:
    """It stands in for a request's `execute_using_pool`, and for the pool that Celery's own then calls."""

    def __init__(self, consumer: Any, request: Any) -> None:
        self._consumer, self._request = consumer, request
        self._envelope = Envelope.of(consumer, request.message)

    def __call__(self, pool: Any, **_: object) -> Any:
        self._pool = pool
        del self._request.execute_using_pool  # A cycle would keep the message in memory.
        return Request.execute_using_pool(self._request, self)

    def apply_async(self, trace: Callable[..., Any], args: tuple[Any, ...], **options: Any) -> Any:
        request, envelope = self._request, self._envelope
        limits = {name: options[name] or self._pool.options.get(name) for name in ("timeout", "soft_timeout")}
        longest_wait = None
        if any(limits.values()):
            longest_wait = _WAIT_BESIDE_TIME_LIMIT if SINCE in envelope.headers else 0
            extra = longest_wait and longest_wait + OVERRUN
            options |= {name: seconds + extra for name, seconds in limits.items() if seconds}
        options["callback"] = partial(self._on_return, options["callback"])
        # Only messages of protocol 1 are decoded on their way to the pool.
        body = None if request.body is request.message.body else request.message.body
        return self._pool.apply_async(
            _deliver, args=(request.task, trace, args, envelope, body, longest_wait), **options
        )

    def _on_return(self, on_success: Callable[[Any], None], result: Any) -> None:
        consumer, request = self._consumer, self._request
        if result == STILL_HERE:
            request.execute_using_pool = self
            consumer.call_soon(consumer.on_task_request, request)
        elif result == SENT_BACK:
            state.task_ready(request)
            request.acknowledge()
            if bucket := consumer.task_buckets.get(request.type):
                consumer.call_soon(self._give_token_back, bucket)
        else:
            on_success(result)

    def _give_token_back(self, bucket: Any) -> None:
        """That of the task's `rate_limit`."""
        bucket._tokens = min(bucket._get_tokens() + 1, bucket.capacity)
        self._consumer._schedule_bucket_request(bucket)


# In the process, thread or greenlet that runs the task.


def _deliver(
    task: Any,
    trace: Callable[..., Any],
    arguments: tuple[Any, ...],
    envelope: Envelope,
    body: bytes | None,
    longest_wait: float | None,
) -> Any:
    _, _, request, own_body, *_ = arguments
    if not hasattr(task.run, "_bulkheads_defers"):
        task.run = _passing_deferrals_on(task.run)
    delivery = _TaskDelivery(task, request, envelope, own_body if body is None else body)
    if longest_wait is not None:
        delivery.longest_wait = longest_wait
    arguments = (*arguments[:2], delivery.request_as_sent, *arguments[3:])

    def run_in_celery() -> Any:
        result = trace(*arguments)
        delivery.deferral = None  # Celery has ended the delivery, as with a retry that a decorator sent.
        return result

    while True:
        result = Attempt(delivery, limits_in(task.run)).run(run_in_celery, request["args"], request["kwargs"])
        # One that has a time limit goes through the main process again, which starts that afresh.
        if result is not STILL_HERE or longest_wait is not None:
            return result


def _passing_deferrals_on(run: Callable[..., Any]) -> Callable[..., Any]:
    """A task's `run`, so that no decorator can turn a deferral into a result or a failure."""

    @wraps(run)
    def run_or_defer(*args: Any, **kwargs: Any) -> Any:
        attempt = current_attempt.get()
        try:
            result = run(*args, **kwargs)
        except Ignore, Reject, Retry:
            raise
        except Exception:
            if not (attempt and attempt.delivery.deferral):
                raise
        if attempt and attempt.delivery.deferral:
            raise attempt.delivery.deferral
        return result

    vars(run_or_defer)["_bulkheads_defers"] = True
    return run_or_defer


class _TaskDelivery(Delivery):
    interrupts = (SoftTimeLimitExceeded,)

    def __init__(self, task: Any, request: dict[str, Any], envelope: Envelope, body: bytes) -> None:
        self._app, self._envelope, self._body = task.app, envelope, body
        if envelope.delays_in_broker:
            self.lateness = 1.0  # Its delays are whole seconds.
        eta, route = request.get("eta"), request["delivery_info"]
        # A sender that never imported this module leaves no time, and its task does not wait at first.
        due = max(read_number(request, DUE), datetime.fromisoformat(eta).timestamp() if eta else 0) or None
        super().__init__(f"{task.name}[{request['id']}]", due, request)

        self._as_sent = request.get(AS_SENT) or [eta, route["exchange"], route["routing_key"]]
        eta, exchange, routing_key = self._as_sent
        added = (*NOTES, AS_SENT, *DEAD_LETTER_HEADERS) if self.was_deferred else ()
        self.request_as_sent = {
            **{name: each for name, each in request.items() if not name.startswith(added)},
            "eta": eta,
            "delivery_info": {**route, "exchange": exchange, "routing_key": routing_key},
        }

    def send_back(self, delay: float) -> None:
        notes = {**self.notes, DUE: time.time() + delay, AS_SENT: self._as_sent}
        self._envelope.send(self._app, self._body, notes, delay)


before_task_publish.connect(_note_when_sent)
task_received.connect(_on_received)
