"""A guarded function that returns work still to be done: the permit lasts to its end, or the call raises."""

import asyncio
import functools
import inspect
import itertools
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager

import aiohttp
import pytest
from asgiref.sync import async_to_sync, markcoroutinefunction, sync_to_async

from bulkheads import BulkheadRejectedError, LocalBulkhead, current_permit
from tests.support.waiting import wait_until_async


def passed_on(function):
    """A plain decorator, like the one on the methods of OpenAI's async client."""

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def call_guarded(bulkhead, style, make):
    """Have a guarded function of that style return `make()`."""

    async def returns():
        return make()

    return bulkhead.guard(make)() if style == "plain" else asyncio.run(bulkhead.guard(returns)())


both_styles = pytest.mark.parametrize("style", ["plain", "async"])


@both_styles
@pytest.mark.parametrize(
    "make",
    [
        lambda work: (work(number) for number in range(2)),
        lambda work: map(work, range(2)),
        lambda work: filter(None, map(work, range(2))),
        lambda work: itertools.islice(iter(lambda: work(0), None), 2),
        lambda work: itertools.starmap(work, [[0], [1]]),
    ],
    ids=["generator", "map", "filter", "islice", "starmap"],
)
def test_an_iterator_keeps_the_permit_to_its_end(style, make):
    bulkhead = LocalBulkhead(1)
    items = call_guarded(bulkhead, style, lambda: make(lambda _: current_permit().counted))
    assert (bulkhead.status().in_use, current_permit()) == (1, None)
    assert list(items) == [True, True]
    assert (bulkhead.status().in_use, bulkhead.status().admitted) == (0, 1)


@pytest.mark.parametrize("ending", ["close", "drop", "throw"])
@pytest.mark.parametrize("steps", [0, 1])
def test_a_returned_generator_that_is_not_finished_is_released_quietly(kind, caplog, ending, steps):
    items = kind.create(1).guard(lambda: (number for number in range(5)))()
    assert list(itertools.islice(items, steps)) == [0] * steps
    assert kind.use() == (1, 0)
    if ending == "close":
        items.close()
    elif ending == "throw":
        with pytest.raises(KeyError):
            items.throw(KeyError())
    else:
        del items
    kind.settles_at(0, 0)
    assert not caplog.text


@both_styles
@pytest.mark.parametrize("result", [[1], iter([1]), range(2), {}.keys(), None, "text"], ids=type)
def test_a_finished_result_is_returned_as_it_is(style, result):
    bulkhead = LocalBulkhead(1)
    assert call_guarded(bulkhead, style, lambda: result) is result
    assert bulkhead.status().in_use == 0


@both_styles
@pytest.mark.parametrize("end", [Future.cancel, lambda future: future.set_result(1)])
def test_a_threads_future_keeps_the_permit_until_it_is_done(style, end):
    bulkhead, future = LocalBulkhead(1), Future()
    assert call_guarded(bulkhead, style, lambda: future) is future
    assert bulkhead.status().in_use == 1
    end(future)
    assert bulkhead.status().in_use == 0


class Witness:
    """Work that counts how much of it runs at once, and waits until the rest has queued."""

    def __init__(self, bulkhead):
        self.bulkhead = bulkhead
        self.running = self.peak = self.started = 0

    async def work(self):
        self.running, self.started = self.running + 1, self.started + 1
        self.peak = max(self.peak, self.running)
        await wait_until_async(lambda: self.started + self.bulkhead.status().queued == 10)
        self.running -= 1
        return "done"

    async def stream(self):
        yield await self.work()

    async def run_ten(self, call):
        assert await asyncio.gather(*(call() for _ in range(10))) == ["done"] * 10
        assert (self.peak, self.bulkhead.status().admitted) == (2, 10)


async def finish(result):
    while inspect.isawaitable(result):
        result = await result
    return [item async for item in result].pop() if inspect.isasyncgen(result) else result


def returning(make):
    async def function():
        return make()

    return function


