"""Whether a pod's status proves that a process has ended.

The runs of a container follow one another, and the process was alive at `Identity.started`, by the same
node's clock that stamps them. The API server rounds those stamps down to whole seconds.
"""

from datetime import datetime

from bulkheads.pool.identity import Identity
from bulkheads_operator.decisions.resource import Json

# A runtime stamps a run's start a moment after its first process began.
_START_STAMP_LAG = 1.0


def has_ended(identity: Identity, pod: Json) -> bool:
    if not identity.started > 0 or pod["metadata"]["uid"] != identity.pod_uid:
        return False
    container = _find(pod.get("status", {}), ("containerStatuses", "initContainerStatuses"), identity)
    state, alive_at = container.get("state", {}), identity.started
    ended_run = state.get("terminated") or container.get("lastState", {}).get("terminated", {})
    finished = _seconds(ended_run.get("finishedAt"))
    if finished is None or alive_at >= finished + 1:
        return False

    if "running" in state:
        restarted = _seconds(state["running"].get("startedAt"))
        # The first test also holds off a clock that was set back between the two runs.
        if restarted is None or restarted <= alive_at:
            return False
        return alive_at <= finished or alive_at + _START_STAMP_LAG <= restarted
    if alive_at <= finished:
        return True
    # The run ended within the very second, so the process may be of a next run that is not yet reported.
    if state.get("waiting", {}).get("reason") == "CrashLoopBackOff":
        return True
    return _never_restarts(identity, pod["spec"])


def _never_restarts(identity: Identity, spec: Json) -> bool:
    lists = ("containers", "initContainers")
    # Rules override the policy, and those of one container can restart all the containers of its pod.
    if any(container.get("restartPolicyRules") for name in lists for container in spec.get(name, ())):
        return False
    return bool(_find(spec, lists, identity).get("restartPolicy", spec.get("restartPolicy")) == "Never")


def _find(parent: Json, lists: tuple[str, ...], identity: Identity) -> Json:
    entries = (entry for name in lists for entry in parent.get(name, ()))
    return next((entry for entry in entries if entry["name"] == identity.container), {})


def _seconds(stamp: str | None) -> float | None:
    return datetime.fromisoformat(stamp).timestamp() if stamp else None
