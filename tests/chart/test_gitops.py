"""The Argo CD health check of docs/gitops.md, run by Redis's Lua 5.1 on what a real operator writes."""

import json
import re

import pytest
import yaml

from tests.chart.release import ROOT
from tests.support.rest import apply_bulkhead
from tests.support.waiting import wait_until


@pytest.mark.long
def test_the_health_check_follows_a_bulkhead_through_an_edit_and_an_outage(release, shared_redis):
    page = (ROOT / "docs" / "gitops.md").read_text()
    config = yaml.safe_load(re.search(r"```yaml\n(data:.*?)```", page, re.DOTALL)[1])
    check = config["data"]["resource.customizations.health.bulkheads.dev_Bulkhead"]
    script = f"local obj = cjson.decode(ARGV[1]); return (function() {check} end)().status"

    def health():
        return shared_redis.call("EVAL", script, 0, json.dumps(release.get("bulkhead/payments")))

    name = f"{release.namespace}/payments"
    release.deploy(watchNamespaces=[release.namespace])
    apply_bulkhead(release.api, name, maxParallelization=2)
    assert health() == "Progressing"
    with release.running() as (server, operator):
        wait_until(lambda: health() == "Healthy", 30, interval=0.1)
        operator.freeze()
        apply_bulkhead(release.api, name, maxParallelization=3)
        assert health() == "Progressing"
        server.kill()
        operator.thaw()
        wait_until(lambda: health() == "Degraded", 30, interval=0.1)
