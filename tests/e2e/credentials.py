"""What the tests of credentials share."""

import re
import time
from pathlib import Path

import yaml

from tests.chart.release import ROOT
from tests.e2e.site import TIMEOUT
from tests.support.waiting import wait_until


def credentials(site, *args):
    command = ("bulkheads-operator", "credentials", *args)
    return site.system.kubectl("exec", "deployment/bulkheads-operator", "--", *command)


def has_secret(namespace):
    return bool(namespace.kubectl("get", "secret/bulkheads-redis", "--ignore-not-found"))


def read_url_file(spec):
    """Change a pod's spec as docs/credentials.md says."""
    page = Path(ROOT, "docs", "credentials.md").read_text()
    documented = yaml.safe_load(re.search(r"```yaml\n(containers:.*?)```", page, re.DOTALL)[1])
    spec["containers"][0] |= documented["containers"][0]
    spec["volumes"] = documented["volumes"]


def scale_operator(site, replicas):
    site.system.kubectl("scale", "deployment/bulkheads-operator", f"--replicas={replicas}")
    site.system.kubectl("rollout", "status", "deployment/bulkheads-operator", TIMEOUT)
    selector = "app.kubernetes.io/component=operator"
    wait_until(lambda: len(site.system.pods(selector)) == replicas, 60, interval=0.5)


def wait_until_unused(site):
    began = time.monotonic()
    wait_until(lambda: "in use" not in credentials(site, "status"), 180, interval=5)
    print(f"Nobody had an old password after {time.monotonic() - began:.0f} s more")
