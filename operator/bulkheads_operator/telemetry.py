"""What the operator says of itself: its log and its own metrics."""

import logging
import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from pythonjsonlogger.json import JsonFormatter

log = logging.getLogger("bulkheads_operator")

_REPEAT_AFTER = 60.0
_SOURCES = ("redis", "kubernetes", "internal")

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)
REDIS_UP = Gauge("bulkheads_operator_redis_up", "1 if Redis answered the last check.", registry=REGISTRY)
POOLS_RESTORED = Counter(
    "bulkheads_operator_pools_restored", "Pools written again after Redis lost them.", registry=REGISTRY
)
POOLS_REPAIRED = Counter(
    "bulkheads_operator_pools_repaired",
    "Pools set right after something else altered them.",
    registry=REGISTRY,
)
REDIS_MEMORY_USED = Gauge("bulkheads_redis_memory_used_bytes", "Redis's used_memory.", registry=REGISTRY)
REDIS_MEMORY_MAX = Gauge("bulkheads_redis_memory_max_bytes", "Redis's maxmemory, or 0.", registry=REGISTRY)
STATUS_WRITES = Counter("bulkheads_operator_status_writes", "Writes of a status.", registry=REGISTRY)
RECONCILE_SECONDS = Histogram(
    "bulkheads_operator_reconcile_seconds",
    "The time to check and repair a batch of pools.",
    registry=REGISTRY,
)
_ERRORS = Counter("bulkheads_operator_errors", "Failed operations.", ["source"], registry=REGISTRY)
ERRORS = {source: _ERRORS.labels(source) for source in _SOURCES}

_last_logged: dict[str, tuple[str, float]] = {}


def report_error(source: str, task: str, error: object) -> None:
    """Count a failure that will be tried again, and log it unless this task has just logged the same."""
    ERRORS[source].inc()
    text, now = str(error), time.monotonic()
    last_text, last_time = _last_logged.get(task, (None, now))
    if text != last_text or now - last_time > _REPEAT_AFTER:
        _last_logged[task] = text, now
        log.warning("Cannot %s: %s", task, text, extra={"source": source})


def configure_logging(log_format: str, level: str) -> None:
    handler = logging.StreamHandler()
    if log_format == "json":
        names = {"levelname": "level", "name": "logger"}
        handler.setFormatter(
            JsonFormatter("%(levelname)s %(name)s %(message)s", rename_fields=names, timestamp=True)
        )
    else:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    # kopf writes a line for each event at INFO, and the libraries' DEBUG lines quote whole requests.
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    logging.captureWarnings(True)
    log.setLevel(level.upper())
