"""`permit.overloaded`, and the pause that it asks for."""

import math
import time
from datetime import timedelta

import pytest

from bulkheads import PerKey, Rate, Reason
from tests.support.waiting import wait_until


def wait_paused(rig):
    return wait_until(lambda: rig.bulkhead.status().paused_for)


def test_a_pause_stops_all_starts_while_its_caller_still_holds_and_ends_by_itself(rig):
    rig.create(1, 5)
    holder, waiter = rig.run(), rig.queue()
    began = time.monotonic()

    holder.permit.overloaded(retry_after=0.4)
    holder.finish()

    waiter.runs()
    assert time.monotonic() - began >= 0.4


def test_arrivals_queue_if_they_can_and_lowering_max_pause_ends_it(kind):
    kind.create(5, 1)
    kind.run().permit.overloaded(timedelta(seconds=50))
    assert 0 < wait_paused(kind) <= 50
    waiter, error = kind.queue(), kind.refusal()
    assert error.reason is Reason.PAUSED
    assert 0 < error.retry_after <= 50

    kind.resize(max_pause=0)

    waiter.runs()


def test_no_pause_is_longer_than_max_pause_or_shortens_another(kind):
    kind.create(5, max_pause=500)
    permit = kind.run().permit
    permit.overloaded(math.inf)
    permit.overloaded(0.001)

    assert 400 < kind.refusal().retry_after <= 500


def test_a_report_without_a_time_pauses_nothing(kind):
    kind.create(5)
    kind.run().permit.overloaded()

    kind.run()
    assert kind.bulkhead.status().paused_for == 0


def test_a_pause_of_one_key_holds_only_that_key_even_after_the_release(kind):
    kind.create(5, 5)
    holder = kind.run(key="slow.example")
    holder.finish()
    holder.permit.overloaded(50, scope="key")

    assert kind.refusal(key="slow.example", timeout=0).reason is Reason.PAUSED
    waiter = kind.queue(key="slow.example")
    kind.run(key="other.example")
    kind.run()
    kind.resize(max_pause=0.2)
    waiter.runs()


@pytest.mark.parametrize("scope", ["bulkhead", "key"])
def test_rates_resume_from_empty(kind, scope):
    rates = [Rate("calls", 1000, 10**6)]
    kind.create(9, 9, **{"rates": rates} if scope == "bulkhead" else {"per_key": PerKey(rates=rates)})
    kind.run(key="a").permit.overloaded(0.05, scope=scope)

    kind.run(key="a")

    assert kind.refusal(key="a", timeout=0).reason in (Reason.RATE, Reason.KEY_RATE)


def test_observe_counts_what_a_pause_would_have_held_back(kind):
    kind.create(5, mode="Observe")
    kind.run().permit.overloaded(50)

    kind.run()

    assert kind.bulkhead.status().over_limit == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retry_after": -1}, "retry_after"),
        ({"retry_after": math.nan}, "retry_after"),
        ({"retry_after": "2"}, "retry_after"),
        ({"retry_after": 2, "scope": "host"}, "scope must be bulkhead or key"),
        ({"retry_after": 2, "scope": "key"}, "this call has no key"),
    ],
)
def test_a_bad_report_is_named_and_pauses_nothing(kind, options, message):
    kind.create(5)
    with pytest.raises((TypeError, ValueError), match=message):
        kind.run().permit.overloaded(**options)

    kind.run(timeout=0)


def test_a_permit_that_was_never_taken_has_nothing_to_report(kind):
    permit = kind.create(5).permit()

    for use in (lambda: permit.id, lambda: permit.settle({}), permit.overloaded):
        with pytest.raises(RuntimeError, match="until it has been taken"):
            use()
