"""A generator that is left unfinished in a reference cycle, as Starlette leaves one whose client has gone."""

import asyncio
import gc

import pytest

from bulkheads import LocalBulkhead
from bulkheads.api import abandoned
from bulkheads.runtime import dropped
from tests.support.waiting import wait_until, wait_until_async


@pytest.fixture(autouse=True)
def collections(monkeypatch):
    """The library's collections, which are then the only ones, and come at a faster pace."""
    for name in ("_CHECK_INTERVAL", "_UNREAD_FOR", "_UNREAD_AT_MOST"):
        monkeypatch.setattr(dropped, name, 0.05)
    monkeypatch.setattr(abandoned, "watcher", dropped._Watcher())
    made, collect = [], gc.collect
    monkeypatch.setattr(gc, "collect", lambda: made.append(collect()))
    gc.disable()
    yield made
    gc.enable()


def abandon(steps):
    cycle = [steps]
    cycle.append(cycle)


def generator_of(bulkhead, taken_by, step=lambda: None):
    def steps():
        while True:
            yield step()

    def with_block():
        with bulkhead.permit():
            yield from steps()

    return {"guard": bulkhead.guard(steps), "returned": bulkhead.guard(lambda: steps()), "with": with_block}[
        taken_by
    ]()


def started(steps):
    next(steps)
    return steps


@pytest.mark.parametrize("taken_by", ["guard", "returned", "with"])
def test_an_abandoned_generators_permit_comes_back(kind, taken_by):
    abandon(started(generator_of(kind.create(1), taken_by)))
    kind.settles_at(0, 0)


@pytest.mark.parametrize("taken_by", ["guard", "with"])
def test_an_abandoned_async_generators_permit_comes_back(kind, taken_by):
    bulkhead = kind.create(1)

    async def steps():
        yield

    async def with_block():
        async with bulkhead.permit():
            yield

    async def request():
        stream = with_block() if taken_by == "with" else bulkhead.guard(steps)()
        await anext(stream)
        abandon(stream)

    async def main():
        await asyncio.create_task(request())
        await wait_until_async(lambda: kind.use() == (0, 0))

    asyncio.run(main())


@pytest.mark.parametrize("taken_by", ["guard", "with"])
def test_a_stalled_generator_keeps_its_permit_until_it_is_abandoned(taken_by, collections):
    bulkhead = LocalBulkhead(1)
    steps = started(generator_of(bulkhead, taken_by))
    wait_until(lambda: len(collections) >= 10)
    assert bulkhead.status().in_use == 1
    abandon(steps)
    del steps
    wait_until(lambda: bulkhead.status().in_use == 0)


def test_generators_that_are_at_work_cause_no_collection(collections, monkeypatch):
    bulkhead, checks, check = LocalBulkhead(2), [], abandoned.watcher._check
    monkeypatch.setattr(abandoned.watcher, "_check", lambda: checks.append(check()))

    async def with_block():
        async with bulkhead.permit():
            yield

    async def main():
        stream = with_block()
        await anext(stream)
        started(generator_of(bulkhead, "guard", lambda: wait_until(lambda: len(checks) > 5))).close()
        await stream.aclose()

    asyncio.run(main())
    assert (collections, abandoned.watcher._watches) == ([], set())
