"""The role for on-call staff, with the commands of docs/overrides.md."""

import json
import re

from tests.chart.release import ROOT
from tests.chart.test_rbac import READ, rights
from tests.support.rest import apply_bulkhead


def test_on_call_staff_can_override_a_limit_and_do_nothing_else(release):
    release.deploy(watchNamespaces=[release.namespace])
    apply_bulkhead(release.api, f"{release.namespace}/llm", maxParallelization=20)
    role = f"--clusterrole={release.namespace}:bulkheads:overrider"
    release.api.kubectl("create", "rolebinding", "on-call", "-n", release.namespace, role, "--user=on-call")
    writes = ("create", "update", "patch", "delete", "deletecollection")
    assert rights(release.api, "on-call", release.namespace) == {
        *((verb, "bulkheadoverrides", None) for verb in (*READ, *writes)),
        *((verb, "bulkheads", None) for verb in READ),
    }

    def kubectl(*args, **options):
        return release.api.kubectl("--as=on-call", "--namespace", release.namespace, *args, **options).stdout

    manifest = re.search(r"<<EOF\n(.*?)EOF", (ROOT / "docs" / "overrides.md").read_text(), re.DOTALL)[1]
    with release.running():
        name = kubectl("create", "--filename=-", "--output=name", stdin=manifest).strip()
        kubectl("wait", "--for=condition=InForce", name)
        assert json.loads(kubectl("get", "bh/llm", "--output=json"))["status"]["currentLimit"] == 2
        kubectl("delete", name)
        kubectl("wait", "--for=jsonpath={.status.currentLimit}=20", "bh/llm")
