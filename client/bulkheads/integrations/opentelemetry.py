"""A telemetry hook that reports to OpenTelemetry. It needs the extra `opentelemetry`."""

from opentelemetry import metrics, trace

from bulkheads.telemetry import Outcome

__all__ = ["OpenTelemetryHook"]

# The SDK's own boundaries suit milliseconds. A view overrides these.
_BOUNDARIES = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


class OpenTelemetryHook:
    """Pass one to `bulkheads.telemetry.add_hook`. `meter_provider=None` takes the global one.

    Unless `span_events` is off, each outcome is also an event on the caller's current span.
    """

    def __init__(self, meter_provider: metrics.MeterProvider | None = None, *, span_events: bool = True):
        meter = metrics.get_meter("bulkheads", meter_provider=meter_provider)
        self._span_events = span_events
        self._calls = meter.create_counter(
            "bulkheads.client.calls", "{call}", "Calls that have ended, by how and why."
        )
        self._wait, self._hold = (
            meter.create_histogram(name, "s", description, explicit_bucket_boundaries_advisory=_BOUNDARIES)
            for name, description in (
                ("bulkheads.client.wait", "The time from a call to its answer."),
                ("bulkheads.client.hold", "The time for which a call held its permit."),
            )
        )

    def __call__(self, outcome: Outcome) -> None:
        by_name = {"bulkhead": outcome.bulkhead}
        by_result = {**by_name, "result": outcome.result}
        by_reason = {**by_result, "reason": outcome.reason} if outcome.reason else by_result
        self._calls.add(1, by_reason)
        self._wait.record(outcome.wait, by_result)
        times = {"wait": outcome.wait}
        if outcome.hold is not None:
            self._hold.record(outcome.hold, by_name)
            times["hold"] = outcome.hold
        if self._span_events and (span := trace.get_current_span()).is_recording():
            span.add_event("bulkheads.call", {**by_reason, **times})
