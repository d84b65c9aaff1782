"""Each bulkhead's Prometheus metrics, from the last check of its pool. A scrape does no I/O."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from bulkheads.pool.state import PoolState
from bulkheads.status import Status
from bulkheads_operator.decisions.status import Finding

_LABELS = ("bulkhead_namespace", "bulkhead")

_GAUGES: dict[str, tuple[str, Callable[[PoolState], float]]] = {
    "max_parallelization": ("Slots that may be in use.", lambda pool: pool.status.current_limit),
    "ceiling": ("The most that an adaptive limit may be.", lambda pool: pool.status.max_parallelization),
    "max_queueing": ("Callers that may wait.", lambda pool: pool.status.max_queueing),
    "in_use": ("Slots in use.", lambda pool: pool.status.in_use),
    "queued": ("Callers that wait.", lambda pool: pool.status.queued),
    "deferred": ("Jobs that wait for their turns in their brokers.", lambda pool: pool.status.deferred),
    "oldest_deferred_age_seconds": (
        "How long ago the oldest deferred job first came.",
        lambda pool: pool.status.oldest_deferred_age,
    ),
    "peak_in_use": (
        "The most slots in use in this minute and the last.",
        lambda pool: pool.status.peak_in_use,
    ),
    "peak_demand": (
        "The most slots in use plus callers waiting, in this minute and the last.",
        lambda pool: pool.peak_demand,
    ),
    "overridden": ("1 while a BulkheadOverride is in force.", lambda pool: bool(pool.origin.override)),
    "observing": ("1 in Observe mode.", lambda pool: pool.status.limits.mode == "Observe"),
}
_COUNTERS: dict[str, tuple[str, Callable[[PoolState], float]]] = {
    "admitted": ("Calls admitted.", lambda pool: pool.status.admitted),
    "over_limit": ("Calls that ran only because of Observe mode.", lambda pool: pool.status.over_limit),
    "overloads": ("Callers' reports of overload.", lambda pool: pool.overloads),
    "deferrals": ("Times that a job went back to its broker.", lambda pool: pool.deferrals),
}
# Each has one more label. Rates are only the bulkhead's own, so that keys' overrides add no series.
_Breakdowns = dict[str, tuple[str, str, Callable[[PoolState], Mapping[str, float]]]]
_GAUGE_BREAKDOWNS: _Breakdowns = {
    "paused": ("1 while no call may start.", "cause", lambda pool: _pauses(pool.status)),
    "rate_limit": (
        "The cost that may start in one period of a rate.",
        "rate",
        lambda pool: {rate.name: rate.limit for rate in pool.status.limits.rates},
    ),
    "rate_period_seconds": (
        "The period of a rate.",
        "rate",
        lambda pool: {rate.name: rate.per for rate in pool.status.limits.rates},
    ),
    "rate_used": ("The cost that started in the last period.", "rate", lambda pool: pool.status.rates_used),
}
_COUNTER_BREAKDOWNS: _Breakdowns = {
    "rejected": (
        "Calls rejected.",
        "reason",
        lambda pool: {reason.value: count for reason, count in pool.rejections.items()},
    ),
    "reclaimed": ("Permits taken back from their holders.", "cause", lambda pool: pool.reclaimed),
    "rate_spent": ("The cost that was charged to a rate.", "rate", lambda pool: pool.rates_spent),
    "rate_refunded": (
        "The cost that calls gave back as they settled.",
        "rate",
        lambda pool: pool.rates_refunded,
    ),
}
_SUMMARIES: dict[str, tuple[str, Callable[[PoolState], tuple[int, float]]]] = {
    "wait_seconds": (
        "How long admitted calls waited.",
        lambda pool: (pool.status.admitted, pool.wait_seconds),
    ),
    "hold_seconds": ("How long released permits were held.", lambda pool: (pool.released, pool.hold_seconds)),
}


class BulkheadCollector(Collector):
    def __init__(self, findings: dict[str, Finding]) -> None:
        self._findings = findings

    def collect(self) -> Iterator[Metric]:
        findings = [(name.split("/"), finding) for name, finding in self._findings.copy().items()]
        pools = [(labels, finding.pool) for labels, finding in findings if finding.pool]

        ready = GaugeMetricFamily("bulkhead_ready", "1 if Redis enforces the spec safely.", labels=_LABELS)
        for labels, finding in findings:
            ready.add_metric(labels, finding.problem is None)
        yield ready
        for kind, table in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
            for name, (description, value_of) in table.items():
                family = kind(f"bulkhead_{name}", description, labels=_LABELS)
                for labels, pool in pools:
                    family.add_metric(labels, value_of(pool))
                yield family
        for kind, breakdowns in (
            (GaugeMetricFamily, _GAUGE_BREAKDOWNS),
            (CounterMetricFamily, _COUNTER_BREAKDOWNS),
        ):
            for name, (description, label, values_of) in breakdowns.items():
                family = kind(f"bulkhead_{name}", description, labels=(*_LABELS, label))
                for labels, pool in pools:
                    for part, value in values_of(pool).items():
                        family.add_metric([*labels, part], value)
                yield family
        for name, (description, totals_of) in _SUMMARIES.items():
            summary = SummaryMetricFamily(f"bulkhead_{name}", description, labels=_LABELS)
            for labels, pool in pools:
                summary.add_metric(labels, *totals_of(pool))
            yield summary


def _pauses(use: Status) -> dict[str, bool]:
    causes = {
        "zero_limit": use.max_parallelization == 0,
        "recovery": use.recovering,
        "overload": use.paused_for > 0,
    }
    return {cause: applies and use.limits.mode == "Enforce" for cause, applies in causes.items()}
