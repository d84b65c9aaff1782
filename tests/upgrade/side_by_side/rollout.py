"""An installation of the released version, whose processes are replaced one at a time."""

import time
from itertools import count
from typing import NamedTuple

from bulkheads_operator.sandbox import Process
from tests.chaos import witness
from tests.chaos.rig import BaseRig
from tests.chaos.workload import NAMESPACE
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until
from tests.upgrade.side_by_side.versions import NEW, RELEASED, Version
from tests.upgrade.side_by_side.worker import POOLS

WORKERS = 3
# Under each mix of versions and each size, every worker must run so many bodies in every pool.
_BODIES_EACH = 40
_PATIENCE = 60


class Worker(NamedTuple):
    version: Version
    process: Process

    @property
    def go_file(self):
        return self.process.directory / f"{self.process.name}.go"

    def calls(self):
        path = self.process.directory / f"{self.process.pid}.witness"
        return list(witness.read(path)) if path.exists() else []


class Rollout(BaseRig):
    """Use it in a `with` block. A replacement is at work before the process that it replaces is stopped."""

    def __init__(self, directory):
        super().__init__(directory, POOLS)
        self.workers, self.operators = [], []
        """All that there have been, the oldest first."""
        self._at_work = []
        self._sizes = count(1)

    def start_workers(self):
        for _ in range(WORKERS):
            self._start_worker(RELEASED)
        self._work_through_a_resize()

    def upgrade_workers(self):
        for worker in list(self._at_work):
            self._start_worker(NEW)
            self._wait_for_bodies()
            self._stop_worker(worker)
            self._work_through_a_resize()

    def start_new_operator(self):
        self._start_operator(NEW, self._stack)

    def upgrade_operator(self):
        old = self.operators[-1]
        self.start_new_operator()
        self._work_through_a_resize()
        old.check()
        old.stop()
        self._work_through_a_resize()

    def stop_workers(self):
        for worker in list(self._at_work):
            self._stop_worker(worker)

    def _start(self, stack):
        self.url = stack.enter_context(RedisServer(self.directory / "redis")).url
        self._start_operator(RELEASED, stack)

    def _start_operator(self, version, stack):
        env = {"KUBECONFIG": str(self.api_server.kubeconfig), "BULKHEADS_REDIS_URL": self.url}
        process = version.process("operator", self.directory, "bulkheads_operator", "run", env=env)
        self.operators.append(stack.enter_context(process))
        version.assert_run_by(process)

    def _start_worker(self, version):
        name = f"worker-{len(self.workers)}"
        env = {"BULKHEADS_REDIS_URL": self.url, "BULKHEADS_NAMESPACE": NAMESPACE}
        worker = Worker(
            version, version.process(name, self.directory, f"{__package__}.worker", name, env=env)
        )
        worker.process.command.append(worker.go_file)
        worker.go_file.write_text(str(self.directory))
        self._stack.enter_context(worker.process)
        version.assert_run_by(worker.process)
        self.workers.append(worker)
        self._at_work.append(worker)

    def _stop_worker(self, worker):
        """It finishes its calls first, as a pod does in its grace period."""
        worker.go_file.unlink()
        worker.process.wait_for((self.directory / f"{worker.process.pid}.idle").exists, "finish its calls")
        worker.process.stop()
        self._at_work.remove(worker)

    def _work_through_a_resize(self):
        turn = next(self._sizes)
        for number, pool in enumerate(POOLS):
            self.resize(number, pool.choose_spec(lambda choices: choices[turn % len(choices)]))
        self._wait_for_bodies()

    def _wait_for_bodies(self):
        since = time.monotonic()

        def has_worked(worker):
            worker.process.check()
            ran = [call for call in worker.calls() if call.started > since]
            by_pool = [sum(call.pool == number for call in ran) for number in range(len(POOLS))]
            return min(by_pool) >= _BODIES_EACH and any(call.nested for call in ran)

        wait_until(
            lambda: all(map(has_worked, self._at_work)), _PATIENCE, "every worker to get slots", interval=0.2
        )
