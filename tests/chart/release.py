"""A release of the chart in an API server that has no nodes, and its containers as local processes."""

import base64
import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from bulkheads_operator.sandbox.ports import HOST, reserved_port
from bulkheads_operator.sandbox.process import Process
from tests.support import rest
from tests.support.programs import HELM_4
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts" / "bulkheads"
RENDERED_SECRETS = {"secrets": {"print": True}, "redis": {"password": "sixteen characters"}}
"""Values with which Redis can start before any operator has run."""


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

    def __init__(self, api, namespace, directory, helm=HELM_4, shows_logs=True):
        self.api = api
        self.namespace = namespace
        self.directory = directory
        self.acl_path = directory / "users.acl"
        self.account = f"system:serviceaccount:{namespace}:bulkheads"
        self._build = helm
        self._shows_logs = shows_logs
        directory.mkdir(exist_ok=True)

    def helm(self, *args, **options):
        return self.api.helm("--namespace", self.namespace, *args, build=self._build, **options)

    def deploy(self, check=True, **values):
        vars(self).pop("kubeconfig", None)  # The ServiceAccount may be a new one.
        values = json.dumps({"crds": {"enabled": False}, **values})
        # Helm 4 applies on the server, which checks the schemas. Its own check would treble the cost.
        options = ("--values=-", f"--disable-openapi-validation={self._build == HELM_4}")
        return self.helm("upgrade", "--install", "bulkheads", CHART, *options, stdin=values, check=check)

    def get(self, name, namespace=None):
        """`name` is `kind/name`, or a kind alone for a list."""
        return rest.request(self.api, "GET", rest.path_of(namespace or self.namespace, *name.split("/")))

    def secret(self, name, namespace=None):
        data = self.get(f"secret/{name}", namespace)["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def has_client_secret(self, namespace):
        return rest.exists(self.api, rest.path_of(namespace, "secret", "bulkheads-redis"))

    def client_url(self, namespace, redis=None):
        wait_until(lambda: self.has_client_secret(namespace), 30, f"the Secret of {namespace}", interval=0.05)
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

    def serve(self, redis):
        """Make this server what the operator finds at the bundled Redis's Service."""
        services = {f"bulkheads-redis.{self.namespace}.svc:6379": [redis.host, redis.port]} if redis else {}
        fresh = self.directory / "fresh.json"
        fresh.write_text(json.dumps(services))
        fresh.replace(self.directory / "services.json")

    @cached_property
    def kubeconfig(self):
        """With the operator's own token."""
        token = self.api.kubectl("create", "token", "bulkheads", "--namespace", self.namespace).stdout.strip()
        return self.api.write_kubeconfig(self.directory / "kubeconfig", token, self.namespace)

    @contextmanager
    def operator(self, redis=None, *, api_port=None):
        """Run the operator with the Deployment's command, variables and URL file, as its ServiceAccount."""
        pod = self.get("deployment/bulkheads-operator")["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        self.serve(redis)
        with reserved_port() as port:
            directory = self.directory / f"operator-{port}"
            directory.mkdir()
            kubeconfig, url_file = directory / "kubeconfig", directory / "url"
            api_url = f"https://{HOST}:{api_port}" if api_port else self.api.url
            kubeconfig.write_text(self.kubeconfig.read_text().replace(self.api.url, api_url))
            for volume in pod.get("volumes", ()):
                (item,) = volume["secret"]["items"]
                url_file.write_text(self.secret(volume["secret"]["secretName"])[item["key"]])
            env = self.environment(container) | {
                "BULKHEADS_REDIS_URL_FILE": str(url_file),
                "BULKHEADS_LISTEN": f"{HOST}:{port}",
                "KUBECONFIG": str(kubeconfig),
                "SERVICES": str(self.directory / "services.json"),
            }
            program, *arguments = container["command"]
            assert program == "bulkheads-operator"
            launcher = [sys.executable, "-P", Path(__file__).with_name("with_services.py")]

            def probe(kind):
                return http_get(port, container[f"{kind}Probe"]["httpGet"]["path"])[0] == 200

            def credentials(*args):
                """What `kubectl exec ... bulkheads-operator credentials ARGS` does."""
                command = [*launcher, "credentials", *args]
                return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)

            command = [*launcher, *arguments]
            process = Process("operator", command, directory, env=env, is_ready=lambda: probe("readiness"))
            process.port, process.probe, process.credentials = port, probe, credentials
            with process:
                try:
                    yield process
                finally:
                    if self._shows_logs:
                        print(process.log())  # pytest shows it if the test fails

    @contextmanager
    def running(self, **options):
        """Yields Redis and an operator. Redis starts second, from the Secret that the operator makes."""
        with self.operator() as operator, self.redis(**options) as redis:
            self.serve(redis)
            yield redis, operator

    def _localized(self, url, redis):
        service = re.escape(f"bulkheads-redis.{self.namespace}.svc:6379")
        return re.sub(f"(?<=@){service}$", f"{redis.host}:{redis.port}", url)
