"""A spec and its edits, in words whose length does not grow with the keys that it lists."""

from collections.abc import Sequence

from bulkheads.spec import KeyOverride, Limits, PerKey, Rate, format_duration

_UNSET = "none"
_KEYS_NAMED = 3
_MAX_KEY_LENGTH = 40


def describe_limits(limits: Limits) -> str:
    """The sizes and the mode, and whatever else is not at its default."""
    defaults = _fields(Limits(0))
    shown = [
        f"{field}: {value}"
        for field, value in _fields(limits).items()
        if value != defaults[field] or field in ("maxParallelization", "maxQueueing", "mode")
    ]
    if overrides := _overrides(limits):
        shown.append(f"perKey.overrides: {_name_some(list(overrides))}")
    return ", ".join(shown)


def describe_changes(old: Limits, new: Limits) -> dict[str, str]:
    """For each field that differs, how."""
    before = _fields(old)
    changes = {
        field: f"from {before[field]} to {value}"
        for field, value in _fields(new).items()
        if value != before[field]
    }
    was, now = _overrides(old), _overrides(new)
    keys = {
        "added": [key for key in now if key not in was],
        "edited": [key for key in now if key in was and now[key] != was[key]],
        "removed": [key for key in was if key not in now],
    }
    if parts := [f"{verb} {_name_some(listed)}" for verb, listed in keys.items() if listed]:
        changes["perKey.overrides"] = f"({'; '.join(parts)})"
    return changes


def _fields(limits: Limits) -> dict[str, object]:
    per_key = limits.per_key or PerKey()
    fields = {
        "maxParallelization": limits.max_parallelization,
        "maxQueueing": limits.max_queueing,
        "mode": limits.mode,
        "order": limits.order,
        "whileDraining": limits.while_draining,
        "queueTimeout": format_duration(limits.queue_timeout),
        "lease": format_duration(limits.lease),
        "maxHold": limits.max_hold and format_duration(limits.max_hold),
        "maxPause": format_duration(limits.max_pause),
        "rates": _rates(limits.rates),
        "adaptive.minParallelization": limits.adaptive and limits.adaptive.min_parallelization,
        "adaptive.latencyTolerancePercent": limits.adaptive and limits.adaptive.latency_tolerance_percent,
        "perKey.maxParallelization": per_key.max_parallelization,
        "perKey.maxQueueing": per_key.max_queueing,
        "perKey.rates": _rates(per_key.rates),
    }
    return {field: _UNSET if value is None else value for field, value in fields.items()}


def _rates(rates: Sequence[Rate]) -> str | None:
    words = [f"{rate} with a burst of {rate.burst}" if rate.burst else str(rate) for rate in rates]
    return f"[{', '.join(words)}]" if words else None


def _overrides(limits: Limits) -> dict[object, KeyOverride]:
    return {override.key: override for override in limits.per_key.overrides} if limits.per_key else {}


def _name_some(keys: Sequence[object]) -> str:
    named = ", ".join(f"{key!r:.{_MAX_KEY_LENGTH}}" for key in keys[:_KEYS_NAMED])
    return f"{named} and {len(keys) - _KEYS_NAMED} more" if len(keys) > _KEYS_NAMED else named
