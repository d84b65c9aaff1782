"""The bundled Redis's pods as local processes, each on a loopback address of its own.

They run the rendered containers, hooks and probes. The part of the kubelet is played here: it mounts the
scripts and Secrets, starts a container again when it ends, and runs the preStop hooks.
"""

import hashlib
import os
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from urllib.parse import quote

import redis
import trustme

from bulkheads_operator.sandbox.ports import reserved_port
from tests.chart.test_values import render
from tests.support.programs import REDIS_8
from tests.support.waiting import wait_until

ADDRESSES = ("127.0.0.10", "127.0.0.11", "127.0.0.12")
PASSWORD = "any text: \"'#@/ \\ é $HOME\n"
MEMORY_LIMIT = 128 * 2**20


class RedisPods:
    """Use it in a `with` block. `values` are those under `redis`, for the pods that start from then on."""

    def __init__(self, directory, **values):
        self.directory, self.values = directory, values
        self.pods = {}
        self.password = PASSWORD
        self.authority = trustme.CA()
        self._lives = 0
        self._stack = ExitStack()

    def __enter__(self):
        self.port, self.sentinel_port = (self._stack.enter_context(reserved_port()) for _ in range(2))
        self.mount_credentials(PASSWORD)
        self.mount_certificate()
        return self

    def __exit__(self, *_):
        with self._stack:
            for pod in self.pods.values():
                pod.kill()
            for log in sorted(self.directory.glob("*/*.log")):
                print(f"--- {log}\n{log.read_text()[-5000:]}")  # pytest shows it if the test fails

    @property
    def has_tls(self):
        return "tls" in self.values

    def url(self, *, sentinel=None, index=0):
        """By default, of the kind that the chart gives out for these values."""
        scheme = "rediss" if self.has_tls else "redis"
        login = f":{quote(self.password, safe='')}@"
        options = f"?ssl_ca_data={quote(self.authority.cert_pem.bytes())}" if self.has_tls else ""
        if self.values.get("replicas") == 3 if sentinel is None else sentinel:
            hosts = ",".join(f"{address}:{self.sentinel_port}" for address in ADDRESSES)
            return f"{scheme}+sentinel://{login}{hosts}/bulkheads{options}"
        return f"{scheme}://{login}{ADDRESSES[index]}:{self.port}{options}"

    def client(self, index=0):
        return redis.Redis.from_url(self.url(sentinel=False, index=index), retry=None, protocol=2)

    def mount_credentials(self, *passwords, more_users=""):
        """The last password is the current one."""
        self.password = passwords[-1]
        hashes = " ".join("#" + hashlib.sha256(each.encode()).hexdigest() for each in passwords)
        acl = f"user default on {hashes} ~* &* +@all\n{more_users}"
        self._mount("credentials", {"users.acl": acl.encode(), "password": self.password.encode()})

    def mount_certificate(self):
        leaf = self.authority.issue_cert(*ADDRESSES)
        pems = {"tls.crt": leaf.cert_chain_pems[0], "tls.key": leaf.private_key_pem}
        pems["ca.crt"] = self.authority.cert_pem
        self._mount("tls", {name: pem.bytes() for name, pem in pems.items()})

    def start(self, *indexes):
        """Start these pods, or else all that the values ask for."""
        objects = render({"redis": self.values})
        for index in indexes or range(self.values.get("replicas", 1)):
            self._lives += 1
            self.pods[index] = Pod(self, index, objects, self.directory / f"pod-{index}-life-{self._lives}")
        return self

    def delete(self, *indexes):
        with ThreadPoolExecutor() as threads:
            list(threads.map(Pod.delete, [self.pods.pop(index) for index in indexes]))

    def wait_until_ready(self, *indexes):
        for index in indexes or self.pods:
            # A round of probes is some fifty processes, and the kubelet's are 2 s apart.
            wait_until(self.pods[index].is_ready, 60, f"pod {index} to be ready", interval=1)

    def primaries(self):
        found = []
        for index in self.pods:
            with suppress(redis.RedisError), self.client(index) as client:
                if client.info("replication")["role"] == "master":
                    found.append(index)
        return found

    def _mount(self, name, files):
        """All files change in one step, as with the kubelet."""
        self._lives += 1
        version, link = self.directory / f"{name}-{self._lives}", self.directory / "link"
        version.mkdir(parents=True)
        for file, content in files.items():
            (version / file).write_bytes(content)
        link.symlink_to(version)
        link.replace(self.directory / name)


