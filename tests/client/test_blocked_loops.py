"""A plain `with` that has to wait inside a coroutine freezes its event loop, and says so."""

import asyncio
import math

import pytest

from bulkheads import BulkheadRejectedError, LocalBulkhead
from bulkheads.api import blocked_loops
from tests.support.background import in_background
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def nothing_reported_yet(monkeypatch):
    monkeypatch.setattr(blocked_loops, "_reported", set())


def take(bulkhead, way, **options):
    if way == "with":
        with bulkhead.permit(**options):
            pass
    elif way == "acquire":
        bulkhead.acquire(**options).release()
    else:
        bulkhead.guard(lambda: None, **options)()


async def in_coroutine(*arguments, **options):
    take(*arguments, **options)


@pytest.mark.parametrize("way", ["with", "acquire", "guard"])
def test_the_warning_comes_while_the_loop_is_frozen(kind, caplog, way):
    caller = in_background(asyncio.run, in_coroutine(kind.create(0, 1), way, timeout=math.inf))
    wait_until(lambda: "async with" in caplog.text)
    assert f"{__file__}:" in caplog.text
    kind.resize(max_parallelization=1)
    caller.result(15)
    assert len(caplog.records) == 1


def test_a_short_wait_is_reported_too_and_each_place_only_once(caplog):
    for _ in range(3):
        with pytest.raises(BulkheadRejectedError):
            asyncio.run(in_coroutine(LocalBulkhead(0, 1), "with", timeout=0.001))
    assert caplog.text.count("async with") == 1


def test_a_call_that_does_not_wait_or_has_no_loop_is_not_reported(kind, caplog, monkeypatch):
    monkeypatch.setattr(blocked_loops, "_SLOW_ANSWER", math.inf)
    bulkhead = kind.create(1, 1)
    asyncio.run(in_coroutine(bulkhead, "with"))
    with bulkhead.acquire():
        with pytest.raises(BulkheadRejectedError):
            asyncio.run(in_coroutine(bulkhead, "with", timeout=0))
        with pytest.raises(BulkheadRejectedError):
            take(bulkhead, "with", timeout=0.15)
    assert not caplog.text
