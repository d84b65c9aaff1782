"""Kubernetes's own HorizontalPodAutoscaler controller, with a Bulkhead as its target."""

import json
import re
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trustme

from bulkheads_operator.sandbox import ApiServer, Process
from bulkheads_operator.sandbox.ports import HOST
from bulkheads_operator.sandbox.programs import KUBE_APISERVER
from tests.operator_.deployment import Site
from tests.support.waiting import wait_until

PAGE = Path(__file__).parents[2] / "docs" / "workloads.md"
GROUP = "external.metrics.k8s.io"
DATABASE_CONNECTIONS = 70


class Adapter(BaseHTTPRequestHandler):
    """What a metrics adapter answers, for one metric."""

    def do_GET(self):
        reply = {
            "kind": "APIResourceList",
            "apiVersion": "v1",
            "groupVersion": f"{GROUP}/v1beta1",
            "resources": [],
        }
        if "/namespaces/" in self.path:
            item = {
                "metricName": "any",
                "timestamp": "2027-01-01T00:00:00Z",
                "value": str(DATABASE_CONNECTIONS),
            }
            reply = {"kind": "ExternalMetricValueList", "apiVersion": f"{GROUP}/v1beta1", "items": [item]}
        self.send_response(200 if self.path.startswith(f"/apis/{GROUP}/") else 404)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


@contextmanager
def metrics_adapter(site):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("localhost").configure_cert(context)
    with ThreadingHTTPServer((HOST, 0), Adapter) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            site.kubectl("create", "service", "externalname", "adapter", "--external-name=localhost")
            service = {"namespace": site.namespace, "name": "adapter", "port": server.server_port}
            spec = {"group": GROUP, "version": "v1beta1", "service": service, "insecureSkipTLSVerify": True}
            registration = {
                "apiVersion": "apiregistration.k8s.io/v1",
                "kind": "APIService",
                "metadata": {"name": f"v1beta1.{GROUP}"},
                "spec": spec | {"groupPriorityMinimum": 100, "versionPriority": 100},
            }
            site.kubectl("create", "--filename=-", stdin=json.dumps(registration))
            yield
        finally:
            server.shutdown()


@pytest.mark.long
def test_the_documented_autoscaler_resizes_a_bulkhead(redis_server, tmp_path):
    with ApiServer(tmp_path / "api") as api, Site(api, "default", redis_server, tmp_path) as site:
        site.start_operator()
        site.apply(maxParallelization=4)
        command = [
            KUBE_APISERVER.path().with_name("kube-controller-manager"),
            f"--kubeconfig={api.kubeconfig}",
            "--controllers=horizontal-pod-autoscaler-controller",
            "--horizontal-pod-autoscaler-sync-period=500ms",
            "--leader-elect=false",
            "--secure-port=0",
        ]
        with metrics_adapter(site), Process("controller-manager", command, tmp_path):
            manifest = re.search(r"```yaml\n(apiVersion: autoscaling.*?)```", PAGE.read_text(), re.DOTALL)[1]
            site.kubectl("create", "--filename=-", stdin=manifest)
            wait_until(
                lambda: site.pool().status.max_parallelization == DATABASE_CONNECTIONS / 10,
                30,
                lambda: site.kubectl("describe", "hpa"),
                interval=0.1,
            )
