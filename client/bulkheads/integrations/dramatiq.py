"""At most N of a Dramatiq actor at once, on all workers. It needs the extra `dramatiq`."""

import functools
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Unpack

from dramatiq import Actor, Broker, Message, MessageProxy, Middleware, get_broker
from dramatiq.asyncio import EventLoopThread
from dramatiq.middleware import Interrupt, SkipMessage, TimeLimit
from dramatiq.worker import WorkerThread

from bulkheads import Limiter
from bulkheads.integrations._jobs.delivery import DUE, NOTES, Delivery, read_number
from bulkheads.integrations._jobs.limit import (
    SENT_BACK,
    STILL_HERE,
    Attempt,
    current_attempt,
    limiter,
    limits_in,
)
from bulkheads.integrations._jobs.options import JobOptions

__all__ = ["BulkheadMiddleware", "limit"]

# The message whose actor this worker's thread is about to call; and whether its last one was deferred.
_message: ContextVar[MessageProxy | None] = ContextVar("bulkheads.dramatiq.message", default=None)
_was_deferred: ContextVar[bool] = ContextVar("bulkheads.dramatiq.was_deferred", default=False)


def limit[F: Callable[..., Any]](
    bulkhead: Limiter | str, /, **options: Unpack[JobOptions]
) -> Callable[[F], F]:
    """Make an actor hold a permit while it runs. Put it below `@dramatiq.actor`, and add BulkheadMiddleware.

    A message whose turn does not come within `timeout` goes back to the broker, keeps its place, and spends
    no retry. Past `deadline` it fails with BulkheadTimeoutError. The other options are `guard`'s.
    """
    return limiter(bulkhead, options, _current_attempt)


class BulkheadMiddleware(Middleware):
    """Lets `limit` send messages back to the broker. Its place among the other middleware does not matter."""

    def before_worker_boot(self, broker: Broker, worker: object) -> None:
        logging.getLogger("dramatiq.worker.WorkerThread").addFilter(_is_not_about_a_deferral)

    def after_declare_actor(self, broker: Broker, actor: Actor[Any, Any]) -> None:
        if limits_in(actor.fn) and not hasattr(actor.fn, "_bulkheads_defers"):
            actor.fn = _deferring(actor)

    def before_enqueue(self, broker: Broker, message: Message[Any], delay: int | None) -> None:
        # A delayed message passes here again when it is due. Its own timestamp stays that of its creation.
        message.options[DUE] = time.time()

    def before_process_message(self, broker: Broker, message: MessageProxy) -> None:
        _message.set(message)
        _was_deferred.set(False)

    def after_process_message(self, broker: Broker, message: MessageProxy, **_: Any) -> None:
        _message.set(None)

    def after_skip_message(self, broker: Broker, message: MessageProxy) -> None:
        _message.set(None)


def _deferring(actor: Actor[Any, Any]) -> Callable[..., Any]:
    """The actor's function, so that a deferral ends its delivery whatever its decorators do."""
    function, limits = actor.fn, limits_in(actor.fn)

    @functools.wraps(function)
    def deliver(*args: Any, **kwargs: Any) -> Any:
        message = _message.get()
        if message is None or message.actor_name != actor.actor_name:
            return function(*args, **kwargs)
        _message.set(None)
        delivery, result = _MessageDelivery(actor, message), STILL_HERE
        while result is STILL_HERE:
            result = Attempt(delivery, limits).run(lambda: function(*args, **kwargs), args, kwargs)
        if result is not SENT_BACK:
            return result
        # A skip reaches neither retries, callbacks nor pipelines, but Results would store None for it.
        message.options["store_results"] = False
        _was_deferred.set(True)
        raise SkipMessage("deferred by its bulkhead")

    vars(deliver)["_bulkheads_defers"] = True
    return deliver


class _MessageDelivery(Delivery):
    interrupts = (Interrupt,)
    lateness = 1.0  # An idle worker looks at each of its queues about once a second.

    def __init__(self, actor: Actor[Any, Any], message: MessageProxy) -> None:
        self._actor, self._message, self._thread = actor, message, threading.get_ident()
        due = read_number(message.options, DUE) or message.message_timestamp / 1000
        # A retry begins a wait of its own.
        notes = {name: message.options.pop(name) for name in NOTES if name in message.options}
        label = f"{actor.actor_name}[{message.message_id}]"
        super().__init__(label, None if _overtakes(actor.priority) else due, notes)

    def send_back(self, delay: float) -> None:
        self._actor.broker.enqueue(
            self._message.copy(options=self.notes), delay=math.ceil(delay * 1000) or None
        )

    @contextmanager
    def outside_time_limit(self) -> Iterator[None]:
        time_limits: list[Any] = [
            each for each in self._actor.broker.middleware if isinstance(each, TimeLimit)
        ]
        for middleware in time_limits:
            middleware.manager.remove_timeout(self._thread)
        try:
            yield
        finally:
            for middleware in time_limits:
                usual = self._actor.options.get("time_limit", middleware.time_limit)
                middleware.manager.add_timeout(self._thread, self._message.options.get("time_limit") or usual)


def _overtakes(priority: int) -> bool:
    """Whether this worker has a message ready that it will always put after those of this priority."""
    thread = threading.current_thread()
    ready = thread.work_queue.queue[:] if isinstance(thread, WorkerThread) else []
    return any(item.priority > priority for item in ready)


def _current_attempt() -> Attempt | None:
    attempt = current_attempt.get()
    thread = threading.current_thread()
    if attempt is None and isinstance(thread, WorkerThread | EventLoopThread):
        broker = thread.broker if isinstance(thread, WorkerThread) else get_broker()
        if not any(isinstance(middleware, BulkheadMiddleware) for middleware in broker.middleware):
            raise RuntimeError("limit needs its middleware: call broker.add_middleware(BulkheadMiddleware())")
    return attempt


def _is_not_about_a_deferral(record: logging.LogRecord) -> bool:
    """Dramatiq warns of each skipped message, which would be a line for each deferral."""
    return not (_was_deferred.get() and record.msg == "Message %s was skipped.")
