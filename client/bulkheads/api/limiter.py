"""The interface that `Bulkhead` and `LocalBulkhead` share."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Unpack, overload

from bulkheads.api.guard import wrap
from bulkheads.api.options import GuardOptions, call_maker
from bulkheads.api.permit import AcquiredPermit, Permit
from bulkheads.api.policy import Policy
from bulkheads.spec import Duration
from bulkheads.status import Status
from bulkheads.waiting.call import PLAIN, Call, CallOptions
from bulkheads.waiting.ticket import Gate

OnLost = Callable[[Permit], object]


class Limiter(ABC):
    """A bulkhead of either kind. One object serves any number of threads, tasks and event loops."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    @property
    @abstractmethod
    def name(self) -> str: ...

    def permit(self, **options: Unpack[CallOptions]) -> Permit:
        """A permit for one `with` or `async with` block, which waits for it or raises a BulkheadError.

        Options: `timeout` (seconds in the queue; None takes `queueTimeout`), `key`, `weight`, `priority`,
        `cost`, `label`, `context` and `cancel_on_lost`.
        """
        caller = sys._getframe(1)
        return Permit(self, Call(**options) if options else PLAIN, (caller.f_code, caller.f_lasti))

    def acquire(self, **options: Unpack[CallOptions]) -> Permit:
        """Wait for a permit, which the caller must `release()`. It takes the options of `permit()`."""
        return self._unscoped_permit(options)._take()

    async def acquire_async(self, **options: Unpack[CallOptions]) -> Permit:
        """`acquire()` for asyncio."""
        return await self._unscoped_permit(options)._take_async()

    def _unscoped_permit(self, options: CallOptions) -> AcquiredPermit:
        caller = sys._getframe(2)
        return AcquiredPermit(self, Call(**options) if options else PLAIN, (caller.f_code, caller.f_lasti))

    @overload
    def guard[F: Callable[..., Any]](self, function: F, /, **options: Unpack[GuardOptions]) -> F: ...

    @overload
    def guard[F: Callable[..., Any]](self, /, **options: Unpack[GuardOptions]) -> Callable[[F], F]: ...

    def guard(self, function: Any = None, /, **options: Unpack[GuardOptions]) -> Any:
        """Decorate a plain, async or generator function so that each call holds a permit.

        A generator holds it from its first step to its end. If the function returns work that is still to
        be done, the permit lasts until that ends, or else the call raises TypeError.

        The options are those of `permit()`. All but `context` and `cancel_on_lost` may be functions of
        the call's arguments.
        """
        if function is not None:
            return wrap(self, function, options)
        call_maker(options)
        return partial(wrap, self, options=options)

    @abstractmethod
    def status(self) -> Status:
        """The limits and their use, now."""

    @abstractmethod
    async def status_async(self) -> Status:
        """`status()` for asyncio."""

    @abstractmethod
    def wait_ready(self, timeout: Duration | None = None) -> Status:
        """Wait until the bulkhead exists and admits calls, for `timeout` seconds or for ever.

        When the time is up, it raises the error that a call would get.
        """

    @abstractmethod
    async def wait_ready_async(self, timeout: Duration | None = None) -> Status:
        """`wait_ready()` for asyncio."""

    @abstractmethod
    def _gate(self) -> Gate: ...
