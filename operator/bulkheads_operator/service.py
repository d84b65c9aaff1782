"""What `bulkheads-operator run` does: wires the loops together, and runs them until a signal."""

import gc
import signal
import sys
import time
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path
from types import FrameType

import click
from prometheus_client import disable_created_metrics

from bulkheads.pool.admin import PoolAdmin
from bulkheads.transport.target import topology_of, url_from_environment
from bulkheads_operator.bounded_set import BoundedSet
from bulkheads_operator.cluster import ApiError, Cluster
from bulkheads_operator.credentials import survey
from bulkheads_operator.credentials.api import CredentialsApi
from bulkheads_operator.credentials.keeper import Keeper
from bulkheads_operator.decisions.plan import Owner
from bulkheads_operator.endpoints import serving
from bulkheads_operator.loops import override_reporter, watcher
from bulkheads_operator.loops.adapter import Adapter
from bulkheads_operator.loops.checker import Checker
from bulkheads_operator.loops.holder_lister import HolderLister
from bulkheads_operator.loops.login_counter import LoginCounter
from bulkheads_operator.loops.override_timer import OverrideTimer
from bulkheads_operator.loops.pod_checker import PodChecker
from bulkheads_operator.loops.pod_watcher import MAX_DELETED_UIDS, ForbiddenWatches, PodWatcher
from bulkheads_operator.loops.publisher import WRITERS, Publisher
from bulkheads_operator.loops.reclaimer import Reclaimer
from bulkheads_operator.loops.repairer import Repairer
from bulkheads_operator.loops.resizer import Resizer
from bulkheads_operator.loops.resync import Relister, Sweeper
from bulkheads_operator.loops.supervisor import Supervisor
from bulkheads_operator.metrics import BulkheadCollector
from bulkheads_operator.reader import Reader
from bulkheads_operator.store import OverrideStore, Store
from bulkheads_operator.telemetry import REGISTRY, log, report_error
from bulkheads_operator.work_queue import WorkQueue

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _Shared:
    """What the loops know of the resources, and the names that they hand each other."""

    def __init__(self, cluster: Cluster) -> None:
        self.to_resize, self.to_check, self.overridden = WorkQueue(), WorkQueue(), WorkQueue()
        self.store = Store(on_edit=self.to_resize.add, on_other_change=self.to_check.add)
        self.overrides = OverrideStore(on_edit=self.overridden.add)
        self.reader = Reader(cluster, self.store, self.overrides)


def serve(
    namespaces: Collection[str],
    installation: str,
    predecessors: Collection[str],
    owns_redis: bool,
    replicas: int,
    listen: tuple[str, int] | None,
    settings_name: str | None,
) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, _exit_on_signal)
    try:
        redis_url = url_from_environment()
        if not settings_name:  # Otherwise the operator may have yet to make its own URL.
            topology_of(redis_url)
        cluster = Cluster(namespaces)
    except (ValueError, ApiError) as error:
        raise click.ClickException(str(error)) from None
    _tune_interpreter()
    disable_created_metrics()  # type: ignore[no-untyped-call]

    supervisor, shared = Supervisor(), _Shared(cluster)
    with ExitStack() as stack:
        if listen:
            try:
                stack.enter_context(serving(listen, supervisor))
            except OSError as error:
                raise click.ClickException(f"cannot listen on {listen[0]}:{listen[1]}: {error}") from None
        stack.callback(log.info, "Stopped")
        stack.callback(supervisor.stop)
        if settings_name:
            _start_credentials(supervisor, settings_name, redis_url)
        cluster_uid = _await_cluster(cluster, shared.reader)
        # Two clusters may share a Redis and an installation's name, and must not sweep each other's pools.
        owner = Owner(f"{installation}@{cluster_uid}", frozenset(predecessors), owns_redis)
        _start_loops(supervisor, owner, cluster, shared, redis_url, replicas)
        supervisor.ready = True
        log.info(
            "Watching %s as installation %s", ", ".join(sorted(namespaces)) or "all namespaces", owner.id
        )
        while True:
            time.sleep(1)


def _exit_on_signal(_number: int, _frame: FrameType | None) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    sys.exit(0)


