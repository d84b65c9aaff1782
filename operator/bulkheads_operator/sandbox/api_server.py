"""A kube-apiserver and its etcd, with the project's CRDs installed.

There are no controllers and no nodes: pods never run, and nothing is garbage-collected.
"""

import os
import secrets
import ssl
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Self

import trustme
import yaml

from bulkheads_operator.sandbox.errors import SandboxError
from bulkheads_operator.sandbox.ports import HOST, reserved_port
from bulkheads_operator.sandbox.process import Process
from bulkheads_operator.sandbox.programs import ETCD, HELM, KUBE_APISERVER, KUBECTL, Program

# In a checkout these are links into crds/, which a build replaces with the files themselves.
CRD = Path(__file__).with_name("crd.yaml")
OVERRIDE_CRD = Path(__file__).with_name("override-crd.yaml")
_COMMAND_SECONDS = 100


class ApiServer:
    """Runs for the length of a `with` block. `process.restart()` keeps the port and the data."""

    port: int
    etcd: Process
    process: Process

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.kubeconfig = directory / "kubeconfig"
        self.ca_path = directory / "ca.crt"
        self.token = secrets.token_hex(16)

    def __enter__(self) -> Self:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as stack:
            self.port, etcd_port, peer_port = (stack.enter_context(reserved_port()) for _ in range(3))
            self._write_credentials()
            self.etcd = stack.enter_context(self._etcd(etcd_port, peer_port))
            self.process = stack.enter_context(self._kube_apiserver(etcd_port))
            self.kubectl("create", "--save-config", "--validate=false", "-f", CRD, "-f", OVERRIDE_CRD)
            self.process.wait_for(self._serves_bulkheads, "serve the project's resources")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def url(self) -> str:
        return f"https://{HOST}:{self.port}"

    @property
    def env(self) -> dict[str, str]:
        """The variables that point kubectl, Helm and the client libraries here, as an administrator."""
        return {"KUBECONFIG": str(self.kubeconfig), "KUBECACHEDIR": str(self.directory / "kubectl-cache")}

    def tls_context(self) -> ssl.SSLContext:
        """Trusts this server's CA, and no other."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.ca_path)
        return context

    def kubectl(
        self, *args: str | Path, stdin: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Run kubectl as an administrator. Unless `check` is off, a failure raises with its stderr."""
        return self._run(KUBECTL, args, stdin, check, {})

    def helm(
        self, *args: str | Path, stdin: str | None = None, check: bool = True, build: Program = HELM
    ) -> subprocess.CompletedProcess[str]:
        """Run Helm in the same way, apart from the user's repositories and plugins."""
        homes = {f"HELM_{kind}_HOME": str(self.directory / "helm") for kind in ("CACHE", "CONFIG", "DATA")}
        return self._run(build, args, stdin, check, homes)

    def write_kubeconfig(self, path: Path, token: str, namespace: str = "default") -> Path:
        """Write a kubeconfig that logs in with a bearer token, such as `kubectl create token` prints."""
        name = "bulkheads-sandbox"
        cluster = {"server": self.url, "certificate-authority": str(self.ca_path)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
            "current-context": name,
        }
        path.touch(mode=0o600)
        path.write_text(yaml.safe_dump(config))
        return path

    def _run(
        self,
        program: Program,
        args: tuple[str | Path, ...],
        stdin: str | None,
        check: bool,
        env: Mapping[str, str],
    ) -> subprocess.CompletedProcess[str]:
        # HELM_KUBEAPISERVER and its like would override the kubeconfig, and reach the user's own cluster.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("HELM_")}
        result = subprocess.run(
            [program.path(), *args],
            input=stdin or "",
            env={**inherited, **self.env, **env},
            capture_output=True,
            text=True,
            timeout=_COMMAND_SECONDS,
        )
        if check and result.returncode:
            raise SandboxError(f"{program.executable} {' '.join(map(str, args))} failed:\n{result.stderr}")
        return result

    def _write_credentials(self) -> None:
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_path)
        serving = authority.issue_cert(HOST, "localhost")
        serving.cert_chain_pems[0].write_to_path(self.directory / "serving.crt")
        serving.private_key_pem.write_to_path(self.directory / "serving.key")
        authority.private_key_pem.write_to_path(self.directory / "signing.key")
        (self.directory / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self.write_kubeconfig(self.kubeconfig, self.token)

    def _etcd(self, port: int, peer_port: int) -> Process:
        clients, peers = f"http://{HOST}:{port}", f"http://{HOST}:{peer_port}"
        command: list[str | Path] = [
            ETCD.path(),
            "--data-dir=etcd-data",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            # The data is thrown away, and a lone member has nobody to wait for in its election.
            "--unsafe-no-fsync",
            "--heartbeat-interval=100",
            "--election-timeout=500",
        ]
        return Process(
            "etcd",
            command,
            self.directory,
            is_ready=lambda: _get(HTTPConnection(HOST, port, 5), "/health", {}),
        )

    def _kube_apiserver(self, etcd_port: int) -> Process:
        command: list[str | Path] = [
            KUBE_APISERVER.path(),
            f"--etcd-servers=http://{HOST}:{etcd_port}",
            f"--bind-address={HOST}",
            f"--secure-port={self.port}",
            "--tls-cert-file=serving.crt",
            "--tls-private-key-file=serving.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.url}",
            "--service-account-key-file=signing.key",
            "--service-account-signing-key-file=signing.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            # The kubernetes Service may not have a loopback endpoint.
            f"--advertise-address={HOST}",
            "--endpoint-reconciler-type=none",
            # No controller makes the default ServiceAccount that this plugin asks of each pod.
            "--disable-admission-plugins=ServiceAccount",
            # Otherwise an open watch delays a graceful stop by a minute.
            "--shutdown-watch-termination-grace-period=1s",
        ]
        return Process("kube-apiserver", command, self.directory, is_ready=self._is_ready)

    def _is_ready(self) -> bool:
        return self._serves("/readyz") and self._serves("/api/v1/namespaces/default")

    def _serves_bulkheads(self) -> bool:
        group, plurals = "/apis/bulkheads.dev/v1", ("bulkheads", "bulkheadoverrides")
        if not all(map(self._serves, (f"/openapi/v3{group}", *(f"{group}/{plural}" for plural in plurals)))):
            return False
        # Discovery comes last, and kubectl would keep an incomplete answer. This also refreshes its copy.
        listed = self.kubectl("api-resources", "--api-group=bulkheads.dev", "--output=name", check=False)
        return len(listed.stdout.split()) == len(plurals)

    def _serves(self, path: str) -> bool:
        connection = HTTPSConnection(HOST, self.port, timeout=5, context=self.tls_context())
        return _get(connection, path, {"Authorization": f"Bearer {self.token}"})


def _get(connection: HTTPConnection, path: str, headers: Mapping[str, str]) -> bool:
    with closing(connection):
        try:
            connection.request("GET", path, headers=headers)
            return connection.getresponse().status == 200
        except OSError, HTTPException:
            return False