class Pod:
    def __init__(self, pods, index, objects, directory):
        self.directory = directory
        self._pods, self._address = pods, ADDRESSES[index]
        self._is_stopping = False
        self._lock = threading.Lock()
        self._processes = {}
        spec = objects["StatefulSet/bulkheads-redis"]["spec"]["template"]["spec"]
        self._containers = {container["name"]: container for container in spec["containers"]}
        self._index, self._has_tls = index, "tls" in {volume["name"] for volume in spec["volumes"]}

        (directory / "shm").mkdir(parents=True)
        for name, text in objects["ConfigMap/bulkheads-redis-scripts"]["data"].items():
            (directory / name).write_text(self._localized(text))
        self._keepers = [threading.Thread(target=self._keep, args=(name,)) for name in self._containers]
        for keeper in self._keepers:
            keeper.start()

    def log(self, container):
        path = self.directory / f"{container}.log"
        return path.read_text() if path.exists() else ""

    def passes(self, container, kind):
        probe = self._containers[container].get(f"{kind}Probe")
        return not probe or self._run(container, probe["exec"]["command"], "probes").wait() == 0

    def is_ready(self):
        return all(self.passes(name, kind) for name in self._containers for kind in ("startup", "readiness"))

    def signal(self, container, number):
        """Reaches all the container's processes."""
        with suppress(ProcessLookupError):
            os.killpg(self._processes[container].pid, number)

    def kill(self):
        with self._lock:
            self._is_stopping = True
        for name in self._processes:
            self.signal(name, signal.SIGKILL)
        for keeper in self._keepers:
            keeper.join()

    def delete(self):
        def stop(name):
            if hook := self._containers[name].get("lifecycle"):
                self._run(name, hook["preStop"]["exec"]["command"], "hooks").wait()
            self._processes[name].terminate()
            self._processes[name].wait(15)

        with self._lock:
            self._is_stopping = True
        try:
            with ThreadPoolExecutor() as threads:
                list(threads.map(stop, self._containers))
        finally:
            self.kill()

    def _keep(self, name):
        container = self._containers[name]
        while True:
            with self._lock:
                if self._is_stopping:
                    return
                self._processes[name] = self._run(
                    name, container["command"] + container.get("args", []), name
                )
            self._processes[name].wait()
            self.signal(name, signal.SIGKILL)
            threading.Event().wait(0.5)

    def _run(self, container, command, log_name):
        variables = {
            each["name"]: self._localized(each["value"])
            for each in self._containers[container]["env"]
            if "value" in each
        }
        programs = REDIS_8.path().parent
        variables |= {"MEMORY_LIMIT": str(MEMORY_LIMIT), "PATH": f"{programs}:{os.environ['PATH']}"}
        with (self.directory / f"{log_name}.log").open("ab") as log:
            return subprocess.Popen(
                [self._localized(word) for word in command],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def _localized(self, text):
        pods = self._pods
        text = text.replace("$(POD_NAME)", f"bulkheads-redis-{self._index}")
        text = re.sub(r"bulkheads-redis-(\d)\.system\.svc", lambda match: ADDRESSES[int(match[1])], text)
        for in_a_pod, here in {
            "/opt/bulkheads": self.directory,
            "/dev/shm": self.directory / "shm",
            "/etc/bulkheads-tls": pods.directory / ("tls" if self._has_tls else "not-mounted"),
            "/etc/bulkheads": pods.directory / "credentials",
            "* -::*": self._address,
            "127.0.0.1\n": f"{self._address}\n",
            "=6379": f"={pods.port}",
            "=26379": f"={pods.sentinel_port}",
        }.items():
            text = text.replace(in_a_pod, str(here))
        return text
