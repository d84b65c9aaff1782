"""A caller that never lets up, and what it saw while a test did something to the installation."""

import json
import uuid
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

from tests.e2e.site import TIMEOUT, script
from tests.support.waiting import wait_until

LIMIT = 5
"""More than the slow callers can take, so that a healthy bulkhead starts many calls each second."""
SPEC = {"maxParallelization": LIMIT, "maxQueueing": 10_000, "queueTimeout": "3m"}

_CALM_SECONDS = 3
_CALM_PAUSE = 0.75


@dataclass
class Seen:
    starts: int = 0
    peak: int = 0
    """The most bodies that ran at once, by a witness outside Redis."""
    pause: float = 0.0
    """The longest time without a start, in seconds."""
    refusals: Counter = field(default_factory=Counter)
    """The number of calls that got each error."""

    def __str__(self):
        return (
            f"{self.starts} starts, at most {self.peak} at once, a pause of {self.pause:.1f} s "
            f"and {self.refusals.total()} refusals {dict(self.refusals) or ''}"
        )


class Witness:
    """Reads the output of in_pods/steady.py, all of which `read_log()` returns."""

    def __init__(self, read_log):
        self._read_log = read_log

    def seconds(self):
        lines = self._read_log().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n")]

    def wait_until_calm(self, timeout=120):
        """Wait for some fresh seconds in which the bulkhead is full, and calls start and none is refused."""
        start = len(self.seconds())

        def is_calm():
            latest = self.seconds()[start:][-_CALM_SECONDS:]
            return len(latest) == _CALM_SECONDS and all(
                each["peak"] >= LIMIT and each["pause"] < _CALM_PAUSE and not each["refusals"]
                for each in latest
            )

        wait_until(is_calm, timeout, lambda: f"calm, not {self._read_log()[-2000:]}", interval=0.5)

    @contextmanager
    def watch(self, what):
        """Yields a `Seen`, which is filled in once the block has ended and all is calm again.

        It fails if the limit was passed. What else is acceptable is for the test to say.
        """
        seen, start = Seen(), len(self.seconds())
        yield seen
        self.wait_until_calm()
        for second in self.seconds()[start:]:
            seen.starts += second["starts"]
            seen.peak, seen.pause = max(seen.peak, second["peak"]), max(seen.pause, second["pause"])
            seen.refusals.update(second["refusals"])
        print(f"{what}: {seen}")
        assert seen.peak == LIMIT


@contextmanager
def steady_caller_in(namespace, when_unavailable="reject", edit_pod=None):
    """Yields the `Witness` of a new pod with a Bulkhead of its own. `edit_pod` may change the pod's spec."""
    name = f"steady-{uuid.uuid4().hex[:6]}"
    spec = namespace.pod_spec(script("steady"), "Never")
    spec["containers"][0] |= {"args": [name, when_unavailable], "resources": {"limits": {"memory": "512Mi"}}}
    if edit_pod:
        edit_pod(spec)
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    try:
        namespace.add_bulkhead(name, **SPEC)
        namespace.kubectl("create", "--filename=-", stdin=json.dumps(pod))
        namespace.kubectl("wait", "--for=condition=Ready", f"pod/{name}", TIMEOUT)
        witness = Witness(lambda: namespace.kubectl("logs", name))
        witness.wait_until_calm()
        yield witness
    finally:
        namespace.kubectl("delete", f"pod/{name}", f"bulkhead/{name}", "--ignore-not-found", TIMEOUT)
