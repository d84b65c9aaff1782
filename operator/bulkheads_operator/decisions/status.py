"""What a Bulkhead's status should say."""

import math
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from bulkheads.pool.state import PoolState
from bulkheads.spec import format_duration
from bulkheads.status import Status
from bulkheads.transport.failures import RedisFailure
from bulkheads_operator.decisions import adapting, holders, overrides
from bulkheads_operator.decisions.formats import fit, rfc3339, with_conditions
from bulkheads_operator.decisions.plan import Owner
from bulkheads_operator.decisions.resource import GROUP, Json, Resource

_MAX_LABEL_LENGTH = 63
_MAX_MESSAGE_LENGTH = 900  # an Event's message may have 1024 bytes
_ENTRIES_WRITTEN_PER_SECOND = 200
_PAUSE_TOLERANCE = 2  # seconds
USE_FIELDS = (
    "inUse",
    "queued",
    "peakInUse",
    "overLimit",
    "rates",
    "pausedUntil",
    "overloads",
    "deferred",
    "oldestDeferredAge",
    "holders",
    "oldestHolders",
)


class Reason(StrEnum):
    ENFORCED = "Enforced"
    OBSERVING = "Observing"
    REDIS_UNAVAILABLE = "RedisUnavailable"
    REDIS_REFUSED = "RedisRefused"
    EVICTION_RISK = "EvictionRisk"
    FOREIGN_POOL = "ForeignPool"
    INVALID_SPEC = "InvalidSpec"
    ABOVE_LIMIT = "AboveLimit"
    NOT_DRAINING = "NotDraining"


@dataclass(frozen=True, slots=True)
class Problem:
    reason: Reason
    message: str


@dataclass(frozen=True, slots=True)
class Finding:
    """What a check found. `pool` is set only if it enforces the resource's spec."""

    resource: Resource
    pool: PoolState | None
    problem: Problem | None = None


def assess(
    owner: Owner, resource: Resource, pool: PoolState | RedisFailure | None, eviction_risk: str | None
) -> Finding:
    """Judge a resource for which no write is left to try."""
    if isinstance(pool, RedisFailure):
        reason = Reason.REDIS_REFUSED if pool.misconfigured else Reason.REDIS_UNAVAILABLE
        return Finding(resource, None, Problem(reason, fit(str(pool), _MAX_MESSAGE_LENGTH)))
    if resource.limits is None or pool is None:
        message = f"This operator cannot read the spec, and may need an upgrade: {resource.spec_error}"
        return Finding(resource, None, Problem(Reason.INVALID_SPEC, message))
    if owner.must_leave_alone(pool):
        message = (
            f"The pool in Redis belongs to the installation {pool.origin.owner!r:.400}. "
            "If that one is gone, give its id to this operator as BULKHEADS_TAKE_OVER_FROM"
        )
        return Finding(resource, None, Problem(Reason.FOREIGN_POOL, message))
    return Finding(resource, pool, Problem(Reason.EVICTION_RISK, eviction_risk) if eviction_risk else None)


def desired_status(finding: Finding, now: str, listing: holders.Listing | None = None) -> Json:
    resource, pool = finding.resource, finding.pool
    if pool is None or resource.declared is None:
        # Use that cannot be read is left out rather than left stale.
        status = {field: value for field, value in resource.status.items() if field not in USE_FIELDS}
    else:
        status = {
            "observedGeneration": resource.generation,
            "maxParallelization": resource.declared.max_parallelization,
            "maxQueueing": resource.declared.max_queueing,
            "currentLimit": pool.status.current_limit,
            "selector": _selector(resource),
            "inUse": pool.status.in_use,
            "queued": pool.status.queued,
            "peakInUse": pool.status.peak_in_use,
            "overLimit": pool.status.over_limit,
            "revoked": pool.reclaimed["revoked"],
        }
        optional = {
            "override": resource.override and overrides.summary(resource.override),
            "adaptive": _adaptive(pool),
            "rates": _rates(pool.status),
            "pausedUntil": _paused_until(resource.status, pool.status, now),
            "overloads": pool.overloads,
            "deferred": pool.status.deferred,
            "oldestDeferredAge": _oldest_deferred_age(pool.status),
            "holders": holders.by_pod(pool),
            "oldestHolders": holders.oldest(resource.status, pool, listing, now),
            "lastRevokedPod": fit(pool.last_revoked.pod, holders.MAX_POD_LENGTH),
        }
        status |= {field: value for field, value in optional.items() if value}
    return {**status, "conditions": with_conditions(resource, _verdicts(finding), now)}


def only_use_differs(old: Json, new: Json) -> bool:
    # An adaptive limit moves every second, so it is written at the pace of the use.
    adapts = "adaptive" in old and "adaptive" in new
    frequent = (*USE_FIELDS, "adaptive", "currentLimit") if adapts else USE_FIELDS
    return all(old.get(field) == new.get(field) for field in old.keys() | new if field not in frequent)


def use_write_gap(resource: Resource) -> float:
    """The least seconds between writes of its use. At each, the API server goes through the whole spec."""
    overrides = resource.declared.per_key.overrides if resource.declared and resource.declared.per_key else ()
    return sum(1 + len(override.rates or ()) for override in overrides) / _ENTRIES_WRITTEN_PER_SECOND


def _verdicts(finding: Finding) -> dict[str, tuple[str, str, str]]:
    pool, problem = finding.pool, finding.problem
    if problem:
        ready = ("False", problem.reason, problem.message)
    elif pool and pool.status.limits.mode == "Observe":
        ready = ("True", Reason.OBSERVING, "Redis counts the calls, and lets all of them run")
    else:
        ready = ("True", Reason.ENFORCED, "Redis enforces the limits")
    if pool is None:
        draining = ("Unknown", ready[1], "The use is not known")
    elif pool.status.draining:
        draining = ("True", Reason.ABOVE_LIMIT, "More slots are in use than the limit, until actions end")
    else:
        draining = ("False", Reason.NOT_DRAINING, "No excess is waiting to drain")
    return {"Ready": ready, "Draining": draining}


def _adaptive(pool: PoolState) -> Json | None:
    if not (pool.adaptation and (state := adapting.stored_state(pool.adaptation))):
        return None
    return {"phase": state.phase.value, "reason": fit(state.reason, _MAX_MESSAGE_LENGTH)}


def _rates(use: Status) -> list[Json]:
    return [
        {
            "name": rate.name,
            "used": use.rates_used[rate.name],
            "limit": rate.limit,
            "per": format_duration(rate.per),
        }
        for rate in use.limits.rates
    ]


def _oldest_deferred_age(use: Status) -> str | None:
    return holders.coarse_age(int(use.oldest_deferred_age)) if use.deferred else None


def _paused_until(status: Json, use: Status, now: str) -> str | None:
    if use.paused_for <= 0 or use.limits.mode == "Observe":
        return None
    # Any client may have written the pause, and an error here would stop the check of every pool.
    end = datetime.fromisoformat(now).timestamp() + math.ceil(min(use.paused_for, use.limits.max_pause))
    shown: str | None = status.get("pausedUntil")
    # Each check and each replica works out a slightly different end, which is not worth a write.
    if shown and abs(datetime.fromisoformat(shown).timestamp() - end) <= _PAUSE_TOLERANCE:
        return shown
    return rfc3339(end)


def _selector(resource: Resource) -> str:
    """An HPA refuses a target that has none, and two targets whose selectors match the same pod."""
    name = resource.short_name
    return f"{GROUP}/bulkhead={name if len(name) <= _MAX_LABEL_LENGTH else resource.uid}"
