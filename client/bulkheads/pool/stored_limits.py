"""Limits as the pool stores them: flat JSON, in milliseconds, with unset values left out."""

import json
from typing import Any

from bulkheads.spec import Limits, PerKey


def encode_limits(limits: Limits) -> str:
    per_key = limits.per_key
    stored = {
        "maxParallelization": limits.max_parallelization,
        "maxQueueing": limits.max_queueing,
        "queueTimeout": round(limits.queue_timeout * 1000),
        "lease": round(limits.lease * 1000),
        "maxHold": limits.max_hold and round(limits.max_hold * 1000),
        "keyMaxParallelization": per_key and per_key.max_parallelization,
        "keyMaxQueueing": per_key and per_key.max_queueing,
        "shed": limits.while_draining == "Shed" or None,
        "observe": limits.mode == "Observe" or None,
    }
    return json.dumps(
        {name: value for name, value in stored.items() if value is not None}, separators=(",", ":")
    )


def decode_limits(stored: dict[str, Any]) -> Limits:
    """Fields that a later version added are ignored."""
    per_key = None
    if "keyMaxParallelization" in stored:
        per_key = PerKey(stored["keyMaxParallelization"], stored.get("keyMaxQueueing"))
    return Limits(
        max_parallelization=stored["maxParallelization"],
        max_queueing=stored["maxQueueing"],
        queue_timeout=stored["queueTimeout"] / 1000,
        lease=stored["lease"] / 1000,
        max_hold=stored["maxHold"] / 1000 if "maxHold" in stored else None,
        per_key=per_key,
        # As the scripts read them: to Lua, 0 and null are true.
        while_draining="Queue" if stored.get("shed", False) is False else "Shed",
        mode="Enforce" if stored.get("observe", False) is False else "Observe",
    )
