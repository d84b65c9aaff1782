"""What an administrator sees of a pool."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from bulkheads.errors import Reason
from bulkheads.pool.identity import Identity
from bulkheads.pool.stored_limits import StoredLimits, read_limits
from bulkheads.spec import MAX_PRIORITY
from bulkheads.status import Status

SUSPECT_AFTER = 2.0
"""pool/lua/core/constants.lua has the same figure."""
LISTED_PROCESSES = 100
"""The most silent ones that a pool's state lists, and the most others."""
_SESSION_ID_LENGTH = 12
RECLAIM_CAUSES = ("lease_expired", "container_ended", "process_ended", "revoked", "max_hold")


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a pool's limits came from. All is empty for a pool that was set by hand."""

    owner: str = ""
    """The id of the operator's installation."""
    uid: str = ""
    generation: int = 0
    override: str = ""
    """The uid and generation of the BulkheadOverride that is in force, if one is."""
    until: int = 0
    """When the last of the resource's overrides ends, in seconds since 1970."""

    def __post_init__(self) -> None:
        if any(type(getattr(self, each.name)) is not type(each.default) for each in fields(self)):
            raise TypeError(f"{self!r:.200} has a field of the wrong type")


@dataclass(frozen=True, slots=True)
class Process:
    """A process that holds or awaits permits."""

    session: str
    identity: Identity
    in_use: int
    silence: float
    """Seconds since Redis heard from it."""

    @property
    def silent(self) -> bool:
        return self.silence >= SUSPECT_AFTER


@dataclass(frozen=True, slots=True)
class Work:
    """What the bodies in an adaptive pool did, as their own processes timed them."""

    calls: float = 0.0
    """Those that ended and reported no overload. The next three are sums over these."""
    slots: float = 0.0
    held: float = 0.0
    """Weight times seconds."""
    squares: float = 0.0
    """Weight times seconds squared."""
    overloaded: float = 0.0
    """Reports of overload, but not those that are for one key."""
    busy: float = 0.0
    """Slot-seconds of all bodies, unfinished ones too, less all the time of the overloaded ones."""


