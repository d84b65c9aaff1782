"""The chart and the example workload, in the cluster that KUBECONFIG names."""

import json
import re
import shutil
import subprocess
import uuid
from pathlib import Path

import yaml

from bulkheads_operator.sandbox.programs import HELM, KUBECTL
from tests.chart.release import CHART, ROOT
from tests.support.waiting import wait_until

CRDS = ("crd/bulkheads.bulkheads.dev", "crd/bulkheadoverrides.bulkheads.dev")
TIMEOUT = "--timeout=180s"


def run(program, *args, stdin=""):
    result = subprocess.run([program.path(), *args], input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, f"{program.executable} {args[:4]} failed:\n{result.stdout}{result.stderr}"
    return result.stdout


def script(name):
    return (Path(__file__).with_name("in_pods") / f"{name}.py").read_text()


class Namespace:
    """Enforces the restricted Pod Security Standard."""

    def __init__(self, role, image):
        self.name = f"bulkheads-e2e-{role}-{uuid.uuid4().hex[:6]}"
        self._image = image
        run(KUBECTL, "create", "namespace", self.name)
        run(KUBECTL, "label", "namespace", self.name, "pod-security.kubernetes.io/enforce=restricted")

    def kubectl(self, *args, stdin=""):
        return run(KUBECTL, "--namespace", self.name, *args, stdin=stdin)

    def get(self, *args):
        return json.loads(self.kubectl("get", *args, "--output=json"))

    def pods(self, selector):
        return self.get("pods", f"--selector={selector}")["items"]

    def add_bulkhead(self, name, **spec):
        resource = {"apiVersion": "bulkheads.dev/v1", "kind": "Bulkhead", "metadata": {"name": name}}
        self.kubectl("apply", "--filename=-", stdin=json.dumps(resource | {"spec": spec}))
        self.kubectl("wait", "--for=condition=Ready", f"bulkhead/{name}", TIMEOUT)

    def pod_spec(self, source, restart_policy):
        """Runs Python in a pod like the example's workers, with 128 MiB of memory."""
        example = yaml.safe_load((ROOT / "examples" / "deployment" / "worker.yaml").read_text())
        spec = example["spec"]["template"]["spec"]
        spec |= {"volumes": [], "restartPolicy": restart_policy, "terminationGracePeriodSeconds": 1}
        spec["containers"][0] |= {
            "image": self._image,
            "command": ["python", "-c", source],
            "volumeMounts": [],
            "resources": {"limits": {"memory": "128Mi"}},
        }
        return spec

    def add_deployment(self, name, source):
        labels = {"holder": name}
        template = {"metadata": {"labels": labels}, "spec": self.pod_spec(source, "Always")}
        spec = {"selector": {"matchLabels": labels}, "template": template}
        deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}
        self.kubectl("create", "--filename=-", stdin=json.dumps(deployment))
        self.kubectl("rollout", "status", f"deployment/{name}", TIMEOUT)

    def add_pod(self, name, source, restart_policy="Never", **fields):
        spec = self.pod_spec(source, restart_policy) | fields
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        self.kubectl("create", "--filename=-", stdin=json.dumps(pod))
        self.kubectl("wait", "--for=condition=Ready", f"pod/{name}", TIMEOUT)

    def ask(self, pod, name, *args):
        """Run a script of in_pods/ in a pod, and return the JSON that it prints."""
        return json.loads(self.kubectl("exec", pod, "--", "python", "-c", script(name), *args))

    def delete(self):
        run(KUBECTL, "delete", "namespace", self.name, "--ignore-not-found", TIMEOUT)


class Site:
    def __init__(self, image):
        self.system, self.shop, self.reports = (
            Namespace(role, image) for role in ("system", "shop", "reports")
        )
        self.image = image
        self._repository, _, self._tag = image.rpartition(":")

    def helm(self, *args, stdin=""):
        return run(HELM, "--namespace", self.system.name, *args, stdin=stdin)

    def deploy(self, *clients, chart=CHART, **values):
        values = {
            "image": {"repository": self._repository, "tag": self._tag},
            "clientNamespaces": [each.name for each in clients],
            **values,
        }
        command = ("upgrade", "--install", "bulkheads", chart, "--values=-", "--wait", TIMEOUT)
        self.helm(*command, stdin=json.dumps(values))

    def apply_example(self, directory):
        example = shutil.copytree(ROOT / "examples" / "deployment", directory / "example")
        kustomization = yaml.safe_load((example / "kustomization.yaml").read_text())
        kustomization["images"][0] |= {"newName": self._repository, "newTag": self._tag}
        (example / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
        self.shop.kubectl("apply", "--kustomize", example)
        self.shop.kubectl("wait", "--for=condition=Available", "deployments", "--all", TIMEOUT)

    def peaks(self):
        """For each second so far, the most requests that the backend saw at once: a witness outside Redis."""
        log = self.shop.kubectl("logs", "deployment/backend")
        return [int(peak) for peak in re.findall(r"at most (\d+) at once", log)]

    def wait_for_load(self, limit):
        """Wait for three fresh seconds at exactly this load."""
        start = len(self.peaks())
        wait_until(
            lambda: self.peaks()[start:][-3:] == [limit] * 3,
            90,
            lambda: f"a load of {limit}, not {self.peaks()[start:]}",
            interval=0.5,
        )

    def scale(self, limit):
        self.shop.kubectl("scale", "bulkhead/backend", f"--replicas={limit}")
        self.wait_for_load(limit)
