"""The decorator, and a delivery's way through it."""

import functools
import inspect
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import CoroutineType
from typing import Any, cast

from bulkheads.api import blocks
from bulkheads.api.arguments import Args, Function, Kwargs, signature_of
from bulkheads.api.options import MAY_BE_FUNCTIONS, GuardOptions, call_maker
from bulkheads.api.permit import AcquiredPermit
from bulkheads.errors import BulkheadRejectedError, BulkheadTimeoutError
from bulkheads.integrations._jobs.decorators import layers_of
from bulkheads.integrations._jobs.delivery import BROKER_RETRY_PAUSE, Deferral, Delivery, needs_attention
from bulkheads.integrations._jobs.options import JobOptions, Policy, read_options
from bulkheads.integrations._jobs.turn import Turn
from bulkheads.waiting.call import Call

SENT_BACK = "bulkheads: sent back"
STILL_HERE = "bulkheads: still here"
"""What `Attempt.run` returns for a job that did not run: its broker has it, or did not take it."""

current_attempt: ContextVar[Attempt | None] = ContextVar("bulkheads.jobs", default=None)


def limiter[F: Callable[..., Any]](
    bulkhead: object, options: JobOptions, find: Callable[[], Attempt | None] = current_attempt.get
) -> Callable[[F], F]:
    """The decorator for one queue. `find` gives the attempt that the calling thread or task is making."""
    policy = read_options(bulkhead, options)

    def decorate(function: F) -> F:
        return cast(F, Limit(policy, function, find).wrapper)

    return decorate


def limits_in(entry: object) -> dict[Limit, Args]:
    """The limits of what a queue calls, outermost first, with the arguments that are bound on the way."""
    found: dict[Limit, Args] = {}
    bound: Args = ()
    for layer in layers_of(entry):
        if inspect.ismethod(layer):
            bound = (layer.__self__, *bound)
        # functools.wraps copies the attribute to the decorators above.
        elif isinstance(limit := getattr(layer, "_bulkheads_limit", None), Limit) and limit.wrapper is layer:
            found[limit] = bound
    return found


class Limit:
    def __init__(self, policy: Policy, function: Function, find: Callable[[], Attempt | None]) -> None:
        if not inspect.isfunction(function):
            raise TypeError(
                f"limit goes on the function, below the queue's own decorator, not on {function!r:.60}"
            )
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{function.__qualname__} is a generator, which a job queue would never run")
        self.policy, self._function, self._find = policy, function, find
        self.make_call = call_maker(policy.call_options, function)
        self.reads_arguments = any(callable(policy.call_options.get(name)) for name in MAY_BE_FUNCTIONS)
        self.takes_permit_early = not inspect.iscoroutinefunction(function)
        """Whether a worker takes the permit before anything of the job runs, its hooks and decorators too."""
        self.early_permits: dict[AcquiredPermit, bool] = {}
        """Those that no call has taken up yet. Popping one is atomic."""

        # With no broker to go back to, a call waits where it is.
        timeout = None if policy.deadline == math.inf else policy.deadline
        options: GuardOptions = {**policy.call_options, "timeout": timeout}
        self._direct = policy.bulkhead.guard(function, **options)
        self.wrapper = functools.wraps(function)(self._make_wrapper())
        # Celery checks a call's arguments against the signature.
        vars(self.wrapper).update(__signature__=signature_of(function), _bulkheads_limit=self)

    def _make_wrapper(self) -> Function:
        def plain(*args: Any, **kwargs: Any) -> Any:
            attempt = self._find()
            if attempt and attempt.claim(self):
                with attempt.reclaimable():
                    call = self.make_call(args, kwargs)
                    permit = attempt.early_permit(self, call) or attempt.turn(self, call).take()
            elif attempt or not (permit := self._early_permit_of_another_thread(args, kwargs)):
                return self._direct(*args, **kwargs)
            with _inside(permit):
                return self._refuse_coroutine(self._function(*args, **kwargs))

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            attempt = self._find()
            if not (attempt and attempt.claim(self)):
                return await self._direct(*args, **kwargs)
            with attempt.reclaimable():
                permit = await attempt.turn(self, self.make_call(args, kwargs)).take_async()
            with _inside(permit):
                return await self._function(*args, **kwargs)

        return coroutine if inspect.iscoroutinefunction(self._function) else plain

    def _early_permit_of_another_thread(self, args: Args, kwargs: Kwargs) -> Any:
        """A decorator may run the job in a thread of its own, which must not wait for the job's own slot."""
        if self.early_permits:
            call = self.make_call(args, kwargs)
            for permit in list(self.early_permits):
                if _is_alike(permit._call, call) and self.early_permits.pop(permit, False):
                    return permit
            self.takes_permit_early = self.takes_permit_early and not self.reads_arguments
        return None

    def _refuse_coroutine(self, result: object) -> object:
        if type(result) is CoroutineType:
            result.close()
            raise TypeError(
                f"{self._function!r:.80} is a plain function that returned a coroutine, which would run "
                "without its permit: put limit directly on the async function"
            )
        return result


