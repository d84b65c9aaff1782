"""Nested calls go first, and one whose waiting would deadlock is rejected."""

import asyncio
from concurrent.futures import Future
from contextlib import ExitStack

import pytest

from bulkheads import Bulkhead, BulkheadRejectedError, Client, PerKey, Reason
from tests.support.background import in_background
from tests.support.waiting import wait_until

SOON = 5


class Nester:
    """Holds a block, opens another inside it when told to, and holds both until `finish`."""

    def __init__(self, bulkhead, style, options):
        self.depth = 0
        self._bulkhead, self._options = bulkhead, options
        self._inner_options, self._may_finish = Future(), Future()
        run = self._in_thread if style == "threads" else lambda: asyncio.run(self._in_task())
        self._outcome = in_background(run)
        wait_until(lambda: self.depth)

    def _in_thread(self):
        with self._bulkhead.permit(**self._options):
            self.depth = 1
            with self._bulkhead.permit(**self._inner_options.result()):
                self.depth = 2
                self._may_finish.result()

    async def _in_task(self):
        async with self._bulkhead.permit(**self._options):
            self.depth = 1
            async with self._bulkhead.permit(**await asyncio.wrap_future(self._inner_options)):
                self.depth = 2
                await asyncio.wrap_future(self._may_finish)

    @property
    def waiting(self):
        return self.depth == 1 and not self._outcome.done()

    def nest(self, **options):
        self._inner_options.set_result({"timeout": 60, **options})
        return self

    def queue(self, **options):
        queued = self._bulkhead.status().queued
        self.nest(**options)
        wait_until(lambda: self._bulkhead.status().queued > queued or not self.waiting)
        assert self.waiting, self._outcome

    def runs(self):
        wait_until(lambda: not self.waiting, SOON, "the nested call to run")
        assert self.depth == 2, self._outcome.exception()
        return self

    def reason(self):
        wait_until(lambda: not self.waiting, SOON, "the nested call to be rejected")
        assert self.depth == 1
        assert isinstance(self._outcome.exception(), BulkheadRejectedError)
        return self._outcome.exception().reason

    def let_finish(self):
        for future in (self._inner_options, self._may_finish):
            if not future.done():
                future.set_result({})

    def finish(self):
        self.let_finish()
        self._outcome.result(SOON)


@pytest.fixture(params=["threads", "asyncio"])
def style(request):
    return request.param


@pytest.fixture
def hold(kind, style):
    with ExitStack() as stack:

        def hold(**options):
            nester = Nester(kind.bulkhead, style, options)
            stack.callback(nester.let_finish)
            return nester

        yield hold


@pytest.mark.parametrize("key", [None, "a"])
def test_a_nested_call_that_fits_runs_ahead_of_a_waiter_that_needs_its_outer_slot(kind, hold, key):
    kind.create(5 if key else 2, 5, per_key=PerKey(2))
    nester = hold(key=key)
    heavy = kind.queue(key=key, weight=2, priority=5)
    nester.nest(key=key).runs()
    assert kind.use() == (2, 1)
    nester.finish()
    heavy.runs()


def test_a_nested_call_that_must_wait_goes_before_all_other_waiters(kind, hold):
    kind.create(2, 5)
    nester, other = hold(), kind.run()
    urgent = kind.queue(priority=1000)
    nester.queue(priority=-1000)
    other.finish()
    nester.runs()
    assert urgent.permit is None
    nester.finish()
    urgent.runs()


@pytest.mark.parametrize(
    ("size", "per_key", "first_keys", "second_keys"),
    [(2, None, (None, None), (None, None)), (9, PerKey(2), "aa", "aa"), (9, PerKey(1), "ab", "ba")],
    ids=["in the pool", "in a key", "across keys"],
)
def test_the_nested_call_that_would_deadlock_is_rejected_and_the_other_runs(
    kind, hold, size, per_key, first_keys, second_keys
):
    kind.create(size, 5, per_key=per_key)
    first, second = hold(key=first_keys[0]), hold(key=second_keys[0])
    first.queue(key=first_keys[1])
    assert second.nest(key=second_keys[1]).reason() is Reason.NESTED
    first.runs()


def test_only_the_call_that_closes_a_ring_of_keys_is_rejected(kind, hold):
    kind.create(9, 5, per_key=PerKey(1))
    first, second, third = (hold(key=key) for key in "abc")
    first.queue(key="b")
    second.queue(key="c")
    assert third.nest(key="a").reason() is Reason.NESTED
    second.runs().finish()
    first.runs()


def test_a_chain_of_keys_that_is_no_cycle_is_not_rejected(kind, hold):
    kind.create(9, 5, per_key=PerKey(1))
    first, second, last = hold(key="a"), hold(key="b"), kind.run(key="c")
    first.queue(key="b")
    second.queue(key="c")
    last.finish()
    second.runs().finish()
    first.runs()


def test_nested_calls_wait_in_order_while_some_holder_can_still_end(kind, hold):
    kind.create(3, 5)
    first, second, other = hold(), hold(), kind.run()
    first.queue()
    second.queue()
    other.finish()
    first.runs()
    assert second.waiting
    first.finish()
    second.runs()


def test_a_heavy_nested_waiter_does_not_hold_up_the_lighter_one_that_it_waits_for(kind, hold):
    kind.create(3, 5)
    heavy, light, other = hold(), hold(), kind.run()
    heavy.queue(weight=2)
    light.queue()
    other.finish()
    light.runs().finish()
    heavy.runs()


@pytest.mark.parametrize("cut", [{"max_parallelization": 2}, {"per_key": PerKey(2)}], ids=["pool", "key"])
def test_a_cut_that_makes_nested_waiters_deadlock_rejects_the_newest(kind, hold, cut):
    kind.create(3, 5, per_key=PerKey(3))
    key = "a" if "per_key" in cut else None
    first, second, other = hold(key=key), hold(key=key), kind.run(key=key)
    first.queue(key=key)
    second.queue(key=key)
    kind.resize(**cut)
    assert second.reason() is Reason.NESTED
    other.finish()
    first.runs()


def test_a_deadlock_between_processes_is_seen_too(pools, shared_redis, style):
    here = pools.create("shared", 2, 5)
    with Client(shared_redis.url, namespace=pools.namespace) as client, ExitStack() as stack:
        first, second = Nester(here, style, {}), Nester(Bulkhead("shared", client=client), style, {})
        stack.callback(first.let_finish)
        stack.callback(second.let_finish)
        first.queue()
        assert second.nest().reason() is Reason.NESTED
        first.runs().finish()
