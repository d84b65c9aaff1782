"""The faults. Each runs from its start until it is mended, and adds to the history what the checker needs.

They come in lanes. A lane has one fault at a time, and the lanes overlap.
"""

import signal
import threading
import time
from contextlib import ExitStack, contextmanager

from tests.chaos.history import Recovery, Spell
from tests.chaos.workload import LEASE, POOLS
from tests.support.waiting import wait_until

# Shorter than a renewal, than the silence that costs waiters their places, than a lease, and longer.
_LENGTHS = (0.3, 0.8, 2, 4, LEASE - 0.3, LEASE + 0.5, LEASE + 2)
_SENTINEL_DEFAULT_PUBLISH_MS = 2000
_SENTINEL_QUICK_PUBLISH_MS = 200


class Faults:
    def __init__(self, rig):
        self._rig, self._history = rig, rig.history
        # Data from the past brings back old limits, which stay in force while no operator runs. The checker
        # makes no allowance for that, so those faults take turns with the operator's.
        self._operator_up = threading.Lock()

    def lanes(self):
        """For each lane: its faults, and the longest rest between two."""
        processes = [self.kill, self.terminate, self.freeze, self.freeze, self.block_loop]
        networks = [
            self.cut,
            self.refuse,
            self.black_hole,
            self.drop_replies,
            self.drop_hints,
            self.delay,
            self.deliver_late,
        ]
        redis = [
            self.restart_empty,
            self.restart_from_snapshot,
            self.flush_keys,
            self.flush_scripts,
            self.failover,
            self.failover_after_crash,
            self.failover_after_freeze,
            self.failover_with_a_stray,
            self.cut_everyone_off,
        ]
        return {
            "processes": (processes, 4),
            "networks": (networks, 1),
            "redis": (redis, 14),
            "operator": ([self.restart_operator], 30),
            "sizes": ([self.resize], 3),
        }

    def openings(self):
        """Faults of one worker that last long enough for the check of progress to judge them alone."""
        return [self.terminate, self.kill, self.block_loop_for_long, self.freeze_for_long]

    # Processes.

    def kill(self, random):
        with self._worker(random) as worker:
            self._history.deaths[worker.process.pid] = time.monotonic()
            worker.process.restart()

    def terminate(self, random):
        """SIGTERM, which the worker does not handle, as when its pod is deleted."""
        with self._worker(random) as worker:
            process = worker.process
            self._rig.wait_busy(process)
            self._history.deaths[process.pid] = time.monotonic()
            process.stop()
            assert process.returncode == -signal.SIGTERM, f"{process.name} did not die of SIGTERM"
            process.start()

    def freeze(self, random, lengths=_LENGTHS):
        with self._worker(random) as worker, self._spell(self._history.freezes, worker):
            worker.process.freeze()
            time.sleep(random.choice(lengths))
            worker.process.thaw()

    def freeze_for_long(self, random):
        self.freeze(random, [LEASE])

    def block_loop(self, random, lengths=_LENGTHS):
        """Its tasks stop, while its threads and the library's go on."""
        with self._worker(random) as worker:
            blocked = self._rig.file_of(worker.process, "blocked")
            self._rig.file_of(worker.process, "block").touch()
            worker.process.wait_for(blocked.exists, "block its loop")
            with self._spell(self._history.blocked_loops, worker) as spell:
                spell.start = float(blocked.read_text())
                time.sleep(random.choice(lengths))
                blocked.unlink()

    def block_loop_for_long(self, random):
        self.block_loop(random, [LEASE])

    # Networks.

    def cut(self, random):
        with self._worker_with_bad_network(random) as worker:
            for _ in range(random.randint(1, 8)):
                for proxy in worker.proxies:
                    proxy.cut()
                time.sleep(random.uniform(0, 0.4))

    def refuse(self, random):
        self._break_network(random, _refuse)

    def black_hole(self, random):
        self._break_network(random, lambda proxy: proxy.black_hole())

    def drop_replies(self, random):
        self._break_network(random, lambda proxy: proxy.drop_replies())

    def drop_hints(self, random):
        self._break_network(random, lambda proxy: proxy.drop_hints(), is_outage=False)

    def delay(self, random):
        requests, replies = (random.choice((0, 0.01, 0.1, 0.6)) for _ in range(2))
        self._break_network(
            random, lambda proxy: proxy.delay(requests, replies), is_outage=requests + replies > 0.1
        )

    def deliver_late(self, random):
        """The worker gives its requests up and reconnects, and only then do they arrive."""
        with self._worker_with_bad_network(random) as worker:
            with self._broken(worker, lambda proxy: proxy.hold_requests()):
                time.sleep(random.uniform(0.1, 1))
                for proxy in worker.proxies:
                    proxy.cut()
            time.sleep(random.choice(_LENGTHS))
            for proxy in worker.proxies:
                proxy.deliver_held()

    def cut_everyone_off(self, random):
        """They come back one at a time, within what a recovery allows."""
        with ExitStack() as locks, ExitStack() as outage:
            for worker in self._rig.workers:
                locks.enter_context(worker.lock)
            self._history.total_outages.append(total := Recovery(time.monotonic()))
            for worker in random.sample(self._rig.workers, len(self._rig.workers)):
                outage.callback(time.sleep, random.uniform(0, 0.3))
                outage.enter_context(self._broken(worker, _refuse))
            time.sleep(random.choice(_LENGTHS))
        self._rig.wait_heard_since(time.monotonic())
        self._rig.wait_recovered()
        total.end = time.monotonic()

    # Redis.

    def restart_empty(self, random):
        with self._recovery():
            self._rig.redis.primary.restart()

    def restart_from_snapshot(self, random):
        with self._operator_up:
            self._rig.redis.primary.snapshot()
            time.sleep(random.uniform(0, 4))
            with self._recovery():
                self._rig.redis.primary.restart(from_snapshot=True)

    def flush_keys(self, random):
        with self._recovery():
            self._rig.redis.primary.call("FLUSHALL")

    def flush_scripts(self, random):
        self._rig.redis.primary.call("SCRIPT", "FLUSH")

    def failover(self, random):
        with self._operator_up, self._recovery():
            self._rig.redis.failover()

    def failover_after_crash(self, random):
        """The replica has missed the last grants and releases."""
        with self._operator_up, self._recovery():
            self._rig.redis.failover(kill=True, meanwhile=lambda: time.sleep(random.uniform(0, 1)))
            self._rig.redis.replica.start()

    def failover_after_freeze(self, random):
        """The old primary wakes with requests in its sockets, and believes that it still leads."""
        redis = self._rig.redis
        with self._operator_up, self._recovery():
            redis.primary.freeze()
            redis.primary, redis.replica = redis.replica, redis.primary
            wait_until(redis._primary_is_known, 60, "Sentinel to promote the replica", interval=0.05)
            time.sleep(random.uniform(0, 2))
            redis.replica.thaw()

    def failover_with_a_stray(self, random):
        """One worker cannot reach Sentinel, which takes its default time to demote the old primary."""
        redis = self._rig.redis
        with self._operator_up, self._worker(random) as stray, self._spell(self._history.strays, stray):
            _refuse(stray.to_sentinel)
            redis.sentinels[0].call("SENTINEL", "DEBUG", "publish-period", _SENTINEL_DEFAULT_PUBLISH_MS)
            with self._recovery(settle=False):
                redis.failover()
            wait_until(lambda: redis.replica.info("replication")["role"] == "slave", 60, interval=0.1)
            redis.sentinels[0].call("SENTINEL", "DEBUG", "publish-period", _SENTINEL_QUICK_PUBLISH_MS)
            stray.to_sentinel.heal()
        self._settle()

    # The operator.

    def restart_operator(self, random):
        with self._operator_up:
            random.choice((self._rig.operator.kill, self._rig.operator.stop))()
            time.sleep(random.uniform(0, 3))
            self._rig.operator.start()
            self.resize(random)

    def resize(self, random):
        number = random.randrange(len(POOLS))
        spec = POOLS[number].choose_spec(random.choice)
        self._rig.resize(number, spec)
        if not spec["maxParallelization"]:
            # A pause must end, or those who wait for ever would.
            time.sleep(random.uniform(0, 1))
            self._rig.resize(number, {**spec, "maxParallelization": POOLS[number].sizes[0]})

    # Shared steps.

    @contextmanager
    def _worker(self, random):
        workers = random.sample(self._rig.workers, len(self._rig.workers))
        worker = wait_until(lambda: next((each for each in workers if each.lock.acquire(False)), None), 120)
        try:
            worker.process.check()
            yield worker
        finally:
            worker.lock.release()

    @contextmanager
    def _worker_with_bad_network(self, random):
        with self._worker(random) as worker, self._spell(self._history.network_faults, worker):
            yield worker

    @contextmanager
    def _spell(self, spells, worker):
        spells.append(spell := Spell(worker.process.pid, time.monotonic()))
        yield spell
        spell.end = time.monotonic()

    @contextmanager
    def _broken(self, worker, damage, *, is_outage=True):
        with self._spell(self._history.outages if is_outage else [], worker):
            for proxy in worker.proxies:
                damage(proxy)
            yield
            for proxy in worker.proxies:
                proxy.heal()

    def _break_network(self, random, damage, *, is_outage=True):
        with (
            self._worker_with_bad_network(random) as worker,
            self._broken(worker, damage, is_outage=is_outage),
        ):
            time.sleep(random.choice(_LENGTHS))

    @contextmanager
    def _recovery(self, *, settle=True):
        self._history.recoveries.append(recovery := Recovery(time.monotonic()))
        yield
        self._rig.wait_recovered()
        recovery.end = time.monotonic()
        if settle:
            self._settle()

    def _settle(self):
        start, primary = time.monotonic(), self._rig.redis.primary
        self._rig.wait_redis_settled()
        if self._rig.redis.primary is not primary:
            self._rig.wait_recovered()
            self._history.recoveries.append(Recovery(start, time.monotonic()))


def _refuse(proxy):
    proxy.refuse()
    proxy.cut()
