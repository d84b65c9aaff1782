"""Running a generator's steps under one permit, in whichever thread or task takes each."""

import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from bulkheads.api import abandoned, blocks
from bulkheads.api.arguments import Args, Function, Kwargs
from bulkheads.api.permit import Permit
from bulkheads.waiting.ticket import Ticket


def _enter_step(ticket: Ticket) -> blocks.OpenBlock:
    owner = blocks.current_owner()
    return blocks.open_block(ticket, owner, blocks.enclosing(owner), None)


@contextmanager
def inside(permit: Permit) -> Iterator[None]:
    """Make the running code a block of a permit that is already held. It must not enclose a `yield`."""
    step = _enter_step(_ticket_of(permit))
    try:
        yield
    finally:
        blocks.close_block(step)


def limit_generator(
    function: Function, take: Callable[[Args, Kwargs], Permit], *, pauses_first: bool = False
) -> Function:
    """The same generator function, holding the permit that `take` gives from its first step to its end.

    With `pauses_first` it yields one None before that step, so that closing it from then on releases.
    """

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        permit = take(args, kwargs)
        ticket = _ticket_of(permit)
        try:
            watch = abandoned.watch_steps(ticket)
            steps = function(*args, **kwargs)
            resume, value = _pause if pauses_first else steps.send, None
            while True:
                step, watch.unread_since = _enter_step(ticket), math.inf
                try:
                    item = resume(value)
                except StopIteration as end:
                    return end.value
                finally:
                    blocks.close_block(step)
                    watch.unread_since = monotonic()
                try:
                    resume, value = steps.send, (yield item)
                except BaseException as thrown:
                    resume, value = steps.throw, thrown
        finally:
            permit.release()
            abandoned.forget(ticket)

    return generator


def limit_async_generator(
    function: Function, take: Callable[[Args, Kwargs], Awaitable[Permit]], *, pauses_first: bool = False
) -> Function:
    """`limit_generator` for an async generator function."""

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        permit = await take(args, kwargs)
        ticket = _ticket_of(permit)
        try:
            watch = abandoned.watch_steps(ticket)
            steps = function(*args, **kwargs)
            resume, value = _pause_async if pauses_first else steps.asend, None
            while True:
                step, watch.unread_since = _enter_step(ticket), math.inf
                try:
                    item = await resume(value)
                except StopAsyncIteration:
                    return
                finally:
                    blocks.close_block(step)
                    watch.unread_since = monotonic()
                try:
                    resume, value = steps.asend, (yield item)
                except BaseException as thrown:
                    resume, value = steps.athrow, thrown
        except GeneratorExit:
            permit.release()  # A generator that is being collected may not await.
            raise
        finally:
            abandoned.forget(ticket)
            await permit.release_async()

    return async_generator


def _ticket_of(permit: Permit) -> Ticket:
    assert permit._ticket is not None
    return permit._ticket


def _pause(_: object) -> None:
    pass


async def _pause_async(_: object) -> None:
    pass
