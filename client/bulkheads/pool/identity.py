"""Who a process is, as the pool records it for `bulkheads holders` and for proving that it has ended."""

import json
import os
import re
import socket
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from bulkheads.runtime import pids

_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_MOUNTS = Path("/proc/self/mountinfo")
# The kubelet mounts each container's termination log from a path that names its pod and itself.
_TERMINATION_LOG = re.compile(r"/([0-9a-f-]{32,36})/containers/([a-z0-9-]+)/\w+ /dev/termination-log ")
# Kubernetes stamps a container's end in whole seconds, so an earlier instant proves more ends.
_IMPORTED_AT = time.time()

companions: list[int] = []
"""The pids of other processes that work under this one's permits. It has not ended until they have too."""


def pod_namespace() -> str | None:
    with suppress(OSError):
        return _NAMESPACE_FILE.read_text().strip()
    return None


@dataclass(frozen=True, slots=True)
class Identity:
    """What the process says of itself. Outside a pod, `pod` is the host's name and the rest is empty."""

    pod: str = ""
    pid: int = 0
    started: float = 0.0
    """An instant at which the process was alive, by its node's wall clock."""
    namespace: str = ""
    pod_uid: str = ""
    container: str = ""
    host: str = ""
    """The same for all processes that mean the same by a pid. Empty if that cannot be known."""
    processes: str = ""
    """This process and its companions, as `pids.describe` gives them, with spaces between."""

    @classmethod
    def of_this_process(cls) -> Identity:
        mount = None
        with suppress(OSError):
            mount = _TERMINATION_LOG.search(_MOUNTS.read_text(errors="replace"))
        return cls(
            pod=os.environ.get("BULKHEADS_POD_NAME") or socket.gethostname(),
            pid=os.getpid(),
            started=_IMPORTED_AT,
            # A pod that mounts no token has only the variable, which the chart's Secret sets.
            namespace=pod_namespace() or (os.environ.get("BULKHEADS_NAMESPACE", "") if mount else ""),
            pod_uid=mount[1] if mount else "",
            container=mount[2] if mount else "",
            host=pids.host_id(),
            processes=" ".join(map(pids.describe, (os.getpid(), *companions))),
        )

    def has_ended_on(self, host: str) -> bool:
        """Whether this process, which is on `host`, can see that the described one is gone."""
        described = self.processes.split()
        return bool(host and self.host == host and described) and all(map(pids.has_ended, described))

    def encode(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @classmethod
    def decode(cls, text: str | bytes) -> Identity:
        """Keeps the fields that it knows and that have the right type: any client may have written this."""
        with suppress(ValueError, AttributeError):
            given = json.loads(text)
            known = (field for field in fields(cls) if type(given.get(field.name)) is type(field.default))
            return cls(**{field.name: given[field.name] for field in known})
        return cls()
