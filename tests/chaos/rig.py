"""The programs of a run: the API server, the operator, Redis under Sentinel, and workers behind proxies."""

import math
import ssl
import sys
import threading
import time
from contextlib import ExitStack, suppress
from itertools import count, islice
from pathlib import Path

import httpx

import bulkheads
from bulkheads import Bulkhead, BulkheadRejectedError, Client, Limits, PerKey
from bulkheads.pool.admin import PoolAdmin
from bulkheads.pool.state import PoolState
from bulkheads_operator.sandbox import ApiServer, Process, operator_process
from tests.chaos import checker, witness
from tests.chaos.history import History, Size
from tests.chaos.workload import KEYS, NAMESPACE, PAUSE, POOLS
from tests.support.proxy import FaultProxy
from tests.support.sentinel import SentinelSet
from tests.support.waiting import wait_until

WORKERS = 4
_PATIENCE = 60
_RELEASE_WITHIN = 2
_RESOURCES = f"/apis/bulkheads.dev/v1/namespaces/{NAMESPACE}/bulkheads"


class SentinelProxy(FaultProxy):
    """Makes Sentinel name a worker's own proxies in place of the servers. All ports have five digits."""

    def __init__(self, sentinel, detours):
        super().__init__(sentinel)
        self._detours = detours

    def _receive(self, side):
        data = super()._receive(side)
        for port, detour in self._detours.items():
            data = data and data.replace(b"$5\r\n%d\r\n" % port, b"$5\r\n%d\r\n" % detour)
        return data


class Worker:
    """A worker process with a network of its own. Hold `lock` to break either."""

    def __init__(self, name, rig, stack):
        self.lock = threading.Lock()
        nodes = (rig.redis.primary, rig.redis.replica)
        detours = {node.port: stack.enter_context(FaultProxy(node)) for node in nodes}
        self.to_sentinel = stack.enter_context(
            SentinelProxy(rig.redis.sentinels[0], {port: proxy.port for port, proxy in detours.items()})
        )
        self.proxies = [*detours.values(), self.to_sentinel]
        env = {
            "BULKHEADS_REDIS_URL": rig.url_through(self.to_sentinel),
            "BULKHEADS_NAMESPACE": NAMESPACE,
            "PYTHONPATH": f"{Path(bulkheads.__file__).parents[1]}:{Path(__file__).parents[2]}",
        }
        command = [sys.executable, "-m", "tests.chaos.worker", f"{rig.seed} {name}", rig.go_file]
        self.process = stack.enter_context(Process(name, command, rig.directory, env=env))


class BaseRig:
    """An API server with a resource for each pool of `workload`. Use it in a `with` block.

    A subclass starts Redis and an operator in `_start`, and sets `url`.
    """

    def __init__(self, directory, workload):
        self.directory, self.workload = directory, workload
        self.history = History()
        self.specs = [pool.choose_spec(lambda choices: choices[0]) for pool in workload]
        self.steady_pools = [number for number, pool in enumerate(workload) if pool.steady]
        self._resizing = [threading.Lock() for _ in workload]
        self._nudges = count(1)

    def __enter__(self):
        with ExitStack() as stack:
            self.api_server = api = stack.enter_context(ApiServer(self.directory / "api-server"))
            self._api = stack.enter_context(
                httpx.Client(
                    base_url=api.url,
                    verify=ssl.create_default_context(cafile=api.ca_path),
                    headers={"Authorization": f"Bearer {api.token}"},
                    timeout=_PATIENCE,
                    trust_env=False,
                )
            )
            self._start(stack)
            for number, spec in enumerate(self.specs):
                self.resize(number, spec)
            self.wait_recovered()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def resize(self, number, spec):
        """Apply a spec, and wait until the resource's status says that it is enforced."""
        name = self.workload[number].name
        resource = {"apiVersion": "bulkheads.dev/v1", "kind": "Bulkhead", "metadata": {"name": name}}
        with self._resizing[number]:
            self.history.sizes.append(size := _size_of(number, spec))
            self.specs[number] = spec
            # Always a new generation, so that seeing it enforced proves that the operator works.
            spec = {**spec, "maxHold": f"{3600 + next(self._nudges)}s"}
            applied = self._api.patch(
                f"{_RESOURCES}/{name}?fieldManager=chaos",
                json={**resource, "spec": spec},
                headers={"Content-Type": "application/apply-patch+yaml"},
            )
            generation = applied.raise_for_status().json()["metadata"]["generation"]

            def is_enforced():
                status = self._api.get(f"{_RESOURCES}/{name}").raise_for_status().json()["status"]
                return status["observedGeneration"] >= generation

            wait_until(is_enforced, _PATIENCE, f"the operator to enforce a size of {name}", interval=0.1)
            size.enforced = time.monotonic()

    def pools(self):
        """Their states on the primary: None for a lost one, and an error if it does not answer."""
        with PoolAdmin(self.url) as admin:
            return list(admin.inspect_all(f"{NAMESPACE}/{pool.name}" for pool in self.workload).values())

    def wait_recovered(self):
        def all_admit():
            return all(isinstance(pool, PoolState) and not pool.status.recovering for pool in self.pools())

        wait_until(all_admit, _PATIENCE, "the pools to recover", interval=0.1)

    def audit(self):
        """With every caller gone, yield a violation for each pool or key that has not exactly its slots."""
        if any(pool.tokens for pool in self.workload):
            time.sleep(PAUSE)  # The last bodies may have asked for one.
        deadline = time.monotonic() + _RELEASE_WITHIN
        while True:
            statuses = [pool.status for pool in self.pools()]
            if time.monotonic() > deadline or not any(each.in_use or each.queued for each in statuses):
                break
            time.sleep(0.05)
        with Client(self.url, namespace=NAMESPACE) as client:
            for number, (pool, status) in enumerate(zip(self.workload, statuses, strict=True)):
                bulkhead, size = Bulkhead(pool.name, client=client), _size_of(number, self.specs[number])
                takeable = _take_all(bulkhead, size, size.cap, 0)
                yield from checker.check_idle(pool.name, status.in_use, status.queued, takeable, size.cap)
                for key in KEYS[1:] if pool.key_sizes else ():
                    key_cap = min(size.cap, size.cap_of(key))
                    takeable = _take_all(bulkhead, size, key_cap, key)
                    yield from checker.check_idle(f"key {key} of {pool.name}", 0, 0, takeable, key_cap)

    def _start(self, stack):
        raise NotImplementedError


