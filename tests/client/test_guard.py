"""`guard`, on each kind of function."""

import asyncio
import functools
import inspect

import pytest

from bulkheads import BulkheadRejectedError, LocalBulkhead, PerKey, Reason, current_permit


def test_a_guarded_function_keeps_its_name_signature_and_kind():
    def plain(order: int, *, retry=False) -> str:
        """Charges."""

    async def coroutine(order): ...

    def generator(order):
        yield

    async def async_generator(order):
        yield

    def traits(function):
        kinds = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
        return (
            function.__name__,
            function.__doc__,
            inspect.signature(function),
            [is_it(function) for is_it in kinds],
        )

    for function in (plain, coroutine, generator, async_generator):
        assert traits(LocalBulkhead(1).guard(function)) == traits(function)
        assert traits(LocalBulkhead(1).guard(timeout=1)(function)) == traits(function)


def test_a_function_holds_its_permit_while_it_runs_and_passes_on_its_exception(kind):
    bulkhead = kind.create(1)

    @bulkhead.guard
    def divide(by):
        assert (kind.use(), current_permit().counted) == ((1, 0), True)
        return 6 // by

    assert divide(by=2) == 3
    with pytest.raises(ZeroDivisionError):
        divide(0)
    assert current_permit() is None


def test_methods_partials_and_callable_objects_hold_it_through_their_awaits(kind):
    bulkhead = kind.create(1)

    class Service:
        async def __call__(self, amount):
            await asyncio.sleep(0)
            return amount, kind.use()

        method = bulkhead.guard(__call__)

    for call in (
        Service().method,
        bulkhead.guard(Service()),
        bulkhead.guard(functools.partial(Service.__call__, 0)),
    ):
        assert asyncio.run(call(5)) == (5, (1, 0))


def test_a_generator_holds_its_permit_from_first_step_to_end(kind):
    bulkhead = kind.create(1)

    @bulkhead.guard
    def echo():
        heard = yield current_permit()
        try:
            yield heard
        except KeyError:
            yield "caught"
        return "done"

    steps = echo()
    assert kind.use() == (0, 0)
    assert next(steps).counted
    assert current_permit() is None
    assert (steps.send("hello"), steps.throw(KeyError()), kind.use()) == ("hello", "caught", (1, 0))
    with pytest.raises(StopIteration, match="done"):
        next(steps)
    kind.settles_at(0, 0)


def test_a_generator_that_is_closed_cleans_up_under_its_permit(kind):
    bulkhead = kind.create(1)
    seen = []

    @bulkhead.guard
    def rows():
        try:
            yield 1
        finally:
            seen.append(kind.use())

    @bulkhead.guard
    async def async_rows():
        try:
            assert (yield current_permit()) == "hello"
            yield 2
        finally:
            await asyncio.sleep(0)
            seen.append(kind.use())

    async def read_some():
        steps = async_rows()
        assert (await anext(steps)).counted
        assert await steps.asend("hello") == 2
        await steps.aclose()

    for _ in rows():
        break
    asyncio.run(read_some())

    assert seen == [(1, 0), (1, 0)]


def test_an_async_generator_holds_its_permit_to_its_end(kind):
    bulkhead = kind.create(1)

    @bulkhead.guard
    async def uses():
        for _ in range(2):
            yield kind.use()

    async def read_all():
        return [use async for use in uses()]

    assert asyncio.run(read_all()) == [(1, 0), (1, 0)]


def test_key_weight_and_priority_may_come_from_the_arguments(kind):
    bulkhead = kind.create(5, 1, per_key=PerKey(3, 0))

    @bulkhead.guard(
        key=lambda tenant, size: tenant, weight=lambda tenant, size: size, priority=lambda *_, **__: 1
    )
    def export(tenant, size):
        return kind.use()

    kind.run(key="busy", weight=3)
    kind.queue(weight=5)
    assert export("quiet", size=2) == (5, 1)
    with pytest.raises(BulkheadRejectedError) as caught:
        export("busy", 1)
    assert caught.value.reason is Reason.KEY_FULL


@pytest.mark.parametrize("target", [5, staticmethod(len), classmethod(len), dict])
def test_guard_refuses_what_is_not_a_function(target):
    with pytest.raises(TypeError, match="guard goes directly on a function"):
        LocalBulkhead(1).guard(target)
