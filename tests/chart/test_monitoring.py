"""The alerts and the dashboard, evaluated by a real Prometheus that scrapes a real operator."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlencode

import pytest
import redis
import yaml

from bulkheads import Bulkhead, BulkheadError, Client
from bulkheads_operator.sandbox.ports import HOST, reserved_port
from bulkheads_operator.sandbox.process import Process
from bulkheads_operator.sandbox.programs import Program
from tests.chart.release import CHART, ROOT, http_get
from tests.integrations.jobs.stand_in import Job
from tests.operator_.overrides import override_manifest
from tests.support.rest import apply_bulkhead
from tests.support.waiting import wait_until

PROMETHEUS = Program("prometheus", "2.34.0", "prometheus")
ALERTS = (CHART / "files" / "alerts.yaml").read_text()
DASHBOARD = json.loads((CHART / "files" / "dashboard.json").read_text())


@contextmanager
def prometheus(directory, target_port):
    """Yields a function that runs a query. Alerts look back 5 s here, and fire without delay."""
    directory.mkdir()
    (directory / "alerts.yaml").write_text(re.sub(r"\[\d+m\]", "[5s]", re.sub(r" +for: .*\n", "", ALERTS)))
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
        "rule_files": ["alerts.yaml"],
        "scrape_configs": [
            {"job_name": "operator", "static_configs": [{"targets": [f"{HOST}:{target_port}"]}]}
        ],
    }
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    with reserved_port() as port:

        def query(expression):
            status, body = http_get(port, "/api/v1/query?" + urlencode({"query": expression}))
            assert status == 200, f"{expression}: {body}"
            return [series["metric"] for series in json.loads(body)["data"]["result"]]

        command = [PROMETHEUS.path(), f"--web.listen-address={HOST}:{port}"]
        with Process("prometheus", command, directory, is_ready=lambda: http_get(port, "/-/ready")[0] == 200):
            yield query


def dashboard_queries():
    for panel in DASHBOARD["panels"]:
        for target in panel["targets"]:
            expression = target["expr"].replace("$__rate_interval", "1m")
            yield (
                re.sub(r"\$(namespace|bulkhead)", ".*", expression),
                re.findall(r"{{(\w+)}}", target["legendFormat"]),
            )
    for variable in DASHBOARD["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        yield selector.replace("$namespace", ".*"), [label]


@pytest.mark.timeout(300)  # the first run fetches Prometheus
@pytest.mark.long
def test_each_alert_fires_on_its_own_trouble_and_each_panel_has_data(release, tmp_path):
    namespace = release.namespace
    release.deploy(clientNamespaces=[namespace], watchNamespaces=[namespace])
    specs = {
        "healthy": {"maxParallelization": 5},
        "paused": {"maxParallelization": 5},
        "observed": {"maxParallelization": 0, "mode": "Observe"},
        "stuck": {"maxParallelization": 1, "maxQueueing": 1},
        "overheld": {"maxParallelization": 1000, "maxHold": "1s"},
        "spent": {"maxParallelization": 5, "rates": [{"name": "tokens", "limit": 1000, "per": "1h"}]},
    }
    for name, spec in specs.items():
        apply_bulkhead(release.api, f"{namespace}/{name}", **spec)

    override = override_manifest(bulkhead="paused", maxParallelization=0)
    release.api.kubectl("create", "--namespace", namespace, "--filename=-", stdin=json.dumps(override))

    with ExitStack() as stack:
        server, operator = stack.enter_context(release.running())
        query = stack.enter_context(prometheus(tmp_path / "prometheus", operator.port))
        threads = stack.enter_context(ThreadPoolExecutor())
        client = stack.enter_context(Client(release.client_url(namespace, server), namespace=namespace))
        bulkheads = {name: Bulkhead(name, client=client) for name in specs}
        for bulkhead in bulkheads.values():
            bulkhead.wait_ready(30)
        held = [bulkheads["stuck"].acquire()]
        bulkheads.pop("spent").acquire(cost={"tokens": 950}).release()
        Job(bulkheads["stuck"]).is_deferred()
        threads.submit(bulkheads["stuck"].acquire)
        wait_until(lambda: bulkheads["stuck"].status().queued)
        fired = set()

        def firing():
            alerts = {(each["alertname"], each.get("bulkhead")) for each in query("ALERTS")}
            fired.update(name for name, _ in alerts)
            return alerts

        def with_traffic():
            for bulkhead in bulkheads.values():
                with suppress(BulkheadError), bulkhead.permit(timeout=0):
                    pass
            held.append(bulkheads["overheld"].acquire())
            held[-1].overloaded()
            return firing()

        def wait_for(alerts, look):
            wait_until(lambda: look() == alerts, 45, lambda: f"{alerts}, not {firing()}", interval=0.2)

        wait_for(
            {
                ("BulkheadRejecting", "stuck"),
                ("BulkheadStuck", "stuck"),
                ("BulkheadPaused", "paused"),
                ("BulkheadLosingHolders", "overheld"),
                ("BulkheadOverloaded", "overheld"),
                ("BulkheadRateNearlyUsedUp", "spent"),
            },
            with_traffic,
        )
        # The documented query for a size, under Enforce: one call holds the only slot, and one waits.
        sizing = re.search(r"held nobody back.*\n(.*)", (ROOT / "docs" / "metrics.md").read_text())[1]
        assert {"bulkhead_namespace": namespace, "bulkhead": "stuck"} in query(f"{sizing} == 2")

        def with_bad_logins():
            with suppress(redis.AuthenticationError), redis.Redis(HOST, server.port, password="old") as login:
                login.ping()
            return {alert for alert in firing() if alert[1] is None}

        server.call("CONFIG", "SET", "maxmemory", int(server.info("memory")["used_memory"]) * 11 // 10)
        wait_for(
            {("BulkheadsRedisRefusingLogins", None), ("BulkheadsRedisMemoryHigh", None)}, with_bad_logins
        )
        server.kill()
        outage = {("BulkheadsRedisUnreachable", None), ("BulkheadsOperatorErrors", None)}
        outage |= {("BulkheadNotReady", name) for name in specs}
        wait_for(outage, lambda: firing() & outage)

        for expression, legend in dashboard_queries():
            found = query(f"last_over_time(({expression})[2m:1s])")
            assert found, f"no data for {expression}"
            assert set(legend) <= found[0].keys(), expression

        operator.kill()
        wait_for({("BulkheadsOperatorDown", None)}, firing)
        assert fired == set(re.findall(r"alert: (\w+)", ALERTS))
