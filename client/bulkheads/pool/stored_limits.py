"""Limits as the pool stores them: flat JSON, in milliseconds, with unset values left out.

Every script reads the spec, so the keys' overrides are stored apart from it.
"""

import json
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from bulkheads.spec import Adaptive, KeyOverride, Limits, PerKey, Rate

_DEFAULT_MAX_PAUSE = Limits(0).max_pause
_NO_KEY_LIMITS = PerKey()
# In place of the size, in a pool that version 0.1 must not serve.
_NOT_FOR_OLD_SCRIPTS = "upgrade bulkheads"

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class StoredLimits(NamedTuple):
    """A pool's limits at one revision, with the JSON that they were read from."""

    revision: int
    spec: str
    overrides: str
    limits: Limits


def read_limits(pool: dict[str, Any], earlier: StoredLimits | None) -> StoredLimits:
    """From an inspection's reply, which lacks the keys' overrides if `earlier` has those of its revision."""
    texts = pool["spec"], earlier.overrides if earlier and pool["overrides"] is False else pool["overrides"]
    if earlier and texts == (earlier.spec, earlier.overrides):
        return earlier._replace(revision=pool["revision"])
    return StoredLimits(pool["revision"], *texts, decode_limits(json.loads(texts[0]), texts[1]))


def encode_limits(limits: Limits) -> str:
    per_key = limits.per_key or _NO_KEY_LIMITS
    is_fair, rate_names = limits.order == "FairShare", sorted(limits.rate_names)
    stored: dict[str, Any] = {
        "maxParallelization": limits.max_parallelization,
        "maxQueueing": limits.max_queueing,
        "queueTimeout": round(limits.queue_timeout * 1000),
        "lease": round(limits.lease * 1000),
        "maxHold": limits.max_hold and round(limits.max_hold * 1000),
        "keyMaxParallelization": per_key.max_parallelization,
        "keyMaxQueueing": per_key.max_queueing,
        "shed": limits.while_draining == "Shed" or None,
        "observe": limits.mode == "Observe" or None,
        "maxPause": None if limits.max_pause == _DEFAULT_MAX_PAUSE else round(limits.max_pause * 1000),
    }
    features = {
        "rates": rate_names,
        "fair_share": is_fair,
        "key_overrides": per_key.overrides,
        "adaptive": limits.adaptive,
    }
    if needs := [name for name, is_used in features.items() if is_used]:
        rules = {
            "rates": _encode_rates(limits.rates) or None,
            "keyRates": _encode_rates(per_key.rates) or None,
            "rateNames": " ".join(rate_names) or None,
            "fair": is_fair or None,
            "keyOverrides": bool(per_key.overrides) or None,
        }
        stored |= {
            "maxParallelization": _NOT_FOR_OLD_SCRIPTS,
            "size": limits.max_parallelization,
            "needs": needs,
            "floor": limits.adaptive and limits.adaptive.min_parallelization,
            "tolerance": limits.adaptive and limits.adaptive.latency_tolerance_percent,
            **rules,
            "rules": f"{zlib.crc32((_to_json(rules) + encode_overrides(limits)).encode()):x}",
        }
    return _to_json(_without_unset(stored))


def encode_overrides(limits: Limits) -> str:
    overrides = [
        {
            "key": override.key,
            "keyMaxParallelization": override.max_parallelization,
            "keyMaxQueueing": override.max_queueing,
            "keyRates": None if override.rates is None else _encode_rates(override.rates),
            "share": override.share,
        }
        for override in (limits.per_key or _NO_KEY_LIMITS).overrides
    ]
    return _to_json([_without_unset(each) for each in overrides])


def decode_limits(stored: dict[str, Any], overrides: str = "[]") -> Limits:
    """Fields that a later version added are ignored."""
    return Limits(
        max_parallelization=stored["size"] if "size" in stored else stored["maxParallelization"],
        max_queueing=stored["maxQueueing"],
        queue_timeout=stored["queueTimeout"] / 1000,
        lease=stored["lease"] / 1000,
        max_hold=stored["maxHold"] / 1000 if "maxHold" in stored else None,
        per_key=PerKey(
            stored.get("keyMaxParallelization"),
            stored.get("keyMaxQueueing"),
            _decode_rates(stored.get("keyRates", ())),
            _decode_overrides(overrides),
        ),
        while_draining="Shed" if _is_true(stored, "shed") else "Queue",
        mode="Observe" if _is_true(stored, "observe") else "Enforce",
        rates=_decode_rates(stored.get("rates", ())),
        max_pause=stored["maxPause"] / 1000 if "maxPause" in stored else _DEFAULT_MAX_PAUSE,
        order="FairShare" if _is_true(stored, "fair") else "Arrival",
        adaptive=Adaptive(stored["floor"], stored["tolerance"]) if "floor" in stored else None,
    )


def decode_rate_names(stored: dict[str, Any]) -> frozenset[str]:
    """With those of the overrides, which a process is never sent."""
    return frozenset(stored.get("rateNames", "").split())


def _decode_overrides(text: str) -> tuple[KeyOverride, ...]:
    return tuple(
        KeyOverride(
            stored["key"],
            stored.get("keyMaxParallelization"),
            stored.get("keyMaxQueueing"),
            _decode_rates(stored["keyRates"]) if "keyRates" in stored else None,
            stored["share"],
        )
        for stored in json.loads(text)
    )


def _encode_rates(rates: Sequence[Rate]) -> list[dict[str, Any]]:
    return [
        _without_unset(
            {"name": rate.name, "limit": rate.limit, "per": round(rate.per * 1000), "burst": rate.burst}
        )
        for rate in rates
    ]


def _decode_rates(stored: Sequence[dict[str, Any]]) -> list[Rate]:
    return [Rate(each["name"], each["limit"], each["per"] / 1000, each.get("burst")) for each in stored]


def _without_unset(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _is_true(stored: dict[str, Any], name: str) -> bool:
    """As the scripts read it: to Lua, 0 and null are true."""
    return stored.get(name, False) is not False
