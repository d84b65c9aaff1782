"""A release of the chart in an API server that has no nodes, and its containers as local processes."""

import base64
import json
import re
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from bulkheads_operator.sandbox.ports import HOST, reserved_port
from bulkheads_operator.sandbox.process import Process
from tests.support.programs import HELM_4
from tests.support.redis_server import RedisServer

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts" / "bulkheads"


def http_get(port, path):
    """The status and the body, or (None, "") if nothing listens."""
    try:
        with build_opener(ProxyHandler({})).open(f"http://{HOST}:{port}{path}", timeout=15) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except OSError:
        return None, ""


class Release:
    """The release `bulkheads` of a namespace. It leaves the server's CRD alone unless told otherwise."""

    def __init__(self, api, namespace, directory, helm=HELM_4):
        self.api = api
        self.namespace = namespace
        self.directory = directory
        self.acl_path = directory / "users.acl"
        self.account = f"system:serviceaccount:{namespace}:bulkheads"
        self._build = helm
        directory.mkdir(exist_ok=True)

    def helm(self, *args, **options):
        return self.api.helm("--namespace", self.namespace, *args, build=self._build, **options)

    def deploy(self, check=True, **values):
        values = json.dumps({"crds": {"enabled": False}, **values})
        return self.helm("upgrade", "--install", "bulkheads", CHART, "--values=-", stdin=values, check=check)

    def get(self, name, namespace=None):
        found = self.api.kubectl("get", name, "--namespace", namespace or self.namespace, "--output=json")
        return json.loads(found.stdout)

    def secret(self, name, namespace=None):
        data = self.get(f"secret/{name}", namespace)["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def client_url(self, namespace, redis=None):
        url = self.secret("bulkheads-redis", namespace)["BULKHEADS_REDIS_URL"]
        return self._localized(url, redis) if redis else url

    def operator_url(self, redis):
        return self._localized(self.secret("bulkheads-operator")["BULKHEADS_REDIS_URL"], redis)

    def containers(self, workload):
        return {each["name"]: each for each in self.get(workload)["spec"]["template"]["spec"]["containers"]}

    def environment(self, container):
        """A container's variables, as the kubelet would resolve them."""

        def value(variable):
            if source := variable.get("valueFrom", {}).get("secretKeyRef"):
                return self.secret(source["name"])[source["key"]]
            return variable["value"]

        return {variable["name"]: value(variable) for variable in container["env"]}

    def mount_acl(self):
        """Write the ACL file in one step, as the kubelet does."""
        fresh = self.directory / "fresh.acl"
        fresh.write_text(self.secret("bulkheads-redis-server")["users.acl"])
        fresh.replace(self.acl_path)

    def redis(self, **options):
        """A Redis with the release's users, not yet started. `call` is the administrator's."""
        self.mount_acl()
        password = self.secret("bulkheads-redis-server")["password"]
        server = RedisServer(self.directory / "redis", password=password, **options)
        server.command += ["--aclfile", self.acl_path]
        return server

    @contextmanager
    def operator(self, redis, *, api_port=None):
        """Run the operator with the Deployment's command and variables, as its ServiceAccount."""
        container = self.containers("deployment/bulkheads-operator")["operator"]
        token = self.api.kubectl("create", "token", "bulkheads", "--namespace", self.namespace).stdout.strip()
        with reserved_port() as port:
            directory = self.directory / f"operator-{port}"
            directory.mkdir()
            kubeconfig = self.api.write_kubeconfig(directory / "kubeconfig", token, self.namespace)
            if api_port:
                kubeconfig.write_text(
                    kubeconfig.read_text().replace(self.api.url, f"https://{HOST}:{api_port}")
                )
            env = self.environment(container)
            env["BULKHEADS_REDIS_URL"] = self._localized(env["BULKHEADS_REDIS_URL"], redis)
            env |= {"BULKHEADS_LISTEN": f"{HOST}:{port}", "KUBECONFIG": str(kubeconfig)}
            program, *arguments = container["command"]

            def probe(kind):
                return http_get(port, container[f"{kind}Probe"]["httpGet"]["path"])[0] == 200

            command = [Path(sys.executable).with_name(program), *arguments]
            process = Process("operator", command, directory, env=env, is_ready=lambda: probe("readiness"))
            process.port, process.probe = port, probe
            with process:
                try:
                    yield process
                finally:
                    print(process.log())  # pytest shows it if the test fails

    def _localized(self, url, redis):
        service = re.escape(f"bulkheads-redis.{self.namespace}.svc:6379")
        return re.sub(f"(?<=@){service}$", f"{redis.host}:{redis.port}", url)


def apply_bulkhead(api, name, **spec):
    """`name` is `namespace/name`."""
    namespace, _, name = name.partition("/")
    metadata = {"name": name, "namespace": namespace}
    resource = {"apiVersion": "bulkheads.dev/v1", "kind": "Bulkhead", "metadata": metadata, "spec": spec}
    api.kubectl("apply", "--filename=-", stdin=json.dumps(resource))
