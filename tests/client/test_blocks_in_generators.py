"""A block in a generator encloses that generator's steps, and the body of a context manager made of it."""

import asyncio
from contextlib import asynccontextmanager, contextmanager

import pytest

from bulkheads import BulkheadRejectedError, LocalBulkhead, Reason, current_permit
from tests.support.background import in_background


def reason_for(bulkhead):
    with pytest.raises(BulkheadRejectedError) as caught, bulkhead.permit(timeout=0.02):
        pass
    return caught.value.reason


async def reason_for_async(bulkhead):
    with pytest.raises(BulkheadRejectedError) as caught:
        async with bulkhead.permit(timeout=0.02):
            pass
    return caught.value.reason


def test_a_block_in_a_context_manager_encloses_the_body(kind):
    bulkhead = kind.create(1, 5)

    @contextmanager
    def limited():
        with bulkhead.permit() as permit:
            yield permit

    with limited() as permit:
        assert reason_for(bulkhead) is Reason.NESTED
        assert current_permit() is permit
    assert current_permit() is None


def test_a_block_in_an_async_context_manager_encloses_the_body(kind):
    bulkhead = kind.create(1, 5)

    @asynccontextmanager
    async def limited():
        async with bulkhead.permit() as permit:
            yield permit

    async def scenario():
        async with limited() as permit:
            assert await reason_for_async(bulkhead) is Reason.NESTED
            assert current_permit() is permit
        assert current_permit() is None

    asyncio.run(scenario())


@pytest.mark.parametrize("taken_by", ["with", "guard"])
def test_a_generator_encloses_its_own_calls_but_not_its_consumers(kind, taken_by):
    bulkhead = kind.create(1, 5)

    def calls():
        while True:
            yield reason_for(bulkhead)

    def with_block():
        with bulkhead.permit():
            yield from calls()

    steps = with_block() if taken_by == "with" else bulkhead.guard(calls)()
    try:
        seen = [next(steps), reason_for(bulkhead), in_background(next, steps).result(5)]
    finally:
        steps.close()
    assert seen == [Reason.NESTED, Reason.TIMEOUT, Reason.NESTED]


@pytest.mark.parametrize("taken_by", ["with", "guard"])
def test_an_async_generator_encloses_its_own_calls_but_not_its_consumers(kind, taken_by):
    bulkhead = kind.create(1, 5)

    async def calls():
        while True:
            yield await reason_for_async(bulkhead)

    async def with_block():
        async with bulkhead.permit():
            while True:
                yield await reason_for_async(bulkhead)

    async def scenario():
        steps = with_block() if taken_by == "with" else bulkhead.guard(calls)()
        seen = [
            await anext(steps),
            await reason_for_async(bulkhead),
            await asyncio.ensure_future(anext(steps)),
        ]
        await steps.aclose()
        return seen

    assert asyncio.run(scenario()) == [Reason.NESTED, Reason.TIMEOUT, Reason.NESTED]


def test_current_permit_in_a_generators_block_is_that_blocks_whoever_drives_it(kind):
    bulkhead, seen = kind.create(2), []

    def generate():
        with bulkhead.permit() as permit:
            while True:
                seen.append(current_permit() is permit)
                yield

    first, second = generate(), generate()
    try:
        next(first), next(second), next(first)
        assert current_permit() is None
        with LocalBulkhead(1).permit() as consumers:
            next(first)
            assert current_permit() is consumers
        in_background(next, first).result(5)
    finally:
        first.close(), second.close()
    assert seen == [True] * 5
    assert current_permit() is None


def test_current_permit_in_an_async_generators_block_is_that_blocks_whoever_drives_it(kind):
    bulkhead, seen = kind.create(2), []

    async def generate():
        async with bulkhead.permit() as permit:
            while True:
                await asyncio.sleep(0)
                seen.append(current_permit() is permit)
                yield

    async def scenario():
        first, second = generate(), generate()
        await anext(first), await anext(second), await anext(first)
        assert current_permit() is None
        async with LocalBulkhead(1).permit() as consumers:
            await anext(first)
            assert current_permit() is consumers
        await asyncio.ensure_future(anext(first))
        await first.aclose(), await second.aclose()
        assert current_permit() is None

    asyncio.run(scenario())
    assert seen == [True] * 5


def test_current_permit_is_the_innermost_when_a_generators_block_and_a_plain_one_nest(kind):
    bulkhead = kind.create(2)

    def innermost_is_current():
        with bulkhead.permit() as permit:
            return current_permit() is permit

    def generate():
        with bulkhead.permit() as permit:
            yield innermost_is_current()
            yield current_permit() is permit
        yield current_permit() is None

    assert list(generate()) == [True] * 3
