"""Doing things to the pods of the bundled Redis."""

import json
import re
import subprocess

from bulkheads_operator.sandbox.programs import KUBECTL
from tests.e2e.site import TIMEOUT
from tests.support.waiting import wait_until

PODS = "app.kubernetes.io/component=redis"
IDLE = "import signal; signal.pause()"


class BundledRedis:
    def __init__(self, site):
        self._system = site.system

    def attempt(self, *args, stdin=""):
        """Run a kubectl command that may fail."""
        command = [KUBECTL.path(), "--namespace", self._system.name, *args]
        return subprocess.run(command, input=stdin, capture_output=True, text=True)

    def cli(self, pod, *command):
        return self.attempt("exec", pod, "--", "sh", "/opt/bulkheads/redis-cli.sh", *command).stdout

    def names(self):
        return [pod["metadata"]["name"] for pod in self._system.pods(PODS)]

    def primary(self):
        (found,) = (name for name in self.names() if "role:master" in self.cli(name, "info", "replication"))
        return found

    def full_copies(self, pod):
        """How many times a replica has had to copy all the data of this pod."""
        return int(re.search(r"sync_full:(\d+)", self.cli(pod, "info", "stats"))[1])

    def restarts(self):
        statuses = [each for pod in self._system.pods(PODS) for each in pod["status"]["containerStatuses"]]
        return sum(each["restartCount"] for each in statuses)

    def evict(self, pod):
        """Ask as `kubectl drain` does."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/{self._system.name}/pods/{pod}/eviction"
        return self.attempt("create", "--raw", path, "--filename=-", stdin=json.dumps(eviction))

    def wait_until_whole(self, count=3):
        """All pods are of the latest revision and ready, and one is the primary of the others."""

        def is_whole():
            revision = self._system.get("statefulset/bulkheads-redis")["status"]["updateRevision"]
            pods = self._system.pods(PODS)
            if len(pods) != count or not all(_is_ready(pod, revision) for pod in pods):
                return False
            roles = [self.cli(pod["metadata"]["name"], "info", "replication") for pod in pods]
            primaries = [each for each in roles if "role:master" in each]
            return len(primaries) == 1 and primaries[0].count("state=online") == count - 1

        self._system.kubectl("rollout", "status", "statefulset/bulkheads-redis", TIMEOUT)
        wait_until(is_whole, 180, self._logs, interval=1)

    def _logs(self):
        return self.attempt("logs", f"--selector={PODS}", "--all-containers", "--prefix", "--tail=25").stdout


def _is_ready(pod, revision):
    metadata, conditions = pod["metadata"], pod["status"].get("conditions", [])
    return (
        "deletionTimestamp" not in metadata
        and metadata["labels"]["controller-revision-hash"] == revision
        and any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
    )
