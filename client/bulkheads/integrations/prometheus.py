"""A telemetry hook that keeps Prometheus metrics. It needs the extra `prometheus`."""

from collections.abc import Sequence
from functools import cache

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram

from bulkheads.telemetry import Outcome

__all__ = ["PrometheusHook"]

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


class PrometheusHook:
    """Pass one to `bulkheads.telemetry.add_hook`. A registry takes only one. `buckets` are in seconds."""

    def __init__(self, registry: CollectorRegistry = REGISTRY, *, buckets: Sequence[float] = _BUCKETS):
        calls = Counter(
            "bulkheads_client_calls",
            "Calls that have ended, by how and why.",
            ("bulkhead", "result", "reason"),
            registry=registry,
        )
        wait = Histogram(
            "bulkheads_client_wait_seconds",
            "The time from a call to its answer.",
            ("bulkhead", "result"),
            registry=registry,
            buckets=buckets,
        )
        hold = Histogram(
            "bulkheads_client_hold_seconds",
            "The time for which a call held its permit.",
            ("bulkhead",),
            registry=registry,
            buckets=buckets,
        )
        # Looking a series up costs more than updating it.
        self._calls, self._wait, self._hold = cache(calls.labels), cache(wait.labels), cache(hold.labels)

    def __call__(self, outcome: Outcome) -> None:
        self._calls(outcome.bulkhead, outcome.result, outcome.reason or "").inc()
        self._wait(outcome.bulkhead, outcome.result).observe(outcome.wait)
        if outcome.hold is not None:
            self._hold(outcome.bulkhead).observe(outcome.hold)
