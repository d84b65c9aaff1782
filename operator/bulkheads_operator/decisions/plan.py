"""The write, if any, that brings a pool in step with its resource."""

from dataclasses import dataclass

from bulkheads.pool.admin import ABSENT, Change
from bulkheads.pool.state import Origin, PoolState
from bulkheads.spec import Limits
from bulkheads_operator.decisions.resource import Resource


@dataclass(frozen=True, slots=True)
class Owner:
    """This installation, as pools record it."""

    id: str
    predecessors: frozenset[str] = frozenset()
    """The owners whose pools it may take over."""

    def origin_of(self, resource: Resource) -> Origin:
        return Origin(self.id, resource.uid, resource.generation)

    def owns(self, pool: PoolState) -> bool:
        return pool.origin.owner == self.id

    def must_leave_alone(self, pool: PoolState) -> bool:
        """A tombstone is free for anyone, and so is a pool that was set by hand."""
        return not pool.deleted and pool.origin.owner not in {self.id, "", *self.predecessors}


def plan_enforcement(
    owner: Owner, resource: Resource, pool: PoolState | None, *, pool_was_seen: bool
) -> Change | None:
    name, limits, origin = resource.name, resource.limits, owner.origin_of(resource)
    if limits is None:
        return None
    if pool is None:
        # A pool that ever existed may have holders, who must be counted before anyone is admitted.
        lost = resource.was_enforced or pool_was_seen
        return Change(name, limits, origin, ABSENT, "restore" if lost else "new")
    if owner.must_leave_alone(pool):
        return None
    if pool.deleted:
        return Change(name, limits, origin, pool.revision)
    if pool.origin.owner not in (owner.id, ""):
        # Only a tombstone changes hands, so the pool is first given up in its old owner's name.
        return Change(name, limits, pool.origin, pool.revision, "delete")
    if pool.origin == origin and pool.status.limits == limits:
        return None
    return Change(name, limits, origin, pool.revision)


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
) -> bool:
    """Whether a plan is safe though the API server cannot say if our copy of the resource is current."""
    if resource is None:
        # A uid that was deleted does not come back.
        return bool(deleted and pool and pool.origin.uid == deleted.uid)
    if pool or last_seen is None or last_seen.deleted or not owner.owns(last_seen):
        return False
    # Putting back what Redis has just lost enforces nothing older than before.
    return last_seen.origin.uid == resource.uid and last_seen.origin.generation <= resource.generation
