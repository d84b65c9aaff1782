"""What the job queues share: when a job waits in its worker, when it goes back, and for how long."""

from __future__ import annotations

import asyncio
import functools
import inspect
import logging
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from bulkheads import (
    Bulkhead,
    BulkheadError,
    BulkheadRejectedError,
    BulkheadTimeoutError,
    Limits,
    LocalBulkhead,
    Reason,
    telemetry,
)
from bulkheads.api.options import GuardOptions
from bulkheads.spec import Duration, check_seconds

F = TypeVar("F", bound=Callable[..., Any])
Function = Callable[..., Any]

# Where a message carries when it was ready to run, and since when it is being turned away (Unix times).
DUE = "bulkheads_due"
SINCE = "bulkheads_since"

# A worker holds a waiting or delayed message unacknowledged; RabbitMQ allows that for 30 minutes.
_LONGEST_STEP = 900.0
_TRIES_PER_WAIT = 10
# A job behind a moving backlog stays away for this share of its wait so far, which bounds what it can lose.
_BUSY_SHARE = 0.1
_BROKER_RETRY_PAUSE = 1.0

log = logging.getLogger("bulkheads.jobs")
_jitter = random.SystemRandom()  # Forked workers, and jobs that seed `random`, must not fall into step.


class JobOptions(GuardOptions, total=False):
    """Those of `guard`, and these. Here `timeout` is 1 s by default, and counts from when the job was due."""

    interval: Duration
    """How long a job first stays away. It grows with the job's wait, and is jittered. Default 0.5 s."""
    max_interval: Duration
    """The most that it grows to. Default 30 s, or `interval` if that is longer."""
    deadline: Duration | None
    """How long after its first try a job that is still turned away fails. Default None: never."""


class Delivery(ABC):
    """One delivery of a job to a worker.

    `due` is when it was ready to run. It is None if that is unknown, or if such jobs overtake others that
    are ready, which their waiting could starve. The job then gets one try and no wait.
    """

    interrupts: tuple[type[Exception], ...] = ()
    """The queue's time limits, which must not be mistaken for a failure of its broker."""
    lateness = 0.0
    """The seconds that the broker adds to any delay."""

    def __init__(self, label: str, entry: Function, due: float | None, since: float | None) -> None:
        self.label = label
        self.due = due
        self.since = time.time() if since is None else since
        self._entry = entry
        self._claimed: set[Function] = set()

    def claim(self, wrapper: Function) -> bool:
        """Whether this call of `wrapper` is the job itself, and not a call from its body."""

        def is_wrapper(function: Function) -> bool:
            return getattr(function, "__func__", function) is wrapper

        if wrapper in self._claimed or not is_wrapper(inspect.unwrap(self._entry, stop=is_wrapper)):
            return False
        self._claimed.add(wrapper)
        return True

    @abstractmethod
    def send_back(self, delay: float) -> None:
        """Have the job delivered again in `delay` seconds, with `since` and with its retries unspent."""

    @abstractmethod
    def leave(self) -> object:
        """Raise or return what ends this delivery as neither a success nor a failure."""

    @abstractmethod
    def stop_waiting(self) -> None:
        """Drop `since` from the job, so that a retry begins a wait of its own."""


@dataclass(frozen=True, slots=True)
class _Policy:
    bulkhead: Bulkhead | LocalBulkhead
    guard_options: dict[str, Any]
    timeout: float
    interval: float
    max_interval: float
    deadline: float

    def delay(self, waited: float, *, busy: bool) -> float:
        longest = min(max(waited * (_BUSY_SHARE if busy else 1), self.interval), self.max_interval)
        return min(_jitter.uniform(longest / 2, longest), self.deadline - waited)


class _Turn:
    """One delivery's tries for a permit."""

    def __init__(self, policy: _Policy, delivery: Delivery) -> None:
        self._policy, self._delivery = policy, delivery
        self._began = time.monotonic()
        # Counting from `due` keeps waits from adding up: whatever is behind this job was due later still.
        now = time.time()
        wait = 0 if delivery.due is None else policy.timeout - max(now - delivery.due, 0)
        wait = min(wait, delivery.since + policy.deadline - now)
        self._ends = self._began + wait
        self.started = False

    def guard(self, body: Function) -> Function:
        timeout = max(self._ends - time.monotonic(), 0)
        return self._policy.bulkhead.guard(body, timeout=timeout, **self._policy.guard_options)

    def start(self) -> None:
        self.started = True
        self._delivery.stop_waiting()

    def handle_refusal(self, error: BulkheadError) -> float | None:
        """Return the seconds until the next try in this worker, or None once the job is sent back."""
        policy, delivery = self._policy, self._delivery
        busy = _is_busy(error)
        if busy and (left := self._ends - time.monotonic()) > 0:
            # The bulkhead's queue has no room. Dramatiq and RQ hand delayed jobs back in bursts, so slots
            # would stand idle between those if all but `maxQueueing` of each burst left at once.
            return min(left, policy.timeout / _TRIES_PER_WAIT)
        waited = max(time.time() - delivery.since, 0)
        if waited >= policy.deadline:
            delivery.stop_waiting()
            raise self._past_deadline(error) from error
        delay = policy.delay(waited, busy=busy)
        if busy and delivery.due is not None and delay <= min(policy.timeout, delivery.lateness):
            # Its timeout has paced it for longer than this, and slots would stand idle while it was late.
            delay = 0
        try:
            delivery.send_back(delay)
        except delivery.interrupts:
            raise
        except Exception as failure:
            log.warning(
                "job %s stays in its worker, as its broker did not take it: %r", delivery.label, failure
            )
            return _BROKER_RETRY_PAUSE
        level = logging.WARNING if _needs_attention(error) else logging.DEBUG
        log.log(level, "job %s is deferred for %.1f s: %s", delivery.label, delay, error)
        wait = time.monotonic() - self._began
        telemetry.emit(telemetry.Outcome(policy.bulkhead.name, "deferred", telemetry.reason_of(error), wait))
        return None

    def _past_deadline(self, last: BulkheadError) -> BulkheadTimeoutError:
        # A bulkhead that is missing or unreachable admits nothing.
        limits = last.limits if isinstance(last, BulkheadRejectedError) else Limits(0)
        error = BulkheadTimeoutError(last.bulkhead, Reason.TIMEOUT, limits)
        error.context = last.context
        error.add_note(f"job {self._delivery.label} passed its deadline of {self._policy.deadline:g} s")
        return error


