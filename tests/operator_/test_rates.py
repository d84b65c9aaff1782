"""Rates, pauses, fair share and keys' overrides, from the resource to the pool and back to the status."""

import json
import time
from contextlib import ExitStack
from datetime import datetime

import pytest

from bulkheads import BulkheadRejectedError, KeyOverride, Limits, PerKey, Rate, Reason
from bulkheads.spec import MAX_OVERRIDES
from tests.operator_.overrides import Overrides, columns

WRITES = "bulkheads_operator_status_writes_total"
TOKENS = {"name": "tokens", "limit": 1000, "per": "90m", "burst": 1000}
DECLARED_TOKENS = Rate("tokens", 1000, 5400, 1000)


def rejection(bulkhead, **options):
    with pytest.raises(BulkheadRejectedError) as caught:
        bulkhead.acquire(**options)
    return caught.value.reason


def test_rates_and_pauses_are_enforced_reported_edited_and_kept_under_an_override(site, operator):
    site.apply(maxParallelization=5, rates=[TOKENS], maxPause="1h")
    with site.payments.permit(cost={"tokens": 900}) as permit:
        permit.settle({"tokens": 700})
    assert rejection(site.payments, cost={"tokens": 400}) is Reason.RATE
    permit.overloaded(retry_after=600)
    status = site.wait_status(
        rates=[{"name": "tokens", "used": 700, "limit": 1000, "per": "1h30m"}], overloads=1
    )
    assert datetime.fromisoformat(status["pausedUntil"]).timestamp() == pytest.approx(
        time.time() + 600, abs=60
    )
    assert columns(site.kubectl("get", "bh", "--output=wide"))["PAUSED-UNTIL"] == status["pausedUntil"]

    version = site.resource()["metadata"]["resourceVersion"]
    operator.wait_checks(3)
    assert site.resource()["metadata"]["resourceVersion"] == version
    wanted = {"limit": 1000, "period_seconds": 5400, "used": 700, "spent_total": 900, "refunded_total": 200}
    assert {name: operator.metric(f"bulkhead_rate_{name}", rate="tokens") for name in wanted} == wanted
    assert operator.metric("bulkhead_paused", cause="overload") == 1
    assert operator.metric("bulkhead_overloads_total") == 1
    assert operator.metric("bulkhead_rejected_total", reason="rate") == 1

    site.patch(rates=[TOKENS | {"limit": 2000}], maxPause="0s", order="FairShare")
    site.wait_status(pausedUntil=None, rates=[{"name": "tokens", "used": 700, "limit": 2000, "per": "1h30m"}])
    assert site.wait_events("Created", "Updated")["Updated"]["message"] == (
        "Changed order from Arrival to FairShare, maxPause from 1h to 0s, rates "
        "from [1000 tokens per 1h30m with a burst of 1000] to [2000 tokens per 1h30m with a burst of 1000]"
    )

    Overrides(site).create(maxParallelization=1)
    site.wait_status(currentLimit=1)
    rates = [Rate("tokens", 2000, 5400, 1000)]
    assert site.payments.status().limits == Limits(1, rates=rates, max_pause=0, order="FairShare")

    site.patch(rates=None)
    site.wait_status(rates=None, currentLimit=1)
    assert operator.metric("bulkhead_rate_limit") is None


@pytest.mark.long
def test_a_thousand_overrides_are_edited_and_restored_and_swell_no_check_status_or_event(site, operator):
    keys = [f"tenant-{number}" for number in range(MAX_OVERRIDES)]
    overrides = [{"key": key, "maxParallelization": 2, "share": 3, "rates": [TOKENS]} for key in keys]
    site.apply(maxParallelization=5, perKey={"maxParallelization": 1, "overrides": overrides})
    declared = [KeyOverride(key, 2, rates=[DECLARED_TOKENS], share=3) for key in keys]
    assert site.payments.status().limits.per_key == PerKey(1, overrides=declared)
    site.payments.acquire(key=keys[-1], weight=2, cost={"tokens": 1000}).release()
    assert rejection(site.payments, key=keys[-1], cost={"tokens": 500}) is Reason.KEY_RATE
    assert rejection(site.payments, key="other", weight=2) is Reason.KEY_TOO_HEAVY

    def bytes_from_redis():
        return site.redis.info("stats")["total_net_output_bytes"]

    # The use changes before each check, and neither the overrides nor the status travel each time.
    operator.wait_checks(2)
    sent, writes = bytes_from_redis(), operator.metric(WRITES)
    with ExitStack() as held:
        for _ in range(3):
            held.enter_context(site.payments.acquire())
            operator.wait_checks(1)
    assert bytes_from_redis() - sent < len(json.dumps(overrides))
    assert operator.metric(WRITES) - writes <= 1

    overrides = [{"key": "other", "maxParallelization": 2}, *({"key": key} for key in keys[1:])]
    site.patch(maxParallelization=6, perKey={"overrides": overrides})
    site.payments.acquire(key="other", weight=2).release()
    assert site.wait_events("Created", "Resized")["Resized"]["message"] == (
        "Resized maxParallelization from 5 to 6, and changed perKey.overrides (added 'other'; "
        "edited 'tenant-1', 'tenant-2', 'tenant-3' and 996 more; removed 'tenant-0')"
    )
    assert "tenant-" not in operator.get("/metrics")[1] + str(site.resource()["status"])

    limits = site.payments.status().limits
    site.redis.call("FLUSHALL")
    assert site.payments.wait_ready(30).limits == limits
