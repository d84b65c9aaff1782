"""One namespace, one Redis, and the operators and holders that a test starts on them."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from bulkheads import Bulkhead, Client
from bulkheads.pool.admin import PoolAdmin
from bulkheads_operator.decisions.formats import condition
from bulkheads_operator.sandbox import operator_process
from bulkheads_operator.sandbox.ports import HOST, reserved_port
from tests.support import rest
from tests.support.waiting import wait_until

TIMEOUT = 45
_DIRECT = ProxyHandler({})


class Operator:
    def __init__(self, process, port):
        self.process = process
        self.port = port

    def get(self, path):
        """The status and the text, or status 0 while nothing listens."""
        try:
            with build_opener(_DIRECT).open(f"http://{HOST}:{self.port}{path}", timeout=15) as reply:
                return reply.status, reply.read().decode()
        except HTTPError as error:
            with error:
                return error.code, error.read().decode()
        except URLError:
            return 0, ""

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        found = (
            each for each in self.samples() if each.name == name and labels.items() <= each.labels.items()
        )
        return next((sample.value for sample in found), None)

    def wait_ready(self):
        wait_until(lambda: self.get("/readyz")[0] == 200, TIMEOUT, self.process.log, interval=0.05)
        return self

    def wait_checks(self, count):
        """Let it check its pools a few more times, for a test that something does not happen."""
        name = "bulkheads_operator_reconcile_seconds_count"
        goal = self.wait_ready().metric(name) + count
        wait_until(lambda: self.metric(name) >= goal, TIMEOUT, "more checks", interval=0.2)


class Holder:
    def __init__(self, process):
        self.process = process

    def acquire(self, count=1):
        self._order("acquire", count)
        return self

    def acquire_apart(self, count):
        """Each permit through a client of its own, which the pool takes for another process."""
        self._order("acquire-apart", count)
        return self

    def release(self, count=1):
        self._order("release", count)

    def freeze(self):
        """Makes it silent. If it were killed, another process of this host could prove that."""
        self.process.send_signal(signal.SIGSTOP)

    def _order(self, verb, count):
        print(verb, count, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline(), "the holder exited"


class Site(ExitStack):
    def __init__(self, api_server, namespace, redis, directory):
        super().__init__()
        self.api_server = api_server
        self.namespace = namespace
        self.redis = redis
        self.directory = directory
        self.operators = []
        self._threads = self.enter_context(ThreadPoolExecutor(32))
        self.admin = self.enter_context(PoolAdmin(redis.url))
        self.client = self.enter_context(Client(redis.url, namespace=namespace))
        self.payments = Bulkhead("payments", client=self.client)

    def start_operator(self, *args, url=None, kubeconfig=None, env=None):
        port = self.enter_context(reserved_port())
        process = operator_process(
            self.directory / f"operator-{len(self.operators)}",
            kubeconfig or self.api_server.kubeconfig,
            url or self.redis.url,
            f"--listen={HOST}:{port}",
            *args,
            env={"BULKHEADS_WATCH_NAMESPACES": self.namespace, **(env or {})},
        )
        self.operators.append(Operator(self.enter_context(process), port))
        return self.operators[-1]

    def account_without_pods(self):
        """A kubeconfig that has the operator's rights, but for those on pods, in this namespace only."""
        self.kubectl("create", "serviceaccount", "operator")
        for kind, rule in {
            "role": ("--verb=get,list,watch,patch,create", "--resource=bulkheads,bulkheads/status,events"),
            "clusterrole": ("--verb=get", "--resource=namespaces", "--resource-name=kube-system"),
        }.items():
            self.kubectl("create", kind, self.namespace, *rule)
            binding = (f"--{kind}={self.namespace}", f"--serviceaccount={self.namespace}:operator")
            self.kubectl("create", f"{kind}binding", self.namespace, *binding)
        token = self.kubectl("create", "token", "operator").strip()
        return self.api_server.write_kubeconfig(self.directory / "kubeconfig", token)

    def allow_on_pods(self, verb):
        """Give that account one more right."""
        role = f"{verb}-pods"
        self.kubectl("create", "role", role, f"--verb={verb}", "--resource=pods")
        self.kubectl(
            "create", "rolebinding", role, f"--role={role}", f"--serviceaccount={self.namespace}:operator"
        )

    def start_holder(self, pod="holder", *args):
        command = [sys.executable, "-P", Path(__file__).with_name("holder.py"), self.payments.name, *args]
        env = os.environ | {"BULKHEADS_REDIS_URL": self.redis.url, "BULKHEADS_POD_NAME": pod}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = self.enter_context(subprocess.Popen(command, env=env, **pipes))
        self.callback(process.kill)
        return Holder(process)

    def enqueue(self, **options):
        """Return the future permit of a caller that is now in the queue."""
        ahead = self.payments.status().queued
        future = self._threads.submit(self.payments.acquire, **options)
        wait_until(lambda: self.payments.status().queued > ahead, message="the caller to queue")
        return future

    def kubectl(self, *args, **options):
        return self.api_server.kubectl("--namespace", self.namespace, *args, **options).stdout

    def apply(self, name="payments", *, wait=True, **spec):
        rest.apply_bulkhead(self.api_server, f"{self.namespace}/{name}", **spec)
        if wait:
            self.wait_enforced(name)

    def patch(self, *, wait=True, **spec):
        self.request("PATCH", "bulkhead", "payments", body={"spec": spec}, patch="merge")
        if wait:
            self.wait_enforced()

    def wait_enforced(self, name="payments"):
        def is_enforced():
            resource = self.resource(name)
            ready = condition(resource["status"], "Ready")
            return ready.get("status") == "True" and (
                ready["observedGeneration"] == resource["metadata"]["generation"]
            )

        self._wait(is_enforced, lambda: f"Ready in {self.resource(name)}")

    def request(self, method, *kind_and_name, **options):
        return rest.request(self.api_server, method, rest.path_of(self.namespace, *kind_and_name), **options)

    def resource(self, name="payments"):
        return self.request("GET", "bulkhead", name)

    def pool(self, name="payments"):
        return self.admin.inspect(f"{self.namespace}/{name}")

    def wait_status(self, **wanted):
        def matching():
            status = self.resource()["status"]
            return all(status.get(field) == value for field, value in wanted.items()) and status

        return self._wait(matching, lambda: f"{wanted} in {self.resource()['status']}")

    def wait_condition(self, kind, reason, name="payments"):
        def matching():
            found = condition(self.resource(name)["status"], kind)
            return found.get("reason") == reason and found

        return self._wait(matching, lambda: f"{reason} in {self.resource(name)['status']}")

    def events(self):
        items = self.request("GET", "event")["items"]
        return sorted(items, key=lambda event: int(event["metadata"]["resourceVersion"]))

    def wait_events(self, *reasons):
        """Assert that the Events are just these, in any order, and return them by reason."""
        self._wait(lambda: len(self.events()) >= len(reasons), self.events)
        events = self.events()
        assert sorted(event["reason"] for event in events) == sorted(reasons)
        return {event["reason"]: event for event in events}

    def _wait(self, predicate, message):
        return wait_until(predicate, TIMEOUT, message, interval=0.05)
