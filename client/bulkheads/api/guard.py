"""Wrapping a function of any kind in a permit."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Generator
from types import CodeType, CoroutineType
from typing import Any

from bulkheads.api import blocks
from bulkheads.api.arguments import Function
from bulkheads.api.options import GuardOptions, call_maker
from bulkheads.api.permit import AcquiredPermit, Permit
from bulkheads.api.policy import PermitSource


def wrap(source: PermitSource, function: Function, options: GuardOptions) -> Function:
    if not callable(function) or isinstance(function, staticmethod | type):
        raise TypeError(
            f"guard goes directly on a function, not on {function!r:.60}; give its options by keyword"
        )
    make_call = call_maker(options, function)
    body = (
        function
        if inspect.isroutine(function) or isinstance(function, functools.partial)
        else type(function).__call__
    )
    code: CodeType = getattr(inspect.unwrap(body), "__code__", None) or wrap.__code__
    site = (code, -1)

    def plain(*args: Any, **kwargs: Any) -> Any:
        with Permit(source, make_call(args, kwargs), site):
            result = function(*args, **kwargs)
        if type(result) is CoroutineType:
            result.close()
            raise TypeError(
                f"{function!r:.80} is a plain function that returned a coroutine, which would run without "
                "its permit: put guard directly on the async function"
            )
        return result

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        async with Permit(source, make_call(args, kwargs), site):
            return await function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with AcquiredPermit(source, make_call(args, kwargs), site)._take() as permit:
            steps = function(*args, **kwargs)
            resume, value = steps.send, None
            while True:
                step = _open_step(permit)
                try:
                    item = resume(value)
                except StopIteration as end:
                    return end.value
                finally:
                    blocks.close_block(step)
                try:
                    resume, value = steps.send, (yield item)
                except BaseException as thrown:
                    resume, value = steps.throw, thrown

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        async with await AcquiredPermit(source, make_call(args, kwargs), site)._take_async() as permit:
            steps = function(*args, **kwargs)
            resume, value = steps.asend, None
            while True:
                step = _open_step(permit)
                try:
                    item = await resume(value)
                except StopAsyncIteration:
                    return
                finally:
                    blocks.close_block(step)
                try:
                    resume, value = steps.asend, (yield item)
                except BaseException as thrown:
                    resume, value = steps.athrow, thrown

    wrapper: Function = plain
    if inspect.iscoroutinefunction(body):
        wrapper = coroutine
    elif inspect.isasyncgenfunction(body):
        wrapper = async_generator
    elif inspect.isgeneratorfunction(body):
        wrapper = generator
    return functools.wraps(function)(wrapper)


def _open_step(permit: Permit) -> blocks.OpenBlock:
    """Make a block of one step of a generator, for whichever thread or task takes that step."""
    assert permit._ticket is not None
    owner = blocks.current_owner()
    return blocks.open_block(permit._ticket, owner, blocks.enclosing(owner), None)