def _tune_interpreter() -> None:
    """Keep a pass over thousands of pools from delaying a resize."""
    # A resize takes the GIL back after each of its dozen system calls, and waits this long each time.
    sys.setswitchinterval(0.0005)
    # A full collection stops every thread, so make it rarer.
    gc.set_threshold(20_000, 10, 10)


def _await_cluster(cluster: Cluster, reader: Reader) -> str:
    """Return the cluster's uid, once the CRD and the rights are there: they may be installed after us."""
    while True:
        try:
            cluster.require_crd()
            uid = cluster.uid()
            if reader.read_all():
                return uid
        except ApiError as error:
            report_error("kubernetes", "start yet", error)
        time.sleep(1)


def _start_loops(
    supervisor: Supervisor,
    owner: Owner,
    cluster: Cluster,
    shared: _Shared,
    redis_url: str | Path,
    replicas: int,
) -> None:
    store, overrides, reader, to_check = shared.store, shared.overrides, shared.reader, shared.to_check
    publisher = Publisher(cluster, store, replicas)
    reclaimer = _start_early_reclaim(supervisor, cluster, redis_url)
    holder_lister = HolderLister(store, PoolAdmin(redis_url))

    def pools_and_repairer() -> tuple[PoolAdmin, Repairer]:
        pools = PoolAdmin(redis_url)
        return pools, Repairer(owner, store, overrides, reader, pools, publisher)

    checker = Checker(owner, store, to_check, *pools_and_repairer(), publisher, reclaimer, holder_lister)
    reporter = override_reporter.OverrideReporter(cluster, store, overrides, reader, publisher, supervisor)
    REGISTRY.register(BulkheadCollector(checker.findings))
    steps = {
        watcher.NAME: watcher.Watcher(cluster, store, overrides, supervisor).step,
        "resize": Resizer(owner, store, overrides, shared.to_resize, to_check, PoolAdmin(redis_url)).step,
        "check": checker.step,
        "count-logins": LoginCounter(redis_url, supervisor).step,
        "time-overrides": OverrideTimer(overrides, shared.overridden, to_check, *pools_and_repairer()).step,
        override_reporter.NAME: reporter.step,
        "adapt": Adapter(owner, store, PoolAdmin(redis_url)).step,
        "list-holders": holder_lister.step,
        "relist": Relister(store, reader, supervisor).step,
        "sweep": Sweeper(cluster, store, to_check, PoolAdmin(redis_url), supervisor).step,
        **{f"publish-{index}": publisher.step for index in range(WRITERS)},
    }
    for name, step in steps.items():
        supervisor.start(name, step)


def _start_credentials(supervisor: Supervisor, settings_name: str, redis_url: str | Path) -> None:
    """Returns once there is a Redis URL. Until then the keeper logs what it waits for."""
    if not isinstance(redis_url, Path):
        raise click.ClickException("--credentials needs BULKHEADS_REDIS_URL_FILE, a file that it may write")
    api = CredentialsApi(settings_name)
    keeper = Keeper(api, supervisor, redis_url)
    supervisor.start("keep-credentials", keeper.step)
    supervisor.start(survey.NAME, survey.Surveyor(api, keeper, supervisor).step)
    keeper.has_url.wait()
    try:
        topology_of(redis_url)
    except ValueError as error:
        raise click.ClickException(str(error)) from None


def _start_early_reclaim(supervisor: Supervisor, cluster: Cluster, redis_url: str | Path) -> Reclaimer:
    deleted_uids, forbidden = BoundedSet(MAX_DELETED_UIDS), ForbiddenWatches()
    for namespace in cluster.namespaces or [None]:
        pod_watcher = PodWatcher(cluster, namespace, deleted_uids, forbidden, supervisor)
        supervisor.start(f"watch-pods-{namespace or 'all'}", pod_watcher.step, wait_at_stop=False)
    pod_checker = PodChecker(cluster, PoolAdmin(redis_url), deleted_uids)
    reclaimer = Reclaimer(PoolAdmin(redis_url), deleted_uids, pod_checker)
    supervisor.start("check-pods", pod_checker.step)
    supervisor.start("reclaim", reclaimer.step)
    return reclaimer
