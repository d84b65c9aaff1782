"""What a Bulkhead declares: names, limits, defaults and bounds, as the CRD states them."""

from bulkheads.spec.adaptive import Adaptive
from bulkheads.spec.keys import MAX_OVERRIDES, MAX_SHARE, KeyOverride, PerKey
from bulkheads.spec.limits import DURATION_BOUNDS, Limits, Mode, Order, WhileDraining
from bulkheads.spec.rates import MAX_COST, MAX_RATES, PER_BOUNDS, RATE_NAME, Rate, check_cost
from bulkheads.spec.values import (
    MAX_DURATION_LENGTH,
    MAX_KEY_LENGTH,
    MAX_PRIORITY,
    MAX_SIZE,
    Duration,
    Key,
    as_text,
    check_choice,
    check_integer,
    check_key,
    check_namespace,
    check_seconds,
    format_duration,
    parse_duration,
    split_name,
)

__all__ = [
    "DURATION_BOUNDS",
    "MAX_COST",
    "MAX_DURATION_LENGTH",
    "MAX_KEY_LENGTH",
    "MAX_OVERRIDES",
    "MAX_PRIORITY",
    "MAX_RATES",
    "MAX_SHARE",
    "MAX_SIZE",
    "PER_BOUNDS",
    "RATE_NAME",
    "Adaptive",
    "Duration",
    "Key",
    "KeyOverride",
    "Limits",
    "Mode",
    "Order",
    "PerKey",
    "Rate",
    "WhileDraining",
    "as_text",
    "check_choice",
    "check_cost",
    "check_integer",
    "check_key",
    "check_namespace",
    "check_seconds",
    "format_duration",
    "parse_duration",
    "split_name",
]
