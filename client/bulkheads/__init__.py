"""A concurrency limit that holds across all pods, and is resized live as a Kubernetes resource."""

from bulkheads.api.all_of import all_of
from bulkheads.api.bulkhead import Bulkhead
from bulkheads.api.client import Client
from bulkheads.api.limiter import Limiter
from bulkheads.api.local_bulkhead import LocalBulkhead
from bulkheads.api.permit import Permit, current_permit
from bulkheads.errors import (
    BulkheadError,
    BulkheadNotFoundError,
    BulkheadRejectedError,
    BulkheadTimeoutError,
    BulkheadUnavailableError,
    Reason,
)
from bulkheads.spec import KeyOverride, Limits, PerKey, Rate
from bulkheads.status import Status

__all__ = [
    "Bulkhead",
    "BulkheadError",
    "BulkheadNotFoundError",
    "BulkheadRejectedError",
    "BulkheadTimeoutError",
    "BulkheadUnavailableError",
    "Client",
    "KeyOverride",
    "Limiter",
    "Limits",
    "LocalBulkhead",
    "PerKey",
    "Permit",
    "Rate",
    "Reason",
    "Status",
    "all_of",
    "current_permit",
]
