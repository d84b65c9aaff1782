"""The telemetry hook, and its Prometheus and OpenTelemetry adapters."""

import asyncio
import dataclasses
import subprocess
import sys
import time
from pathlib import Path

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from prometheus_client import CollectorRegistry, generate_latest

from bulkheads import Bulkhead, BulkheadError, Client, LocalBulkhead, PerKey, Rate, telemetry
from bulkheads.integrations.opentelemetry import OpenTelemetryHook
from bulkheads.integrations.prometheus import PrometheusHook
from tests.support.waiting import wait_until, wait_until_async


@pytest.fixture
def add_hook():
    added = []
    yield lambda hook: added.append(telemetry.add_hook(hook))
    for hook in added:
        telemetry.remove_hook(hook)


@pytest.fixture
def outcomes(add_hook):
    heard = []
    add_hook(heard.append)
    return heard


@pytest.fixture(params=["redis", "local"])
def bulkhead(request, pools):
    return pools.create("calls", 1, 1) if request.param == "redis" else LocalBulkhead(1, 1)


def endings(outcomes):
    return [(outcome.result, outcome.reason) for outcome in outcomes]


def refuse(bulkhead, **options):
    with pytest.raises(BulkheadError):
        bulkhead.acquire(**options)


def test_a_call_gives_one_frozen_record_without_its_key(bulkhead, outcomes):
    began = time.monotonic()
    with bulkhead.permit(key="secret", context="secret") as permit:
        time.sleep(0.02)
        permit.release()
    (outcome,) = outcomes
    assert (outcome.bulkhead, outcome.result, outcome.reason) == (bulkhead.name, "ran", None)
    assert 0 <= outcome.wait <= time.monotonic() - began - outcome.hold
    assert outcome.hold >= 0.02
    assert "secret" not in repr(outcome)
    with pytest.raises(dataclasses.FrozenInstanceError):
        outcome.wait = 0


def test_refusals_give_their_reason_and_their_wait(bulkhead, outcomes):
    with bulkhead.acquire():
        refuse(bulkhead, timeout=0.05)
        refuse(bulkhead, weight=2)
    assert endings(outcomes) == [("refused", "timeout"), ("refused", "too_heavy"), ("ran", None)]
    assert (outcomes[0].wait >= 0.05, outcomes[0].hold) == (True, None)


@pytest.mark.parametrize("kind", ["redis", "local"])
def test_rates_and_pauses_give_their_reasons_and_no_label(pools, outcomes, kind):
    limits = {"rates": [Rate("tokens", 10, 3600, 10)], "per_key": PerKey(rates=[Rate("calls", 1, 3600)])}
    bulkhead = pools.create("calls", 5, **limits) if kind == "redis" else LocalBulkhead(5, **limits)
    with bulkhead.acquire(key="a", label="secret") as permit:
        refuse(bulkhead, cost={"tokens": 10})
        refuse(bulkhead, key="a")
        permit.overloaded(retry_after=60)
        refuse(bulkhead)
    assert [outcome.reason for outcome in outcomes] == ["rate", "key_rate", "paused", None]
    assert "secret" not in repr(outcomes)


def test_a_cancelled_waiter_and_a_cancelled_holder_each_give_one_record(bulkhead, outcomes):
    async def main():
        hold = bulkhead.guard(asyncio.sleep)
        tasks = [asyncio.create_task(hold(60)) for _ in range(2)]
        await wait_until_async(lambda: bulkhead.status().queued)
        await asyncio.sleep(0.05)
        for task in reversed(tasks):
            task.cancel()
            await asyncio.wait([task])

    asyncio.run(main())
    assert endings(outcomes) == [("cancelled", None), ("ran", None)]


def test_a_missing_bulkhead_and_a_lost_permit_are_told_apart(pools, outcomes):
    refuse(Bulkhead("missing", client=pools.client))
    bulkhead = pools.create("calls", 1)
    with bulkhead.permit() as permit:
        pools.revoke("calls")
        wait_until(lambda: permit.lost)
    assert endings(outcomes) == [("refused", "not_found"), ("ran", "lost")]


