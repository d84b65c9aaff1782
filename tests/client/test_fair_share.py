"""`order: FairShare`, and keys that have limits of their own."""

import asyncio
from collections import Counter

import pytest

from bulkheads import KeyOverride, PerKey, Rate, Reason
from tests.support.waiting import wait_until

PREMIUM = PerKey(overrides=[KeyOverride("premium", share=3)])


def order_of_starts(rig, calls, **limits):
    """Queue all these calls at a closed bulkhead, open it, and return their positions as they start."""
    started = []

    async def call(position, options):
        real = options.pop("real", {})
        async with rig.bulkhead.permit(**options) as permit:
            started.append(position)
            permit.settle(real)

    async def main():
        tasks = [asyncio.create_task(call(position, dict(each))) for position, each in enumerate(calls)]
        await asyncio.to_thread(rig.settles_at, 0, len(calls))
        await asyncio.to_thread(rig.resize, **limits)
        await asyncio.gather(*tasks)

    asyncio.run(main())
    return started


def test_keys_take_turns_at_one_slot_by_their_shares_and_each_keeps_its_own_order(kind):
    kind.create(0, 500, order="FairShare", per_key=PREMIUM)
    keys = ["flood"] * 100 + ["premium"] * 40 + [None] * 20 + ["quiet"]

    started = order_of_starts(kind, [{"key": key} for key in keys], max_parallelization=1)

    assert Counter(keys[position] for position in started[:51]) == pytest.approx(
        {"flood": 10, "premium": 30, None: 10, "quiet": 1}, abs=2
    )
    assert started.index(keys.index("quiet")) <= 3
    for key in set(keys):
        own = [position for position in started if keys[position] == key]
        assert own == sorted(own)


def test_a_free_slot_goes_to_the_key_with_the_least_in_use_for_its_share(kind):
    kind.create(6, 10, order="FairShare", per_key=PREMIUM)
    flood = [kind.run(key="flood") for _ in range(6)]
    kind.queue(key="flood")
    premium = [kind.queue(key="premium") for _ in range(5)]

    for holder, waiter in zip(flood[:4], premium, strict=False):
        holder.finish()
        waiter.runs()

    kind.settles_at(6, 2)


def test_priority_comes_before_shares(kind):
    kind.create(2, 10, order="FairShare")
    first, _ = kind.run(key="busy"), kind.run(key="busy")
    idle, urgent = kind.queue(key="idle"), kind.queue(key="busy", priority=1)

    first.finish()

    urgent.runs()
    assert idle.permit is None


def test_a_scarce_rate_is_shared_by_cost_and_not_by_calls(kind):
    rates = [Rate("tokens", 3000, 1, burst=10)]
    kind.create(0, 500, order="FairShare", per_key=PREMIUM, rates=rates)
    costs = {"large": 40, "small": 10, "premium": 10}
    keys = ["large"] * 15 + ["small"] * 60 + ["premium"] * 150
    calls = [{"key": key, "cost": {"tokens": costs[key]}} for key in keys]

    started = order_of_starts(kind, calls, max_parallelization=500)

    counts = Counter(keys[position] for position in started[:170])
    spent = {key: count * costs[key] for key, count in counts.items()}
    assert spent == pytest.approx({"large": 400, "small": 400, "premium": 1200}, rel=0.2)


def test_at_a_full_queue_the_key_with_the_most_waiters_gives_up_its_newest(kind):
    kind.create(1, 4, order="FairShare")
    kind.run()
    flood = [kind.queue(key="flood") for _ in range(4)]
    assert kind.refusal(key="flood").reason is Reason.FULL

    for displaced in (flood[3], flood[2]):
        kind.call(key="quiet")
        assert displaced.is_refused().reason is Reason.DISPLACED

    assert kind.refusal(key="quiet").reason is Reason.FULL


def test_the_order_can_be_edited_under_waiters(kind):
    kind.create(2, 10)
    first, second = kind.run(key="flood"), kind.run(key="flood")
    flood, keyless, quiet = kind.queue(key="flood"), kind.queue(), kind.queue(key="quiet")

    kind.resize(order="FairShare")
    first.finish()
    keyless.runs()
    kind.resize(order="Arrival")
    second.finish()

    flood.runs()
    assert quiet.permit is None


def test_an_override_replaces_only_the_fields_that_it_gives_and_is_edited_live(kind):
    def per_key(size):
        others = [KeyOverride(number, max_parallelization=0) for number in range(999)]
        return PerKey(1, 1, overrides=[KeyOverride('o:"é\0', max_parallelization=size), *others])

    kind.create(10, 10, per_key=per_key(2))
    kind.run(key='o:"é\0'), kind.run(key='o:"é\0'), kind.run(key="plain")
    waiter = kind.queue(key='o:"é\0')
    for key in ('o:"é\0', "plain", 998):
        assert kind.refusal(key=key, timeout=0).reason in (Reason.KEY_FULL, Reason.TIMEOUT)
    assert kind.refusal(key='o:"é\0').reason is Reason.KEY_FULL

    kind.resize(per_key=per_key(3))
    waiter.runs()
    assert kind.bulkhead.status().limits.per_key == per_key(3)
    kind.resize(per_key=None)
    kind.run(key=998)
    wait_until(lambda: kind.use() == (5, 0))