@dataclass(frozen=True, slots=True)
class Adaptation:
    """The last decision on an adaptive limit, and what has happened since."""

    state: str
    """As the operator stored it. Empty before its first decision."""
    decided: int
    now: int
    """Both are milliseconds on Redis's clock."""
    was_full: bool
    was_paused: bool
    work: Work

    @property
    def age(self) -> float:
        return (self.now - self.decided) / 1000

    @classmethod
    def decode(cls, stored: Mapping[str, Any]) -> Adaptation:
        sums = stored["work"] or {}
        work = Work(*(float(sums.get(each.name, 0)) for each in fields(Work)))
        state, decided = str(stored.get("state", "")), int(stored["decided"])
        return cls(state, decided, stored["now"], stored["was_full"], stored["was_paused"], work)


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolState:
    """The counters start again from zero when Redis loses the pool."""

    status: Status
    stored_limits: StoredLimits = field(repr=False)
    origin: Origin
    revision: int
    deleted: bool
    settled: bool
    processes: Sequence[Process]
    """The silent ones first. Cut short for a pool that has very many."""
    peak_demand: int
    """The most slots in use plus calls waiting, in this minute and the last."""
    rejections: Mapping[Reason, int]
    reclaimed: Mapping[str, int]
    """Permits taken back, for each of RECLAIM_CAUSES."""
    last_revoked: Identity
    """Whose permit was revoked last. Empty if none was."""
    wait_seconds: float
    """The time that admitted calls waited, in all."""
    released: int
    hold_seconds: float
    """The time that released permits were held, in all."""
    overloads: int = 0
    """Callers' reports of overload."""
    deferrals: int = 0
    """How often jobs went back to their brokers."""
    rates_spent: Mapping[str, int] = field(default_factory=dict)
    rates_refunded: Mapping[str, int] = field(default_factory=dict)
    """For each of the bulkhead's own rates, the cost that was charged, and what `settle` gave back of it."""
    adaptation: Adaptation | None = None

    @classmethod
    def decode(cls, name: str, reply: bytes, earlier: StoredLimits | None) -> PoolState:
        pool = json.loads(reply.decode(errors="replace"))
        tallies, origin = pool["tallies"] or {}, pool["origin"]
        rates, stored_limits = pool["rates"] or {}, read_limits(pool, earlier)
        adaptive = pool.get("adaptive")
        rejections = {reason: tallies.get(reason.value, 0) for reason in Reason}
        return cls(
            status=Status(
                name=name,
                limits=stored_limits.limits,
                in_use=pool["in_use"],
                queued=pool["queued"],
                peak_in_use=pool["peak"],
                admitted=pool["admitted"],
                rejected=sum(rejections.values()),
                over_limit=tallies.get("over_limit", 0),
                recovering=pool["recovering"],
                adapted_limit=adaptive and int(adaptive["limit"]),
                paused_for=pool["paused_for"] / 1000,
                deferred=pool["deferred"][0],
                oldest_deferred_age=pool["deferred"][1] / 1000,
                rates_used={name: int(rate["used"]) for name, rate in rates.items()},
            ),
            stored_limits=stored_limits,
            origin=Origin(
                origin["owner"],
                origin["uid"],
                origin["generation"],
                origin.get("override", ""),
                origin.get("until", 0),
            ),
            revision=pool["revision"],
            deleted=pool["deleted"],
            settled=pool["settled"],
            processes=[
                Process(session, Identity.decode(identity), in_use, silence / 1000)
                for session, identity, in_use, silence in pool["sessions"]
            ],
            peak_demand=pool["demand"],
            rejections=rejections,
            reclaimed={cause: tallies.get(cause, 0) for cause in RECLAIM_CAUSES},
            last_revoked=Identity.decode(tallies.get("last_revoked") or "{}"),
            wait_seconds=pool["waited"] / 1000,
            released=pool["released"],
            hold_seconds=pool["held"] / 1000,
            adaptation=adaptive and Adaptation.decode(adaptive),
            deferrals=tallies.get("deferred", 0),
            overloads=tallies.get("overloaded", 0),
            rates_spent={name: int(rate["spent"]) for name, rate in rates.items()},
            rates_refunded={name: int(rate["refunded"]) for name, rate in rates.items()},
        )


@dataclass(frozen=True, slots=True)
class KeyState:
    """A key that holds, waits or is paused."""

    key: str
    in_use: int
    queued: int
    paused_for: float
    """Seconds that are left of its own pause."""

    @classmethod
    def decode(cls, row: Sequence[Any]) -> KeyState:
        key, in_use, queued, paused_for = row
        return cls(key.decode(errors="replace"), in_use, queued, paused_for / 1000)


@dataclass(frozen=True, slots=True, kw_only=True)
class Claim:
    """A call that holds a permit or waits for one."""

    id: str
    state: Literal["holding", "waiting"]
    identity: Identity
    key: str | None
    weight: int
    priority: int
    """A nested call that has waited has one above 1000, which is the lower the lighter the call is."""
    order: int
    """Among waiters of one priority, the lower goes first."""
    age: float
    """Seconds since it began to hold, or to wait."""
    label: str | None = None
    site: str | None = None
    """The file and line where a call without a label asked for its permit. Version 0.1 does not say."""

    @property
    def session(self) -> str:
        return self.id[:_SESSION_ID_LENGTH]

    @property
    def place(self) -> tuple[int, float, int]:
        """For sorting: the holders, oldest first, and then the waiters in the order of their turns."""
        if self.state == "holding":
            return 0, -self.age, 0
        return (
            (1, self.priority, self.order)
            if self.priority > MAX_PRIORITY
            else (2, -self.priority, self.order)
        )

    @classmethod
    def decode(cls, row: Sequence[Any]) -> Claim:
        claim_id, state, weight, priority, order, age, identity, *texts = row
        key, label, site = (None if text is None else text.decode(errors="replace") for text in texts)
        return cls(
            id=claim_id.decode(),
            state=state.decode(),
            identity=Identity.decode(identity),
            key=key,
            label=label,
            site=site,
            weight=weight,
            priority=priority,
            order=order,
            age=max(age, 0) / 1000,
        )
