"""The operator moves an adaptive limit, and keeps it through restarts."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from bulkheads_operator.decisions.adapting import stored_state
from tests.faults.scene import stays
from tests.operator_.overrides import Overrides, columns
from tests.support.waiting import wait_until

CEILING, FLOOR, CAPACITY = 100, 2, 12


def overload_until(site, is_done):
    """Forty callers, and a backend that answers 429 to any call past its capacity."""
    backend, stop = threading.Semaphore(CAPACITY), threading.Event()

    def call_again_and_again():
        while not stop.is_set():
            with site.payments.permit() as permit:
                is_served = backend.acquire(blocking=False)
                time.sleep(0.1)
                backend.release() if is_served else permit.overloaded()

    with ThreadPoolExecutor(40) as threads:
        callers = [threads.submit(call_again_and_again) for _ in range(40)]
        try:
            wait_until(is_done, 30, interval=0.1)
        finally:
            stop.set()
    for caller in callers:
        caller.result()


def limit_of(site):
    return site.pool().status.current_limit


def wait_decisions(site, count):
    """Returns when, on Redis's clock, the next ones were made."""
    seen = {site.pool().adaptation.decided}
    wait_until(lambda: seen.add(site.pool().adaptation.decided) or len(seen) > count, 30, interval=0.05)
    return sorted(seen)


def find_a_limit(site):
    site.apply(maxParallelization=CEILING, maxQueueing=100, adaptive={"minParallelization": FLOOR})
    overload_until(site, lambda: limit_of(site) < 2 * CAPACITY)
    wait_decisions(site, 2)
    limit = limit_of(site)
    assert FLOOR < limit < 2 * CAPACITY
    return limit


def test_two_replicas_decide_as_one_and_the_limit_shows_with_no_event(site):
    replicas = [site.start_operator(), site.start_operator()]
    limit = find_a_limit(site)

    status = site.wait_status(currentLimit=limit, maxParallelization=CEILING)
    assert "overload" in status["adaptive"]["reason"]
    assert columns(site.kubectl("get", "bh"))["CURRENT-LIMIT"] == str(limit)
    wait_until(lambda: replicas[1].metric("bulkhead_max_parallelization") == limit, interval=0.1)
    assert replicas[1].metric("bulkhead_ceiling") == CEILING
    first, second, third = wait_decisions(site, 2)
    assert min(second - first, third - second) >= 1000
    site.wait_events("Created")

    Overrides(site).create(maxParallelization=1, duration="30m")
    site.wait_status(currentLimit=1)
    site.request("DELETE", "bulkheadoverride")
    site.patch(adaptive=None)
    site.wait_status(currentLimit=CEILING, adaptive=None)


def test_a_restart_of_redis_of_the_operator_or_of_both_keeps_the_limit(site):
    def assert_kept():
        wait_until(lambda: (pool := site.pool()) and not pool.status.recovering, 30, interval=0.1)
        wait_decisions(site, 1)
        assert limit_of(site) == limit

    operator = site.start_operator()
    site.apply(maxParallelization=CEILING, adaptive={})
    wait_decisions(site, 1)
    site.redis.snapshot()
    limit = find_a_limit(site)
    site.wait_status(currentLimit=limit)

    site.redis.restart(from_snapshot=True)
    assert_kept()

    operator.process.stop()
    stays(lambda: limit_of(site) == limit, 1)
    site.redis.restart()
    site.start_operator()
    assert_kept()
    assert "overload" in stored_state(site.pool().adaptation).reason


def test_a_single_report_that_pauses_the_bulkhead_lowers_the_limit(site):
    site.start_operator()
    site.apply(maxParallelization=CEILING, adaptive={})
    wait_decisions(site, 1)
    with ExitStack() as stack:
        permits = [stack.enter_context(site.payments.permit()) for _ in range(10)]
        permits[0].overloaded(retry_after=2)
    wait_until(lambda: limit_of(site) < CEILING, 30, interval=0.1)