@pytest.mark.parametrize(
    "make",
    [
        lambda witness: passed_on(witness.work),
        lambda witness: passed_on(witness.stream),
        lambda witness: functools.partial(passed_on(passed_on(witness.work))),
        lambda witness: markcoroutinefunction(lambda: witness.work()),
        lambda witness: returning(witness.work),
        lambda witness: returning(witness.stream),
        lambda witness: returning(lambda: asyncio.create_task(witness.work())),
        lambda witness: returning(returning(witness.stream)),
        lambda witness: passed_on(returning(witness.stream)),
        lambda witness: sync_to_async(lambda: async_to_sync(witness.work)(), thread_sensitive=False),
    ],
    ids=[
        "decorated",
        "decorated generator",
        "partial",
        "marked",
        "returns a coroutine",
        "returns a generator",
        "returns a task",
        "returns a coroutine that returns a generator",
        "decorated and returns a generator",
        "sync_to_async",
    ],
)
def test_async_work_is_limited_without_blocking_the_loop(kind, make):
    witness = Witness(kind.create(2, 10, queue_timeout=10))
    guarded = witness.bulkhead.guard(make(witness))
    asyncio.run(witness.run_ten(lambda: finish(guarded())))


@pytest.mark.parametrize("work", ["work", "stream"])
def test_a_decorated_async_function_may_be_called_before_there_is_a_loop(work):
    witness = Witness(LocalBulkhead(2, 10, queue_timeout=5))
    guarded = witness.bulkhead.guard(passed_on(getattr(witness, work)))
    results = iter([guarded() for _ in range(10)])
    asyncio.run(witness.run_ten(lambda: finish(next(results))))


def test_a_decorator_that_runs_its_async_function_itself_stays_plain():
    async def counted():
        return current_permit().counted

    guarded = LocalBulkhead(1).guard(functools.wraps(counted)(lambda: asyncio.run(counted())))
    assert (guarded(), guarded()) == (True, True)


def test_a_refused_call_of_a_decorated_async_function_never_starts():
    coroutine = asyncio.sleep(0)
    guarded = LocalBulkhead(0).guard(functools.wraps(asyncio.sleep)(lambda: coroutine))
    with pytest.raises(BulkheadRejectedError):
        asyncio.run(returning_awaited(guarded))
    assert inspect.getcoroutinestate(coroutine) == inspect.CORO_CLOSED


async def returning_awaited(function):
    return await function()


class Awaitable:
    def __await__(self):
        yield from ()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "make",
    [
        lambda witness: lambda: witness.work(),
        lambda witness: lambda: witness.stream(),
        lambda witness: lambda: asyncio.create_task(witness.work()),
        lambda witness: lambda: asyncio.gather(witness.work()),
        lambda witness: lambda: Awaitable(),
        lambda witness: functools.wraps(witness.work)(lambda: asyncio.create_task(witness.work())),
    ],
    ids=["coroutine", "async generator", "task", "gather", "awaitable", "decorator that starts a task"],
)
def test_a_plain_function_that_returns_async_work_is_refused_and_the_work_does_not_run(make):
    async def main():
        witness = Witness(LocalBulkhead(1))
        with pytest.raises(TypeError, match="guard an `async def`"):
            witness.bulkhead.guard(make(witness))()
        await asyncio.sleep(0.01)
        assert (witness.started, witness.bulkhead.status().in_use) == (0, 0)

    asyncio.run(main())


def test_aiohttps_request_is_refused_also_from_an_async_function():
    async def main():
        bulkhead = LocalBulkhead(1)
        async with aiohttp.ClientSession() as session:
            for function in (functools.partial(session.get, "/"), returning(lambda: session.get("/"))):
                with pytest.raises(TypeError, match="awaits it"):
                    await bulkhead.guard(function)()
        assert bulkhead.status().in_use == 0

    asyncio.run(main())


def test_an_async_function_may_return_an_object_that_can_also_be_awaited():
    """As asyncpg's pools, redis-py's clients and Tortoise's models can."""
    client = Awaitable()
    assert call_guarded(LocalBulkhead(1), "async", lambda: client) is client


def test_a_context_manager_is_refused_with_advice_that_works():
    bulkhead = LocalBulkhead(1)

    def connection():
        yield

    async def async_connection():
        yield

    async def main():
        for decorated in (contextmanager(connection), asynccontextmanager(async_connection)):
            with pytest.raises(TypeError, match="put guard below"):
                bulkhead.guard(decorated)()
        with contextmanager(bulkhead.guard(connection))():
            assert bulkhead.status().in_use == 1
        async with asynccontextmanager(bulkhead.guard(async_connection))():
            assert bulkhead.status().in_use == 1
        assert bulkhead.status().in_use == 0

    asyncio.run(main())


def test_a_returned_async_generator_that_is_closed_unread_is_released():
    async def main():
        witness = Witness(LocalBulkhead(1))
        items = await witness.bulkhead.guard(returning(witness.stream))()
        assert witness.bulkhead.status().in_use == 1
        await items.aclose()
        assert witness.bulkhead.status().in_use == 0

    asyncio.run(main())
