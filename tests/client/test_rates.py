"""Rates, costs and settling them. A rate of an hour holds a call for as long as a test needs."""

import time

import pytest

from bulkheads import BulkheadRejectedError, KeyOverride, PerKey, Rate, Reason
from tests.support.waiting import wait_until

HOUR = 3600


def hourly(limit, name="tokens"):
    """The whole limit may be spent at once."""
    return Rate(name, limit, HOUR, burst=limit)


def spend(rig, tokens, **options):
    with rig.bulkhead.permit(cost={"tokens": tokens}, timeout=0, **options) as permit:
        return permit


def refusal(rig, tokens, **options):
    with pytest.raises(BulkheadRejectedError) as caught:
        spend(rig, tokens, **options)
    return caught.value


def wait_used(rig, **used):
    wait_until(lambda: rig.bulkhead.status().rates_used == used, message=f"the rates to read {used}")


def test_waiters_start_in_order_and_paced_with_no_other_traffic(rig):
    rig.create(10, 10, rates=[hourly(1)])
    began = time.monotonic()
    rig.run()
    waiters = [rig.queue() for _ in range(4)]
    assert rig.use() == (1, 4)

    rig.resize(max_parallelization=2, rates=[Rate("tokens", 1, 0.1)])
    for position, waiter in enumerate(waiters):
        waiter.runs()
        assert not any(later.permit for later in waiters[position + 1 :])
        waiter.finish()
    assert time.monotonic() - began >= 0.4


def test_a_call_must_fit_every_rate_and_costs_one_where_it_names_none(kind):
    kind.create(10, rates=[hourly(3, "requests"), hourly(100)])
    spend(kind, 60)
    assert refusal(kind, 41).reason is Reason.RATE
    kind.bulkhead.acquire().release()
    spend(kind, 39)

    assert refusal(kind, 0).reason is Reason.RATE
    assert kind.bulkhead.status().rates_used == {"requests": 3, "tokens": 100}


def test_the_default_burst_is_a_twentieth_and_the_error_says_when_to_come_back(kind):
    kind.create(10, rates=[Rate("tokens", 100, HOUR)])
    for _ in range(5):
        spend(kind, 1)

    error = refusal(kind, 1, key="acme")
    assert (error.reason, error.key) == (Reason.RATE, "acme")
    assert 0 < error.retry_after <= HOUR / 96
    assert "100 tokens per 1h" in str(error)


def test_a_cost_above_the_burst_runs_when_the_rate_has_rested_and_leaves_a_debt(kind):
    kind.create(10, rates=[Rate("tokens", 1000, HOUR, burst=10)])
    spend(kind, 500)

    assert refusal(kind, 1).retry_after > 0.45 * HOUR


def test_a_cost_above_the_limit_is_too_heavy_on_arrival_and_after_an_edit(kind):
    kind.create(10, 5, rates=[hourly(100)], per_key=PerKey(rates=[hourly(50)]))
    assert (refusal(kind, 101).reason, refusal(kind, 101).retry_after) == (Reason.TOO_HEAVY, None)
    assert refusal(kind, 51, key="acme").reason is Reason.KEY_TOO_HEAVY
    spend(kind, 100)
    waiter = kind.queue(cost={"tokens": 80})

    kind.resize(rates=[hourly(70)])

    assert waiter.is_refused().reason is Reason.TOO_HEAVY


def test_a_waiter_spends_nothing_and_a_cheaper_call_does_not_pass_it(kind):
    kind.create(10, 5, rates=[hourly(100)])
    spend(kind, 90)
    costly = kind.queue(cost={"tokens": 50})
    assert refusal(kind, 1).reason is Reason.RATE
    assert (kind.use(), kind.bulkhead.status().rates_used) == ((0, 1), {"tokens": 90})

    kind.resize(rates=[])

    costly.runs()


def test_a_timeout_behind_a_rate_says_when_to_come_back(rig):
    rig.create(10, 5, rates=[hourly(1)])
    rig.run()

    error = rig.refusal(timeout=0.05)

    assert error.reason is Reason.TIMEOUT
    assert 0.9 * HOUR < error.retry_after <= HOUR + 1


