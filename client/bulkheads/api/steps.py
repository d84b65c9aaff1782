"""Running a generator's steps under one permit, in whichever thread or task takes each."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any

from bulkheads.api import abandoned, blocks
from bulkheads.api.arguments import Args, Function, Kwargs
from bulkheads.api.permit import Permit
from bulkheads.waiting.ticket import Ticket


def enter_step(permit: Permit) -> blocks.OpenBlock:
    """Make the running code a block of a permit that is already held. Close it before any `yield`."""
    owner = blocks.current_owner()
    return blocks.open_block(_ticket_of(permit), owner, blocks.enclosing(owner), None)


@contextmanager
def inside(permit: Permit) -> Iterator[None]:
    """`enter_step` as a `with` block, for where a microsecond does not matter."""
    step = enter_step(permit)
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
        try:
            watch = abandoned.watch_steps(_ticket_of(permit))
            steps = function(*args, **kwargs)
            resume, value = _pause if pauses_first else steps.send, None
            while True:
                step = enter_step(permit)
                try:
                    with watch:
                        item = resume(value)
                except StopIteration as end:
                    return end.value
                finally:
                    blocks.close_block(step)
                try:
                    resume, value = steps.send, (yield item)
                except BaseException as thrown:
                    resume, value = steps.throw, thrown
        finally:
            permit.release()
            abandoned.forget(_ticket_of(permit))

    return generator


def limit_async_generator(
    function: Function, take: Callable[[Args, Kwargs], Awaitable[Permit]], *, pauses_first: bool = False
) -> Function:
    """`limit_generator` for an async generator function."""

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        permit = await take(args, kwargs)
        try:
            watch = abandoned.watch_steps(_ticket_of(permit))
            steps = function(*args, **kwargs)
            resume, value = _pause_async if pauses_first else steps.asend, None
            while True:
                step = enter_step(permit)
                try:
                    with watch:
                        item = await resume(value)
                except StopAsyncIteration:
                    return
                finally:
                    blocks.close_block(step)
                try:
                    resume, value = steps.asend, (yield item)
                except BaseException as thrown:
                    resume, value = steps.athrow, thrown
        except GeneratorExit:
            permit.release()  # A generator that is being collected may not await.
            raise
        finally:
            abandoned.forget(_ticket_of(permit))
            await permit.release_async()

    return async_generator


def _ticket_of(permit: Permit) -> Ticket:
    assert permit._ticket is not None
    return permit._ticket


def _pause(_: object) -> None:
    pass


async def _pause_async(_: object) -> None:
    pass