def _needs_attention(error: BulkheadError) -> bool:
    """Whether it takes a repair or an edit, and not just other jobs' ending, to let the job in."""
    never_fits = (Reason.TOO_HEAVY, Reason.KEY_TOO_HEAVY, Reason.NESTED)
    return not isinstance(error, BulkheadRejectedError) or error.reason in never_fits


def _is_busy(error: BulkheadError) -> bool:
    """Whether a slot may come free at any moment."""
    is_open = isinstance(error, BulkheadRejectedError) and error.limits.max_parallelization > 0
    return is_open and not _needs_attention(error)


def limiter(
    bulkhead: Bulkhead | LocalBulkhead | str, options: JobOptions, find: Callable[[], Delivery | None]
) -> Callable[[F], F]:
    """The decorator for one queue. `find` gives the delivery that the calling thread or task is running."""
    policy = _read_options(bulkhead, options)

    def decorate(function: F) -> F:
        return cast(F, _wrap(function, policy, find))

    return decorate


def _read_options(bulkhead: object, options: JobOptions) -> _Policy:
    if isinstance(bulkhead, str):
        bulkhead = Bulkhead(bulkhead)
    if not isinstance(bulkhead, Bulkhead | LocalBulkhead):
        raise TypeError(f'limit takes a bulkhead or its name, as in @limit("reports"), not {bulkhead!r:.60}')
    if unknown := options.keys() - JobOptions.__annotations__:
        raise TypeError(
            f"unknown option {min(unknown)!r}: limit takes {', '.join(JobOptions.__annotations__)}"
        )
    rest: dict[str, Any] = dict(options)

    def step(name: str, default: float, least: float) -> float:
        given = rest.pop(name, None)
        seconds = default if given is None else check_seconds(name, given)
        if not least <= seconds <= _LONGEST_STEP:
            raise ValueError(f"{name} must be from {least:g} to {_LONGEST_STEP:g} seconds, not {seconds:g}")
        return seconds

    timeout = step("timeout", 1.0, least=0)
    interval = step("interval", 0.5, least=0.01)
    max_interval = step("max_interval", max(30.0, interval), least=interval)
    deadline = rest.pop("deadline", None)
    deadline = float("inf") if deadline is None else check_seconds("deadline", deadline)
    bulkhead.guard(**rest)  # Checks the rest now, and not in the first job.
    return _Policy(bulkhead, rest, timeout, interval, max_interval, deadline)


def _wrap(function: Function, policy: _Policy, find: Callable[[], Delivery | None]) -> Function:
    if not inspect.isfunction(function):
        raise TypeError(
            f"limit goes on the function, below the queue's own decorator, not on {function!r:.60}"
        )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{function.__qualname__} is a generator, which a job queue would never run")
    # With no broker to go back to, a call waits where it is.
    timeout = None if policy.deadline == float("inf") else policy.deadline
    direct = policy.bulkhead.guard(function, timeout=timeout, **policy.guard_options)

    def plain(*args: Any, **kwargs: Any) -> Any:
        delivery = find()
        if not (delivery and delivery.claim(plain)):
            return direct(*args, **kwargs)
        turn = _Turn(policy, delivery)

        @functools.wraps(function)
        def body(*args: Any, **kwargs: Any) -> Any:
            turn.start()
            return function(*args, **kwargs)

        while True:
            try:
                return turn.guard(body)(*args, **kwargs)
            except BulkheadError as error:
                if turn.started:
                    raise
                pause = turn.handle_refusal(error)
            if pause is None:
                return delivery.leave()
            time.sleep(pause)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        delivery = find()
        if not (delivery and delivery.claim(coroutine)):
            return await direct(*args, **kwargs)
        turn = _Turn(policy, delivery)

        @functools.wraps(function)
        async def body(*args: Any, **kwargs: Any) -> Any:
            turn.start()
            return await function(*args, **kwargs)

        while True:
            try:
                return await turn.guard(body)(*args, **kwargs)
            except BulkheadError as error:
                if turn.started:
                    raise
                pause = await asyncio.to_thread(turn.handle_refusal, error)  # The broker's client blocks.
            if pause is None:
                return delivery.leave()
            await asyncio.sleep(pause)

    wrapper: Any = functools.wraps(function)(coroutine if inspect.iscoroutinefunction(function) else plain)
    wrapper.__signature__ = inspect.signature(function)  # Celery checks a call's arguments against it.
    return wrapper  # type: ignore[no-any-return]
