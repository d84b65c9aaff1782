"""A Redis, a job queue's real workers and the record of what they did. The benchmark uses it too."""

import importlib
import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from tests.integrations.jobs import bodies
from tests.support.pools import Pools
from tests.support.proxy import FaultProxy
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

QUEUES = ("celery", "dramatiq", "rq")
ROOT = Path(__file__).parents[3]


def only(*kinds):
    """Has a test take the `rig` of these queues alone."""
    return pytest.mark.parametrize("rig", kinds, indirect=True)


@contextmanager
def running(command, env, log, cwd=ROOT):
    """`python -m command`, in a process group that ends with the block."""
    with log.open("a") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *command],
            cwd=cwd,
            env=os.environ | env,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Rig(ExitStack):
    """With `proxied`, the workers reach the pools and the broker through a fault proxy each.

    `settings` go to the queue's own module, in the test and in the workers.
    """

    def __init__(self, kind, directory, *, workers, proxied=False, **settings):
        super().__init__()
        self._settings = settings
        self.kind, self.directory, self._workers, self._proxied = kind, directory, workers, proxied

    def __enter__(self):
        with ExitStack() as stack:
            server = stack.enter_context(RedisServer(self.directory / "redis"))
            self.redis_url = pool_url = broker_url = server.url
            if self._proxied:
                self.pool_proxy = stack.enter_context(FaultProxy(server))
                self.broker_proxy = stack.enter_context(FaultProxy(server))
                pool_url, broker_url = self.pool_proxy.url, self.broker_proxy.url
            self.pools = stack.enter_context(Pools(server.url))
            self._env = self.pools.env | {
                "BULKHEADS_REDIS_URL": pool_url,
                "JOBS_BROKER_URL": broker_url,
                "JOBS_DIRECTORY": str(self.directory),
                "JOBS_SETTINGS": json.dumps(self._settings),
            }
            self.queue = importlib.import_module(f"{__package__}.on_{self.kind}").Queue(
                server.url, **self._settings
            )
            stack.callback(self.queue.close)
            self.push(stack.pop_all())
        try:
            self.forget()
            self.start_workers()
            ready = self.queue.send("unlimited", tag="ready")
            self.wait(lambda: self.queue.outcome(ready) or self.worker.poll() is not None, timeout=60)
            assert self.worker.returncode is None, self.log
            self.forget()
        except BaseException:
            self.close()
            raise
        return self

    def start_workers(self):
        command = self.queue.command(self._workers)
        self.worker = self.enter_context(running(command, self._env, self.directory / "log"))
        self.callback(
            self.let_go, "all"
        )  # RQ's work horses are outside the group, and must end by themselves.

    def forget(self):
        for name in ("events", "log"):
            (self.directory / name).write_text("")
        for gate in self.directory.glob("go-*"):
            gate.unlink()

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def size(self, max_parallelization, max_queueing=0, **limits):
        return self.pools.create(bodies.BULKHEAD, max_parallelization, max_queueing, **limits)

    def use(self):
        return self.pools.use(bodies.BULKHEAD)

    def status(self):
        return self.pools.inspect(bodies.BULKHEAD).status

    def let_go(self, *tags):
        for tag in tags:
            (self.directory / f"go-{tag}").touch()

    def events(self, event, **details):
        wanted = {"event": event, **details}.items()
        return [found for found in bodies.read_events(self.directory) if wanted <= found.items()]

    def tags(self, event):
        return [found["tag"] for found in self.events(event)]

    def wait(self, predicate, timeout=30):
        __tracebackhide__ = True
        return wait_until(
            predicate, timeout, lambda: f"the workers' log ends:\n{self.log[-4000:]}", interval=0.05
        )

    def wait_for(self, event, count=1, timeout=30, **details):
        self.wait(lambda: len(self.events(event, **details)) >= count, timeout)
        return self.events(event, **details)

    def finish(self, job, timeout=30):
        """("done", its result) or ("failed", the name of its error)"""
        return self.wait(lambda: self.queue.outcome(job), timeout)

    def most_at_once(self):
        limited = {start["tag"] for start in self.events("start", counted=True)}
        running_now = most = 0
        for found in bodies.read_events(self.directory):
            if found.get("tag") in limited:
                running_now += {"start": 1, "end": -1}.get(found["event"], 0)
                most = max(most, running_now)
        return most
