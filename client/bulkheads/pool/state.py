"""What an administrator sees of a pool."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

from bulkheads.errors import Reason
from bulkheads.pool.identity import Identity
from bulkheads.pool.stored_limits import decode_limits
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
        if any(type(getattr(self, field.name)) is not type(field.default) for field in fields(self)):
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


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolState:
    """The counters start again from zero when Redis loses the pool."""

    status: Status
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

    @classmethod
    def decode(cls, name: str, reply: bytes) -> PoolState:
        pool = json.loads(reply.decode(errors="replace"))
        tallies, origin = pool["tallies"] or {}, pool["origin"]
        rejections = {reason: tallies.get(reason.value, 0) for reason in Reason}
        return cls(
            status=Status(
                name=name,
                limits=decode_limits(pool["spec"]),
                in_use=pool["in_use"],
                queued=pool["queued"],
                peak_in_use=pool["peak"],
                admitted=pool["admitted"],
                rejected=sum(rejections.values()),
                over_limit=tallies.get("over_limit", 0),
                recovering=pool["recovering"],
            ),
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
        )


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
        claim_id, state, weight, priority, order, age, identity, *key = row
        return cls(
            id=claim_id.decode(),
            state=state.decode(),
            identity=Identity.decode(identity),
            key=key[0].decode(errors="replace") if key else None,
            weight=weight,
            priority=priority,
            order=order,
            age=max(age, 0) / 1000,
        )
