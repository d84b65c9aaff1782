"""Wrapping a function of any kind in a permit."""

import functools
import inspect
from asyncio import _get_running_loop
from inspect import iscoroutinefunction
from typing import Any

from bulkheads.api import lazy
from bulkheads.api.arguments import Args, Function, Kwargs
from bulkheads.api.lazy import GuardPermit, kind_of
from bulkheads.api.options import GuardOptions, call_maker
from bulkheads.api.permit import AcquiredPermit
from bulkheads.api.policy import PermitSource
from bulkheads.api.steps import limit_async_generator, limit_generator

_MOST_LAYERS = 100


def wrap(source: PermitSource, function: Function, options: GuardOptions) -> Function:
    if not callable(function) or isinstance(function, staticmethod | type):
        raise TypeError(
            f"guard goes directly on a function, not on {function!r:.60}; give its options by keyword"
        )
    make_call = call_maker(options, function)
    bodies = _bodies(function)
    site = (getattr(bodies[-1], "__code__", None) or wrap.__code__, -1)
    is_known_async = False

    def unscoped(args: Args, kwargs: Kwargs) -> AcquiredPermit:
        return AcquiredPermit(source, make_call(args, kwargs), site)

    def plain(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_known_async
        with GuardPermit(source, make_call(args, kwargs), site) as permit:
            result = function(*args, **kwargs)
            if (kind := kind_of(type(result))) is None:
                return result
            if may_be_async and kind in lazy.NOT_STARTED:
                is_known_async = True
            elif kind not in lazy.WITHOUT_A_LOOP:
                # Later calls would wait here for its permit, and so block the loop that it needs.
                lazy.refuse(function, result)
            return lazy.cover(function, result, permit)

    def decorated_async(*args: Any, **kwargs: Any) -> Any:
        """The decorator may pass the coroutine on, or may run it itself, which it can only outside a loop."""
        if not (is_known_async or _get_running_loop()):
            return plain(*args, **kwargs)
        call = make_call(args, kwargs)
        result = function(*args, **kwargs)
        if (kind := kind_of(type(result))) not in lazy.NOT_STARTED:
            lazy.refuse(function, result)
        if kind is lazy.Lazy.COROUTINE:
            return lazy.await_under(function, result, GuardPermit(source, call, site))
        permit = AcquiredPermit(source, call, site)
        return limit_async_generator(lambda: result, lambda *_: permit._take_async())()

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        async with GuardPermit(source, make_call(args, kwargs), site) as permit:
            result = await function(*args, **kwargs)
            return result if kind_of(type(result)) is None else lazy.cover(function, result, permit)

    may_be_async = any(iscoroutinefunction(body) or inspect.isasyncgenfunction(body) for body in bodies)
    wrapper: Function = decorated_async if may_be_async else plain
    if is_async(function):
        wrapper = coroutine
    elif inspect.isasyncgenfunction(bodies[0]):
        wrapper = limit_async_generator(function, lambda args, kwargs: unscoped(args, kwargs)._take_async())
    elif inspect.isgeneratorfunction(bodies[0]):
        wrapper = limit_generator(function, lambda args, kwargs: unscoped(args, kwargs)._take())
    return functools.wraps(function)(wrapper)


def is_async(function: Function) -> bool:
    """Whether it declares that its result is to be awaited, if only by a mark, as Django's views do."""
    return iscoroutinefunction(_without_partials(function)) or iscoroutinefunction(_bodies(function)[0])


def _bodies(function: Any) -> list[Function]:
    """The code that a call runs: a decorator's first, and then that of each function which it wraps."""
    bodies: list[Function] = []
    while function is not None and len(bodies) < _MOST_LAYERS:
        function = _without_partials(function)
        is_object = callable(function) and not hasattr(function, "__code__")
        bodies.append(type(function).__call__ if is_object else function)
        function = getattr(function, "__wrapped__", None) or getattr(bodies[-1], "__wrapped__", None)
    return bodies


def _without_partials(function: Function) -> Function:
    while isinstance(function, functools.partial):
        function = function.func
    return function
