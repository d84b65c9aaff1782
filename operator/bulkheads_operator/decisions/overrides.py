"""Which BulkheadOverride is in force, and what the status of each should say."""

from collections.abc import Iterable
from enum import StrEnum

from bulkheads_operator.decisions.formats import condition, fit, rfc3339, with_conditions
from bulkheads_operator.decisions.resource import OVERRIDABLE, Json, Override, Resource

IN_FORCE = "InForce"
_MAX_REASON_LENGTH = 200


class State(StrEnum):
    """The reasons of the condition InForce."""

    ACTIVE = "Active"
    PENDING = "Pending"
    SUPERSEDED = "Superseded"
    ENDED = "Ended"
    BULKHEAD_NOT_FOUND = "BulkheadNotFound"
    INVALID_SPEC = "InvalidSpec"


def has_ended(override: Override, now: float) -> bool:
    # The status settles it between replicas whose clocks differ.
    return now >= override.until or is_reported_ended(override)


def is_reported_ended(override: Override) -> bool:
    reported = condition(override.status, IN_FORCE)
    return (reported.get("reason"), reported.get("observedGeneration")) == (State.ENDED, override.generation)


def newest_running(overrides: Iterable[Override], now: float) -> Override | None:
    running = (each for each in overrides if not has_ended(each, now))
    return max(running, key=lambda each: (each.created, each.creation_order), default=None)


def summary(override: Override) -> Json:
    """What its Bulkhead's status says of it, while Redis enforces it."""
    # A reason that was typed as a YAML block has line breaks.
    reason = fit(" ".join(override.reason.split()), _MAX_REASON_LENGTH)
    return {
        "name": override.short_name,
        "uid": override.uid,
        "until": rfc3339(override.until),
        **override.fields,
        **({"reason": reason} if reason else {}),
    }


def describe(shown: Json) -> str:
    """A `summary`, in words."""
    fields = ", ".join(f"{field}: {shown[field]}" for field in OVERRIDABLE if field in shown)
    return f"{fields} until {shown['until']}" + (f" ({shown['reason']})" if "reason" in shown else "")


def desired_status(override: Override, bulkhead: Resource | None, now: float) -> Json:
    """`bulkhead` is under its newest override. Only its status is taken as proof of what Redis enforces."""
    if not (verdict := _verdict(override, bulkhead, now)):
        return override.status
    state, message = verdict
    return {
        "observedGeneration": override.generation,
        "creationOrder": override.creation_order,
        **({} if override.spec_error else {"until": rfc3339(override.until)}),
        "conditions": with_conditions(
            override, {IN_FORCE: (str(state is State.ACTIVE), state, message)}, rfc3339(now)
        ),
    }


def _verdict(override: Override, bulkhead: Resource | None, now: float) -> tuple[State, str] | None:
    """None while the Bulkhead's status is about to change."""
    if override.spec_error:
        message = f"This operator cannot read the spec, and may need an upgrade: {override.spec_error}"
        return State.INVALID_SPEC, message
    namespace, _, name = override.bulkhead.partition("/")
    shown = bulkhead.status.get("override", {}) if bulkhead else {}
    ready = condition(bulkhead.status, "Ready") if bulkhead else {}
    is_failing = ready.get("status") == "False"

    if has_ended(override, now):
        if shown.get("uid") == override.uid and not (is_failing or is_reported_ended(override)):
            return None
        return State.ENDED, f"It ended at {rfc3339(override.until)}"
    if bulkhead is None:
        return State.BULKHEAD_NOT_FOUND, f"There is no Bulkhead {name} in the namespace {namespace}"
    if shown == summary(override):
        return State.ACTIVE, f"The Bulkhead {name} has {describe(shown)}"
    if bulkhead.override and bulkhead.override.uid != override.uid:
        return State.SUPERSEDED, f"The newer override {bulkhead.override.short_name} applies instead"
    if is_failing:
        return State.PENDING, f"The Bulkhead {name} is not Ready: {ready['reason']}"
    return None