@pytest.mark.parametrize("when", ["before the release", "after it"])
@pytest.mark.parametrize("has_waited", [False, True])
def test_what_settle_gives_back_starts_a_waiter(kind, when, has_waited):
    kind.create(int(not has_waited), 5, rates=[hourly(100)])
    holder = (kind.queue if has_waited else kind.run)(cost={"tokens": 100})
    kind.resize(max_parallelization=5)
    holder.runs()
    waiter = kind.queue(cost={"tokens": 70})

    if when == "after it":
        holder.finish()
    holder.permit.settle({"tokens": 30})
    holder.finish()

    waiter.runs()
    wait_used(kind, tokens=100)


def test_settle_charges_what_the_estimate_left_out_and_its_last_word_counts(kind):
    kind.create(10, rates=[hourly(100), hourly(10, "requests")])
    with kind.bulkhead.permit(cost={"tokens": 10}) as permit:
        permit.settle({"tokens": 0})
        permit.settle({"tokens": 95})
    assert refusal(kind, 6).reason is Reason.RATE

    permit.settle({"requests": 4})
    with pytest.raises(RuntimeError, match="its cost in tokens was settled"):
        permit.settle({"tokens": 0})
    wait_used(kind, tokens=95, requests=4)


def test_settle_gives_back_nothing_that_was_never_charged(kind):
    kind.create(10)
    early = kind.bulkhead.acquire(cost={"tokens": 100})
    kind.resize(rates=[hourly(100)])
    spend(kind, 100)

    early.settle({"tokens": 0})
    early.release()

    assert refusal(kind, 1).reason is Reason.RATE


def test_a_key_that_its_own_rate_holds_is_in_nobody_s_way(kind):
    premium = KeyOverride("premium", rates=[hourly(30)])
    kind.create(10, 5, per_key=PerKey(rates=[hourly(10)], overrides=[premium]))
    spend(kind, 10, key="acme")
    assert refusal(kind, 1, key="acme").reason is Reason.KEY_RATE
    waiter = kind.queue(key="acme")

    spend(kind, 10, key="other")
    spend(kind, 30, key="premium")
    spend(kind, 1000)
    assert refusal(kind, 1, key="premium").reason is Reason.KEY_RATE

    kind.resize(per_key=PerKey(rates=[Rate("tokens", 10, 0.3)]))
    waiter.runs()


def test_observe_counts_what_a_rate_would_have_held_back(kind):
    kind.create(10, rates=[hourly(100)], mode="Observe")
    for _ in range(5):
        spend(kind, 50)

    status = kind.bulkhead.status()
    assert (status.admitted, status.over_limit, status.rates_used) == (5, 3, {"tokens": 100})


def test_a_name_that_the_spec_lacks_is_ignored_with_one_warning(kind, caplog):
    kind.create(10, rates=[hourly(5, "requests")])
    for _ in range(3):
        spend(kind, 10**9)
    kind.bulkhead.acquire(cost={"requests": 1, "last": 1}).release()

    wait_until(lambda: "'last'" in caplog.text)
    assert caplog.text.count("has no rate named") == 2
    assert "has no rate named 'tokens'" in caplog.text


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        ({"tokens": -1}, "the cost in tokens must be"),
        ({"tokens": 1.5}, "the cost in tokens must be"),
        ({"tokens": True}, "the cost in tokens must be"),
        ({"tokens": 10**12 + 1}, "the cost in tokens must be"),
        ({'to"kens': 1}, "not a valid name for a rate"),
        (1200, "cost must map"),
    ],
)
def test_a_bad_cost_is_named_and_nothing_is_spent_or_lost(kind, cost, message):
    kind.create(1, rates=[hourly(100)])
    with pytest.raises((TypeError, ValueError), match=message):
        kind.bulkhead.permit(cost=cost)
    with pytest.raises((TypeError, ValueError), match=message), kind.bulkhead.permit() as permit:
        permit.settle(cost)

    wait_used(kind, tokens=1)


def test_the_largest_cost_is_counted_exactly(kind):
    kind.create(1, rates=[hourly(10**12)])
    spend(kind, 10**12 - 1)
    spend(kind, 1)

    assert refusal(kind, 1).reason is Reason.RATE
    wait_used(kind, tokens=10**12)
