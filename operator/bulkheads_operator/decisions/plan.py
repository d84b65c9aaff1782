"""The write, if any, that brings a pool in step with its resource."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from bulkheads.pool.admin import ABSENT, Change, Expiry
from bulkheads.pool.state import Origin, PoolState
from bulkheads.spec import Limits
from bulkheads_operator.decisions.edits import describe_limits
from bulkheads_operator.decisions.resource import Resource


@dataclass(frozen=True, slots=True)
class Owner:
    """This installation, as pools record it."""

    id: str
    predecessors: frozenset[str] = frozenset()
    """The owners whose pools it may take over."""
    owns_redis: bool = False
    """No other installation uses this Redis, so a pool that names another owner was altered."""

    def origin_of(self, resource: Resource) -> Origin:
        mark = resource.override.mark if resource.override else ""
        return Origin(self.id, resource.uid, resource.generation, mark, int(resource.overridden_until))

    def change_to(self, resource: Resource) -> Change | None:
        """The write of the resource's limits, with no condition yet. None if they cannot be read."""
        if resource.limits is None or resource.declared is None:
            return None
        origin = self.origin_of(resource)
        expiry = Expiry(resource.overridden_until, resource.declared, replace(origin, override="", until=0))
        return Change(resource.name, resource.limits, origin, expiry=expiry if resource.override else None)

    def owns(self, pool: PoolState) -> bool:
        return pool.origin.owner == self.id

    def must_leave_alone(self, pool: PoolState) -> bool:
        """A tombstone is free for anyone, and so is a pool that was set by hand."""
        is_free = pool.deleted or self.owns_redis
        return not is_free and pool.origin.owner not in {self.id, "", *self.predecessors}


def plan_enforcement(
    owner: Owner, resource: Resource, pool: PoolState | None, *, pool_was_seen: bool
) -> Change | None:
    if not (change := owner.change_to(resource)):
        return None
    if pool is None:
        # A pool that ever existed may have holders, who must be counted before anyone is admitted.
        lost = resource.was_enforced or pool_was_seen
        return replace(change, revision=ABSENT, intent="restore" if lost else "new")
    if owner.must_leave_alone(pool):
        return None
    if pool.deleted:
        return replace(change, revision=pool.revision)
    if pool.origin.owner not in (owner.id, ""):
        return replace(change, revision=pool.revision, intent="repair")
    if pool.origin == change.origin and pool.status.limits == change.limits:
        return None
    return replace(change, revision=pool.revision)


def plan_rebuild(owner: Owner, resource: Resource, last_seen: PoolState | None) -> Change | None:
    """For a pool that cannot be read, and so does not say whose it is."""
    is_ours = owner.owns_redis or (last_seen is not None and owner.owns(last_seen))
    # A newer replica may have written a limit that this one does not know, and must not drop.
    if not is_ours or resource.has_unknown_fields or not (change := owner.change_to(resource)):
        return None
    return replace(change, revision=ABSENT, intent="rebuild")


def alteration(
    owner: Owner,
    earlier: Resource | None,
    resource: Resource,
    pool: PoolState,
    override_uids: Collection[str],
) -> str | None:
    """Say what is wrong with the pool, if no operator can have left it so.

    `earlier` was known before the pool was read, and `resource` was read after it. `override_uids` are
    those of all overrides, recently deleted ones too.
    """
    origin = pool.origin
    if origin == owner.origin_of(resource) and not pool.deleted:
        return f"other limits ({describe_limits(pool.status.limits)})"
    if not (earlier and earlier.uid == resource.uid and earlier.was_enforced):
        return None
    if origin.owner in owner.predecessors:
        return None
    if origin.owner != owner.id:
        return f"the owner {origin.owner!r:.100}"
    if origin.uid != resource.uid:
        return f"the uid {origin.uid!r:.100}"
    if not earlier.enforced_generation <= origin.generation <= resource.generation:
        return f"the generation {origin.generation}"
    override_uid = origin.override.partition("/")[0]
    if override_uid not in ("", earlier.status.get("override", {}).get("uid"), *override_uids):
        return f"the override {origin.override!r:.100}"
    return "the mark of a deleted pool" if pool.deleted else None


def plan_removal(owner: Owner, name: str, pool: PoolState | None, deleted: Resource | None) -> Change | None:
    """For a name that has no resource. `deleted` is the one that was just deleted, if any."""
    if pool is None:
        # The tombstone tells clients "deleted" from "lost", and stops a lagging replica's restore.
        if deleted is None:
            return None
        return Change(name, deleted.limits or Limits(0), owner.origin_of(deleted), ABSENT, "delete")
    if pool.deleted or not owner.owns(pool):
        return None
    return Change(name, pool.status.limits, pool.origin, pool.revision, "delete")


def needs_no_confirmation(
    owner: Owner,
    resource: Resource | None,
    deleted: Resource | None,
    pool: PoolState | None,
    last_seen: PoolState | None,
    known_overrides: Collection[str],
) -> bool:
    """Whether a plan is safe though the API server cannot say if our copy of the resource is current.

    `known_overrides` are the marks of its overrides, those that have ended too.
    """
    if resource is None:
        # A uid that was deleted does not come back.
        return bool(deleted and pool and pool.origin.uid == deleted.uid)
    # It is safe if our copy is at least as new as what the pool has, or had before Redis lost it.
    latest = pool or last_seen
    if latest is None or latest.deleted or not owner.owns(latest):
        return False
    origin = latest.origin
    is_known = origin.uid == resource.uid and origin.generation <= resource.generation
    if pool is None:
        return is_known
    # An override that we never heard of may still run. If the pool has none, ours may have been deleted.
    return is_known and (origin.override in known_overrides if origin.override else not resource.override)
