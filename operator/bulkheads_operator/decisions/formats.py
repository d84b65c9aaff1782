"""How times, texts and conditions are written into a status."""

from datetime import UTC, datetime

from bulkheads_operator.decisions.resource import Json, Object

_MAX_MESSAGE_BYTES = 1024


def rfc3339(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def fit(text: str, length: int) -> str:
    """Make others' text one that the API server stores unchanged, and that is safe on a terminal."""
    text = text[:length]
    return text if text.isprintable() else "".join(each if each.isprintable() else "?" for each in text)


def fit_message(text: str) -> str:
    """Within the bytes that an Event's message may have."""
    encoded = text.encode(errors="replace")
    if len(encoded) <= _MAX_MESSAGE_BYTES:
        return text
    return encoded[: _MAX_MESSAGE_BYTES - len("...")].decode(errors="ignore") + "..."


def condition(status: Json, kind: str) -> Json:
    """Empty if the status has no such condition."""
    return next((each for each in status.get("conditions", ()) if each["type"] == kind), {})


def with_conditions(subject: Object, verdicts: dict[str, tuple[str, str, str]], now: str) -> list[Json]:
    """Its conditions, with these set. A verdict is a status, a reason and a message."""
    ours = []
    for kind, (status, reason, message) in verdicts.items():
        previous = condition(subject.status, kind)
        ours.append(
            {
                "type": kind,
                "status": status,
                "reason": str(reason),
                "message": message,
                "lastTransitionTime": previous["lastTransitionTime"]
                if previous.get("status") == status
                else now,
                "observedGeneration": subject.generation,
            }
        )
    return ours + [each for each in subject.status.get("conditions", ()) if each["type"] not in verdicts]
