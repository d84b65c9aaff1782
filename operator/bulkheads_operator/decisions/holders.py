"""What a Bulkhead's status says of those who hold its permits."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from bulkheads.pool.state import Claim, PoolState
from bulkheads.waiting.call import MAX_LABEL_LENGTH
from bulkheads_operator.decisions.formats import fit, rfc3339
from bulkheads_operator.decisions.resource import Json

MAX_HOLDERS = 20
MAX_OLDEST_HOLDERS = 10
LEAST_LISTED_AGE = 5
"""Seconds. A shorter hold would be over before anyone read of it, and would cost a write all the same."""
MAX_POD_LENGTH = 253
_MAX_NAMESPACE_LENGTH = 63
_MAX_SITE_LENGTH = 200


@dataclass(frozen=True, slots=True)
class Listing:
    """A pool's oldest holders at one time."""

    holders: Sequence[Claim]
    taken: float
    replaces: Sequence[str]
    """The ids that the status listed then. If it lists others now, it has this listing or a later one."""


def listed_ids(status: Json) -> list[str]:
    return [each["id"] for each in status.get("oldestHolders", ())]


def by_pod(pool: PoolState) -> list[Json]:
    if not pool.processes:
        return []
    slots: Counter[tuple[str, str]] = Counter()
    for process in pool.processes:
        pod, namespace = process.identity.pod, process.identity.namespace
        slots[fit(pod, MAX_POD_LENGTH), fit(namespace, _MAX_NAMESPACE_LENGTH)] += process.in_use
    largest = sorted((-in_use, pod, namespace) for (pod, namespace), in_use in slots.items() if in_use > 0)
    return [
        {"pod": pod, "inUse": -negated} | ({"namespace": namespace} if namespace else {})
        for negated, pod, namespace in largest[:MAX_HOLDERS]
    ]


def oldest(status: Json, pool: PoolState, listing: Listing | None, now: str) -> list[Json]:
    """An entry stays as it was first written but for its age, so that replicas do not undo each other."""
    if not pool.status.in_use:
        return []
    entries = status.get("oldestHolders", [])
    if listing and listing.replaces == listed_ids(status):
        known = {each["id"]: each for each in entries}
        entries = [
            known.get(claim.id) or _entry(claim, listing.taken)
            for claim in listing.holders
            if claim.age >= LEAST_LISTED_AGE
        ]
    entries = sorted(entries, key=lambda each: (each["since"], each["id"]))
    return [each | {"age": _age(each["since"], now)} for each in entries]


def _entry(claim: Claim, now: float) -> Json:
    identity = claim.identity
    # Any client may have written the ticket, and an error here would stop the check of every pool.
    since = rfc3339(max(now - claim.age, 0))
    entry = {"id": claim.id, "pod": fit(identity.pod, MAX_POD_LENGTH), "since": since}
    optional = {
        "namespace": fit(identity.namespace, _MAX_NAMESPACE_LENGTH),
        "label": fit(claim.label or "", MAX_LABEL_LENGTH),
        # The end of a long path says the most.
        "site": fit((claim.site or "")[-_MAX_SITE_LENGTH:], _MAX_SITE_LENGTH),
    }
    return entry | {field: text for field, text in optional.items() if text}


def _age(since: str, now: str) -> str:
    seconds = (datetime.fromisoformat(now) - datetime.fromisoformat(since)).total_seconds()
    return coarse_age(max(int(seconds), LEAST_LISTED_AGE))


def coarse_age(seconds: int) -> str:
    """Rounded down in coarse steps, since each step is a write."""
    hours, minutes = divmod(seconds // 60, 60)
    if seconds < 60:
        return f"{seconds - seconds % LEAST_LISTED_AGE}s"
    return f"{hours}h{minutes}m" if hours else f"{minutes}m"
