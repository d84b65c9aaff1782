"""The Events that a change of status deserves.

The status alone decides which are due, so they are posted by the one replica whose write succeeds.
"""

from dataclasses import dataclass
from typing import Literal

from bulkheads.spec import Limits
from bulkheads_operator.decisions.edits import describe_changes, describe_limits
from bulkheads_operator.decisions.formats import condition
from bulkheads_operator.decisions.overrides import IN_FORCE, State, describe
from bulkheads_operator.decisions.resource import Json, Override, Resource

_SIZES = ("maxParallelization", "maxQueueing")


@dataclass(frozen=True, slots=True)
class Event:
    type: Literal["Normal", "Warning"]
    reason: str
    message: str


def events_for(resource: Resource, status: Json, earlier: Resource | None) -> list[Event]:
    """`resource` still has the old status. `earlier` is a version from before its edit, if one is known."""
    events = []
    if resource.declared and status.get("observedGeneration") != resource.status.get("observedGeneration"):
        events.append(_enforcement(resource, resource.declared, status, earlier))
    events += _overriding(resource, status)
    was, ready = condition(resource.status, "Ready"), condition(status, "Ready")
    if ready["status"] == "False" and ready["reason"] != was.get("reason"):
        events.append(Event("Warning", ready["reason"], ready["message"]))
    elif ready["status"] == "True" and was.get("status") == "False":
        events.append(Event("Normal", "Recovered", f"Recovered from {was['reason']}"))
    # A status from version 0.1 has no count, and its pool's revocations may be long past.
    if "revoked" in resource.status and (revoked := status["revoked"] - resource.status["revoked"]) > 0:
        which = "A permit was revoked" if revoked == 1 else f"{revoked} permits were revoked, the last"
        pod = status.get("lastRevokedPod", "that is not known")
        events.append(Event("Warning", "Revoked", f"{which} from the pod {pod}, whose work may go on"))
    return events


def events_for_override(override: Override, status: Json) -> list[Event]:
    """`override` still has the old status."""
    was, now = condition(override.status, IN_FORCE), condition(status, IN_FORCE)
    if (was.get("reason"), was.get("message")) == (now["reason"], now["message"]):
        return []
    if now["reason"] == State.ACTIVE:
        return [
            Event("Normal", "Updated" if was.get("reason") == State.ACTIVE else "Started", now["message"])
        ]
    is_normal = now["reason"] in (State.ENDED, State.SUPERSEDED)
    return [Event("Normal" if is_normal else "Warning", now["reason"], now["message"])]


def _enforcement(resource: Resource, limits: Limits, status: Json, earlier: Resource | None) -> Event:
    override = status.get("override")
    remark = f", under the override {override['name']}" if override else ""
    if not resource.was_enforced:
        return Event("Normal", "Created", f"Created with {_in_words(limits)}{remark}")
    old = resource.status
    resizes = [
        f"{field} from {old[field]} to {status[field]}"
        for field in _SIZES
        if old.get(field, status[field]) != status[field]
    ]
    changes = _other_changes(resource, limits, earlier)
    if resizes:
        others = f", and changed {changes}" if changes else ""
        return Event("Normal", "Resized", f"Resized {' and '.join(resizes)}{others}{remark}")
    if changes:
        return Event("Normal", "Updated", f"Changed {changes}{remark}")
    message = f"Generation {resource.generation} is in force, with {_in_words(limits)}{remark}"
    return Event("Normal", "Updated", message)


def _other_changes(resource: Resource, limits: Limits, earlier: Resource | None) -> str:
    """Those but of the sizes. Empty unless `earlier` is the very generation that the old status reports."""
    if not (earlier and earlier.declared):
        return ""
    if (earlier.uid, earlier.generation) != (resource.uid, resource.enforced_generation):
        return ""
    changes = describe_changes(earlier.declared, limits)
    return ", ".join(f"{field} {how}" for field, how in changes.items() if field not in _SIZES)


def _overriding(resource: Resource, status: Json) -> list[Event]:
    old, new = resource.status.get("override"), status.get("override")
    if old == new:
        return []
    if old and new and old["uid"] == new["uid"]:
        return [Event("Normal", "OverrideUpdated", f"The override {new['name']} now sets {describe(new)}")]
    events = []
    if old:
        instead = f"the override {new['name']}" if new else _in_words(resource.declared)
        message = f"The override {old['name']} has given way to {instead}"
        events.append(Event("Normal", "OverrideEnded", message))
    if new:
        events.append(Event("Normal", "OverrideStarted", f"The override {new['name']} sets {describe(new)}"))
    return events


def _in_words(limits: Limits | None) -> str:
    return describe_limits(limits) if limits else "the spec"
