"""A client's engine and gates, from its first call until it is closed, forked or exits."""

import atexit
import sys
import threading
import weakref
from functools import partial

from bulkheads.api import backends
from bulkheads.api.exiting import EXITING, let_daemon_threads_end_quietly
from bulkheads.api.prefork import PreforkGate, is_uwsgi_master
from bulkheads.engine.engine import Engine
from bulkheads.engine.gate import RedisGate, wait_in_thread
from bulkheads.errors import BulkheadNotFoundError, BulkheadUnavailableError
from bulkheads.pool.admin import PoolAdmin
from bulkheads.runtime import process
from bulkheads.status import Status
from bulkheads.transport.failures import RedisFailure
from bulkheads.transport.topology import Topology
from bulkheads.waiting.instant_gate import InstantGate
from bulkheads.waiting.ticket import Gate

CLOSED = "its client was closed"

_GATES_KEPT = 10_000

_backends: weakref.WeakSet[RedisBackend] = weakref.WeakSet()
# Those that are still closing too: a signal handler that closes a client cannot always wait for that.
_engines: weakref.WeakSet[Engine] = weakref.WeakSet()
_is_exiting = False


class RedisBackend:
    def __init__(self, topology: Topology) -> None:
        self.target = topology
        self._start_afresh()
        _backends.add(self)

    def __str__(self) -> str:
        return f"Redis {self.target}"

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()
        self._engine: Engine | None = None
        self._admin: PoolAdmin | None = None
        self._gates: dict[str, RedisGate] = {}
        self._forget_at = _GATES_KEPT

    def gate(self, name: str) -> Gate:
        if _is_exiting:
            # The answer depends on the thread, so no bulkhead may remember it.
            backends.forget_gates()
            if sys.is_finalizing() or threading.current_thread().daemon:
                # The interpreter is about to stop this thread, which could then never release.
                return InstantGate(name, partial(BulkheadUnavailableError, name, EXITING, misconfigured=True))
        with self._lock:
            engine = self._engine or self._new_engine()
            if len(self._gates) > self._forget_at:
                self._forget_idle_gates(engine)
            if name not in self._gates:
                is_prefork = is_uwsgi_master()
                self._gates[name] = (
                    PreforkGate(name, engine, self.close) if is_prefork else RedisGate(name, engine)
                )
            return self._gates[name]

    def status(self, name: str) -> Status:
        with self._lock:
            admin = self._admin = self._admin or PoolAdmin(self.target)
        try:
            pool = admin.inspect(name)
        except RedisFailure as failure:
            raise BulkheadUnavailableError(name, str(failure), failure.misconfigured) from None
        if pool is None or pool.deleted:
            raise BulkheadNotFoundError(name)
        return pool.status

    def close(self, cause: str = CLOSED) -> None:
        process.check()
        with self._lock:
            engine, admin = self._engine, self._admin
            self._engine, self._admin, self._gates = None, None, {}
            backends.forget_gates()
        if engine:
            engine.close(cause)
            _wait_closed(engine)
        if admin:
            admin.close()

    def _new_engine(self) -> Engine:
        engine = self._engine = Engine(self.target.fresh())
        _engines.add(engine)
        weakref.finalize(self, _close_if_open, weakref.ref(engine)).atexit = False
        _watch_multiprocessing_exit()
        return engine

    def _forget_idle_gates(self, engine: Engine) -> None:
        """Names may come from requests, so there can be any number. Hanging up ends their subscriptions."""
        self._gates = {name: gate for name, gate in self._gates.items() if not gate.is_idle}
        self._forget_at = max(_GATES_KEPT, 2 * len(self._gates))
        engine.post(engine.network.hang_up_all)


def _close_if_open(reference: weakref.ref[Engine]) -> None:
    if (engine := reference()) and not engine.closing_cause:
        engine.close(CLOSED)


def _wait_closed(engine: Engine) -> None:
    # This is False in a signal handler that has interrupted the engine's work.
    if engine.run(engine.serve, ()):
        wait_in_thread(engine, engine.closed)


@atexit.register
def _release_at_exit() -> None:
    global _is_exiting
    _is_exiting = True
    let_daemon_threads_end_quietly()
    for backend in list(_backends):
        backend.close(EXITING)
    for engine in list(_engines):
        if engine.closing_cause:
            _wait_closed(engine)


def _watch_multiprocessing_exit() -> None:
    """A multiprocessing child leaves through os._exit, which skips atexit."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        sys.modules["multiprocessing.util"].Finalize(None, _release_if_last_thread, exitpriority=-100)


def _release_if_last_thread() -> None:
    if all(thread.daemon or thread is threading.current_thread() for thread in threading.enumerate()):
        _release_at_exit()


def _disown_all() -> None:
    backends.forget_gates()
    for engine in list(_engines):
        engine.disown(EXITING if sys.is_finalizing() else "the process has forked")
    _engines.clear()
    for backend in list(_backends):
        if backend._admin:
            backend._admin.close()
        backend._start_afresh()


process.on_fresh_start(_disown_all)
