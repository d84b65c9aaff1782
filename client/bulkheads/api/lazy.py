"""Results whose work is still to be done: a guard's permit goes with each, or the call is refused."""

import asyncio
import concurrent.futures
import contextlib
import itertools
from collections.abc import AsyncGenerator, Awaitable, Coroutine, Generator
from enum import Enum, auto
from functools import lru_cache
from types import CoroutineType
from typing import Any, NoReturn

from bulkheads.api.arguments import Function
from bulkheads.api.permit import Permit
from bulkheads.api.steps import inside, limit_async_generator, limit_generator


class Lazy(Enum):
    GENERATOR = auto()
    ITERATOR = auto()
    THREAD_FUTURE = auto()
    COROUTINE = auto()
    ASYNC_GENERATOR = auto()
    ASYNCIO_FUTURE = auto()
    CUSTOM_COROUTINE = auto()
    """Such as aiohttp's request, which is also a context manager. A wrapper would lose that."""
    OTHER_AWAITABLE = auto()
    CONTEXT_MANAGER = auto()


_BUILT_IN_ITERATORS: tuple[Any, ...] = (
    *(map, filter, zip, enumerate, type(iter(int, 1))),
    *(each for each in vars(itertools).values() if isinstance(each, type) and hasattr(each, "__next__")),
)
_CONTEXT_MANAGERS = (contextlib._GeneratorContextManager, contextlib._AsyncGeneratorContextManager)
_CLASSES: dict[Lazy, type | tuple[type, ...]] = {
    Lazy.GENERATOR: Generator,
    Lazy.ITERATOR: _BUILT_IN_ITERATORS,
    Lazy.THREAD_FUTURE: concurrent.futures.Future,
    Lazy.COROUTINE: CoroutineType,
    Lazy.ASYNC_GENERATOR: AsyncGenerator,
    Lazy.ASYNCIO_FUTURE: asyncio.Future,
    Lazy.CUSTOM_COROUTINE: Coroutine,
    Lazy.OTHER_AWAITABLE: Awaitable,
    Lazy.CONTEXT_MANAGER: _CONTEXT_MANAGERS,
}

NOT_STARTED = {Lazy.COROUTINE, Lazy.ASYNC_GENERATOR}
"""What an async function returns. It can wait for its permit when it is first awaited."""
WITHOUT_A_LOOP = {Lazy.GENERATOR, Lazy.ITERATOR, Lazy.THREAD_FUTURE}


def kind_of(result_type: type) -> Lazy | None:
    return next((kind for kind, classes in _CLASSES.items() if issubclass(result_type, classes)), None)


# Not as a decorator, whose type hints would refuse a class as the argument.
kind_of = lru_cache(maxsize=1024)(kind_of)


class GuardPermit(Permit):
    """A guarded call's permit. Once it is kept, the end of its block does not release it."""

    is_kept = False

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if not self.is_kept:
            self.release()
        self._close_block()

    def __aexit__(self, kind: object, error: object, traceback: object) -> Coroutine[Any, Any, None]:
        return self._end_block() if self.is_kept else Permit.__aexit__(self, kind, error, traceback)

    async def release_async(self) -> None:
        await Permit.__aexit__(self, None, None, None)

    async def _end_block(self) -> None:
        self._close_block()


def cover(function: Function, result: Any, permit: GuardPermit) -> Any:
    """What to return for the function's result, so that the permit lasts until its work ends."""

    async def held(*_: object) -> Permit:
        return permit

    match kind := kind_of(type(result)):
        case Lazy.GENERATOR | Lazy.ITERATOR:
            steps = result if kind is Lazy.GENERATOR else (item for item in result)
            result = limit_generator(lambda: steps, lambda *_: permit, pauses_first=True)()
            next(result)
        case Lazy.ASYNC_GENERATOR:
            steps = result
            result = limit_async_generator(lambda: steps, held, pauses_first=True)()
            with contextlib.suppress(StopIteration):
                result.asend(None).send(None)  # The pause awaits nothing.
        case Lazy.THREAD_FUTURE | Lazy.ASYNCIO_FUTURE:
            result.add_done_callback(lambda _: permit.release())
        case Lazy.COROUTINE:
            result = _await_with_kept(function, result, permit)
        case Lazy.CUSTOM_COROUTINE | Lazy.CONTEXT_MANAGER:
            refuse(function, result)
        case _:
            # An async function chose not to await it. Many clients, pools and rows are awaitable too.
            return result
    permit.is_kept = True
    return result


async def await_under(function: Function, work: Coroutine[Any, Any, Any], permit: GuardPermit) -> Any:
    """Take the permit, and only then start the work."""
    with contextlib.closing(work):
        async with permit:
            return cover(function, await work, permit)


async def _await_with_kept(function: Function, work: Coroutine[Any, Any, Any], permit: GuardPermit) -> Any:
    permit.is_kept = False
    try:
        with inside(permit):
            return cover(function, await work, permit)
    finally:
        await permit.__aexit__(None, None, None)


def refuse(function: Function, result: Any) -> NoReturn:
    """Stop the work if that is possible, and say what to guard instead."""
    kind = kind_of(type(result))
    if kind is Lazy.ASYNCIO_FUTURE:
        result.cancel()
    elif isinstance(result, Coroutine):
        result.close()
    if kind is Lazy.CONTEXT_MANAGER:
        advice = "put guard below contextlib's decorator, directly on the generator function"
    elif kind is Lazy.ASYNC_GENERATOR:
        advice = "guard an `async def` that calls the function and yields each item"
    else:
        advice = "guard an `async def` that calls the function and awaits it, or uses it in `async with`"
    name = getattr(function, "__qualname__", None) or f"{function!r:.80}"
    raise TypeError(
        f"{name} returned a {type(result).__name__}, whose work would run without the permit: {advice}"
    )