class Rig(BaseRig):
    """Workers make calls while `go_file` exists."""

    def __init__(self, directory, seed):
        super().__init__(directory, POOLS)
        self.seed = seed
        self.go_file = directory / "go"

    def url_through(self, sentinel):
        return f"redis+sentinel://{sentinel.host}:{sentinel.port}/{self.redis.service}"

    def file_of(self, process, suffix):
        """One of a worker's files in the present round."""
        return Path(self.go_file.read_text()) / f"{process.pid}.{suffix}"

    def wait_busy(self, process):
        """Wait until a worker has had, in this round, two answers for each caller of the steady pools."""
        path = self.file_of(process, "witness")
        callers = sum(pool.threads + pool.tasks for pool in self.workload if pool.steady)

        def is_busy():
            calls = witness.read(path) if path.exists() else ()
            answers = (call for call in calls if call.returned and call.pool in self.steady_pools)
            return next(islice(answers, 2 * callers, None), None) is not None

        wait_until(is_busy, _PATIENCE, f"{process.name} to make calls", interval=0.2)

    def wait_heard_since(self, instant):
        """Wait until each steady pool has heard from a worker. That may start a recovery."""

        def has_heard(pool):
            elapsed = time.monotonic() - instant
            return isinstance(pool, PoolState) and any(each.silence < elapsed for each in pool.processes)

        def steady_pools_have_heard():
            pools = self.pools()
            return all(has_heard(pools[number]) for number in self.steady_pools)

        wait_until(steady_pools_have_heard, _PATIENCE, "a worker to reach Redis", interval=0.1)

    def wait_redis_settled(self):
        """Sentinel may have chosen another primary by itself, as when a restart was slow."""

        def is_settled():
            if self.redis.sentinels[0].describe("MASTERS")[0]["port"] != str(self.redis.primary.port):
                self.redis.primary, self.redis.replica = self.redis.replica, self.redis.primary
            return self.redis._settled()

        wait_until(is_settled, _PATIENCE, "Redis and Sentinel to settle", interval=0.1)

    def _start(self, stack):
        self.redis = stack.enter_context(SentinelSet(self.directory / "redis"))
        self.url = self.url_through(self.redis.sentinels[0])
        self.operator = stack.enter_context(
            operator_process(self.directory, self.api_server.kubeconfig, self.url)
        )
        self.workers = [Worker(f"worker-{number}", self, stack) for number in range(WORKERS)]


def _size_of(pool, spec):
    limits = Limits.from_spec(spec)
    per_key = limits.per_key or PerKey()
    overrides = {int(each.key): each for each in per_key.overrides}
    return Size(
        pool,
        limits.max_parallelization,
        per_key.max_parallelization or math.inf,
        asked=time.monotonic(),
        rates=limits.rates,
        key_rates=per_key.rates,
        own_caps={
            key: each.max_parallelization for key, each in overrides.items() if each.max_parallelization
        },
        own_rates={key: each.rates for key, each in overrides.items() if each.rates is not None},
        max_pause=limits.max_pause,
    )


def _take_all(bulkhead, size, cap, key):
    free_of_cost = {rate.name: 0 for rate in (*size.rates, *size.rates_of(key))}
    taken = 0
    with ExitStack() as permits, suppress(BulkheadRejectedError):
        while taken <= cap:
            permits.enter_context(bulkhead.acquire(key=key or None, cost=free_of_cost, timeout=0))
            taken += 1
    return taken