class Attempt:
    """`limits` are those of the job, from `limits_in`."""

    def __init__(self, delivery: Delivery, limits: dict[Limit, Args]) -> None:
        self.delivery, self._limits = delivery, limits
        self._claimed: set[Limit] = set()
        self._early: dict[Limit, AcquiredPermit | BulkheadTimeoutError] = {}
        self._last_turn: tuple[Limit, Call] | None = None

    def run(self, job: Callable[[], Any], args: Sequence[Any], kwargs: Kwargs) -> Any:
        """Returns what the job does, or else SENT_BACK or STILL_HERE. `args` are those of the message."""
        token = current_attempt.set(self)
        try:
            self._take_permits_early(args, kwargs)
            result = job()
        except Exception, Deferral:
            if not self.delivery.deferral:
                raise
        finally:
            current_attempt.reset(token)
            self._release_early_permits()
        if not self.delivery.deferral:
            return result
        if self.delivery.go_back():
            return SENT_BACK
        with self.delivery.outside_time_limit(), suppress(*self.delivery.interrupts):
            time.sleep(BROKER_RETRY_PAUSE)
        self.delivery.deferral = None
        return STILL_HERE

    def claim(self, limit: Limit) -> bool:
        """Whether this call is the job itself. Calls from its body are not, nor are later repeats."""
        if limit in self._claimed or limit not in self._limits:
            return False
        self._claimed.add(limit)
        return True

    @contextmanager
    def reclaimable(self) -> Iterator[None]:
        """The body has yet to begin, so a decorator that calls the job again gets another turn."""
        try:
            yield
        except Deferral:
            self._claimed.clear()
            raise

    def turn(self, limit: Limit, call: Call) -> Turn:
        self._last_turn = limit, call
        return Turn(limit.policy, self.delivery, call)

    def foreseeable(self, args: Sequence[Any], kwargs: Kwargs) -> Limit | None:
        """The limit that deferred the job, if its message's arguments were enough to tell its options."""
        assert self._last_turn
        limit, call = self._last_turn
        with suppress(Exception):
            if _is_alike(call, limit.make_call((*self._limits[limit], *args), kwargs)):
                return limit
        return None

    def early_permit(self, limit: Limit, call: Call) -> AcquiredPermit | None:
        permit = self._early.pop(limit, None)
        if isinstance(permit, BulkheadTimeoutError):
            raise permit
        if permit is None or not limit.early_permits.pop(permit, False):
            return None
        if _is_alike(permit._call, call):
            return permit
        # The options depend on what the job's hooks or decorators do.
        limit.takes_permit_early = False
        permit.release()
        self._release_early_permits()
        return None

    def _take_permits_early(self, args: Sequence[Any], kwargs: Kwargs) -> None:
        """It leaves to the wrappers what it cannot be sure of, and failures, which belong inside the job."""
        for limit, bound in self._limits.items():
            if not limit.takes_permit_early:
                return
            try:
                call = limit.make_call((*bound, *args), kwargs)
            except Exception:
                return
            try:
                self._early[limit] = permit = self.turn(limit, call).take()
            except BulkheadTimeoutError as past_deadline:
                self._early[limit] = past_deadline
                return
            except Deferral as deferral:
                never_fits = isinstance(deferral.error, BulkheadRejectedError) and needs_attention(
                    deferral.error
                )
                if never_fits and limit.reads_arguments:
                    self.delivery.deferral = None
                    return
                raise
            limit.early_permits[permit] = True

    def _release_early_permits(self) -> None:
        while self._early:
            limit, permit = self._early.popitem()
            if isinstance(permit, AcquiredPermit) and limit.early_permits.pop(permit, False):
                permit.release()


def _is_alike(own: Call, other: Call) -> bool:
    is_same = all(
        getattr(own, name) == getattr(other, name) for name in ("key", "weight", "priority", "cost")
    )
    return is_same and other.label in (None, own.label)


@contextmanager
def _inside(permit: AcquiredPermit) -> Iterator[None]:
    """Makes it the current permit, and then releases it."""
    assert permit._ticket
    with permit:
        owner = blocks.current_owner()
        block = blocks.open_block(permit._ticket, owner, blocks.enclosing(owner), None)
        try:
            yield
        finally:
            blocks.close_block(block)
