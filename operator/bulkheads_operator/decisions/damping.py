"""Which findings to keep out of the status, so that it does not flap."""

from dataclasses import dataclass, field

from bulkheads_operator.decisions.formats import condition
from bulkheads_operator.decisions.resource import Json
from bulkheads_operator.decisions.status import Finding, Reason

# A shorter outage of Redis, in seconds, does not reach the status.
_MIN_OUTAGE = 1.5


@dataclass(slots=True)
class _Incident:
    """An unbroken run of problems with one resource, as this replica sees it."""

    began: float
    shown: set[str] = field(default_factory=set)


class Damper:
    def __init__(self) -> None:
        self._incidents: dict[str, _Incident] = {}

    def holds_back(self, finding: Finding, now: float) -> bool:
        resource, problem = finding.resource, finding.problem
        if problem is None:
            self.forget(resource.name)
            # In a recovery the counts are partial, and a call could not yet rely on Ready.
            return bool(finding.pool and finding.pool.status.recovering)
        incident = self._incidents.setdefault(resource.name, _Incident(now))
        if problem.reason is Reason.REDIS_UNAVAILABLE and now < incident.began + _MIN_OUTAGE:
            return True
        ready = condition(resource.status, "Ready")
        if ready.get("message") == problem.message:
            incident.shown.add(problem.message)
            return False
        # If this problem was shown and then replaced, another replica sees better. Let it have the last word.
        return problem.message in incident.shown and ready.get("observedGeneration") == resource.generation

    def note_written(self, name: str, status: Json) -> None:
        if incident := self._incidents.get(name):
            incident.shown.add(condition(status, "Ready")["message"])

    def forget(self, name: str) -> None:
        self._incidents.pop(name, None)