def test_an_outage_is_told_whatever_the_policy(proxy, outcomes):
    proxy.refuse()
    with Client(proxy.url) as client:
        refuse(Bulkhead("calls", client=client))
        Bulkhead("calls", client=client, when_unavailable="allow").acquire().release()
        refuse(Bulkhead("calls", client=client, when_unavailable=LocalBulkhead(0)))
    assert endings(outcomes) == [("refused", "unavailable"), ("ran", "uncounted"), ("refused", "full")]


def test_a_failing_hook_is_logged_and_harms_neither_the_call_nor_other_hooks(bulkhead, add_hook, caplog):
    heard = []
    add_hook(lambda outcome: 1 / 0)
    add_hook(heard.append)
    assert bulkhead.guard(lambda: "result")() == "result"
    refuse(bulkhead, weight=2)
    assert len(heard) == caplog.text.count("a telemetry hook failed") == 2
    wait_until(lambda: bulkhead.status().in_use == 0)


def test_an_interrupt_in_a_hook_leaks_no_permit(bulkhead, add_hook):
    add_hook(sys.exit)
    with pytest.raises(SystemExit), bulkhead.permit():
        pass
    wait_until(lambda: bulkhead.status().in_use == 0)


def test_without_a_hook_no_record_is_made(bulkhead, outcomes, monkeypatch):
    telemetry.remove_hook(outcomes.append)
    monkeypatch.setattr(telemetry.Outcome, "__init__", lambda *_: pytest.fail("a record was made"))
    with bulkhead.acquire():
        refuse(bulkhead, timeout=0)
    assert outcomes == []


def run_one_and_refuse_one():
    bulkhead = LocalBulkhead(1, name="payments")
    with bulkhead.acquire(key="secret"):
        refuse(bulkhead, key="secret")
    telemetry.emit(telemetry.Outcome("payments", "deferred", "full", wait=3))


def test_prometheus_gets_counts_waits_and_holds(add_hook):
    registry = CollectorRegistry()
    add_hook(PrometheusHook(registry))
    run_one_and_refuse_one()

    def sample(name, **labels):
        return registry.get_sample_value(f"bulkheads_client_{name}", {"bulkhead": "payments", **labels})

    assert sample("calls_total", result="ran", reason="") == 1
    assert sample("calls_total", result="refused", reason="full") == 1
    assert sample("wait_seconds_sum", result="deferred") == 3
    assert sample("hold_seconds_count") == 1
    assert b"secret" not in generate_latest(registry)


@pytest.mark.parametrize("span_events", [True, False])
def test_opentelemetry_gets_metrics_and_span_events(add_hook, span_events):
    reader = InMemoryMetricReader()
    add_hook(OpenTelemetryHook(MeterProvider([reader]), span_events=span_events))
    with TracerProvider().get_tracer("test").start_as_current_span("request") as span:
        run_one_and_refuse_one()

    metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    points = {
        (metric.name.removeprefix("bulkheads.client."), *point.attributes.values()): point
        for metric in metrics
        for point in metric.data.data_points
    }
    assert points["calls", "payments", "ran"].value == 1
    assert points["calls", "payments", "refused", "full"].value == 1
    assert points["wait", "payments", "deferred"].sum == 3
    assert points["hold", "payments"].count == 1
    assert points["hold", "payments"].explicit_bounds[0] == 0.001
    events = [(event.attributes["result"], "hold" in event.attributes) for event in span.events]
    assert events == ([("refused", False), ("ran", True), ("deferred", False)] if span_events else [])


def test_the_example_reports_in_all_three_ways():
    example = Path(__file__).parents[2] / "examples" / "telemetry.py"
    output = subprocess.check_output([sys.executable, example], text=True)
    assert "result='refused', reason='full'" in output
    assert 'bulkheads_client_calls_total{bulkhead="payments",reason="full",result="refused"} 1.0' in output
    assert '"name": "bulkheads.client.hold"' in output
