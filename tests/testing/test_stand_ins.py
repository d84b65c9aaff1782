"""`bulkheads.testing`, and its likeness to the real thing."""

import asyncio
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from bulkheads import (
    Bulkhead,
    BulkheadError,
    BulkheadNotFoundError,
    BulkheadRejectedError,
    BulkheadTimeoutError,
    BulkheadUnavailableError,
    KeyOverride,
    Limits,
    LocalBulkhead,
    PerKey,
    Rate,
)
from bulkheads.testing import Overload, SeenCall, StandIns
from tests.support.pools import Pools
from tests.support.waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
payments = Bulkhead("payments")


@pytest.fixture(autouse=True)
def _no_settings(monkeypatch):
    monkeypatch.delenv("BULKHEADS_REDIS_URL", raising=False)
    monkeypatch.delenv("BULKHEADS_NAMESPACE", raising=False)


@pytest.fixture
def stand_ins():
    with StandIns() as stand_ins:
        yield stand_ins


def observe(name, client, **call):
    """All that a caller can tell from one call under each `when_unavailable`, and from `status()`."""
    seen = []
    for policy in ("reject", "allow", LocalBulkhead(1), LocalBulkhead(0)):
        told = []
        bulkhead = Bulkhead(name, client=client, when_unavailable=policy, on_rejected=told.append)
        try:
            with bulkhead.permit(context="order", **call) as permit:
                seen.append((permit.counted, permit.lost, told))
        except BulkheadError as error:
            details = {
                field: value for field, value in vars(error).items() if field not in ("cause", "__notes__")
            }
            seen.append((type(error), details, told == [error]))
    try:
        status = bulkhead.status()
        return [*seen, (status.limits, status.in_use, status.queued, status.over_limit)]
    except BulkheadError as error:
        return [*seen, type(error)]


@contextmanager
def declared_like(pools, name, *sizes, **limits):
    with StandIns() as stand_ins:
        yield stand_ins.declare(f"{pools.namespace}/{name}", *sizes, **limits)


@pytest.mark.parametrize(
    ("limits", "call"),
    [
        ({}, {}),
        ({}, {"weight": 3}),
        ({}, {"timeout": 0}),
        ({"per_key": PerKey(1)}, {"key": "acme"}),
        ({"per_key": PerKey(0)}, {"key": "acme"}),
        ({"mode": "Observe"}, {}),
    ],
    ids=str,
)
def test_full_is_like_a_pool_that_is_full(pools, limits, call):
    with pools.create("a", 2, **limits).acquire(weight=2):
        real = observe("a", pools.client, **call)
    with declared_like(pools, "a", 2, **limits) as stand_in, stand_in.full():
        assert observe("a", pools.client, **call) == real


HOURLY = [Rate("requests", 1, 3600)]


@pytest.mark.parametrize(
    ("reason", "limits"),
    [
        ("rate", {"rates": HOURLY}),
        ("key_rate", {"per_key": PerKey(rates=HOURLY)}),
        ("paused", {"max_pause": 3600}),
    ],
)
def test_a_rate_or_a_pause_is_like_a_pools_whether_it_is_staged_or_brought_about(pools, reason, limits):
    def seen_after_one_call(bulkhead):
        with bulkhead.permit(key="acme") as permit:
            if reason == "paused":
                permit.overloaded(retry_after=3600)
        return seen()

    def seen():
        *calls, status = observe("a", pools.client, key="acme")
        for _, details, _ in calls:
            assert (details["reason"], details.pop("retry_after")) == (reason, pytest.approx(3600, abs=60))
        return calls, status, Bulkhead("a", client=pools.client).status().paused_for > 0

    real = seen_after_one_call(pools.create("a", 2, **limits))
    with declared_like(pools, "a", 2, **limits) as stand_in:
        with stand_in.full(reason, retry_after=3600):
            assert seen() == real
        assert seen_after_one_call(stand_in) == real


def test_only_a_staged_rate_or_pause_has_a_retry_after_by_default(stand_ins):
    stand_in = stand_ins.declare("payments", 1)
    for reason, retry_after in {"rate": 1, "paused": 1, "timeout": None, None: None}.items():
        with stand_in.full(reason), pytest.raises(BulkheadRejectedError) as caught:
            payments.acquire()
        assert caught.value.retry_after == retry_after


def test_it_keeps_each_calls_options_what_it_settled_and_each_overload(stand_ins):
    stand_in = stand_ins.declare("payments", 2, rates=[Rate("tokens", 5000, 3600, 5000)], max_pause=0)
    with payments.permit(key=7, weight=2, priority=3, cost={"tokens": 1000}, label="order-1") as permit:
        permit.overloaded()
        permit.overloaded(retry_after=30, scope="key")
        with pytest.raises(BulkheadRejectedError):
            payments.acquire()
    permit.settle({"tokens": 300})
    assert stand_in.calls == [
        SeenCall(
            key="7", weight=2, priority=3, cost={"tokens": 1000}, label="order-1", settled={"tokens": 300}
        ),
        SeenCall(key=None, weight=1, priority=0, cost={}, label=None, settled=None),
    ]
    assert stand_in.overloads == [Overload(), Overload(30, "7")]
    assert payments.status().rates_used == {"tokens": 300}


def test_it_takes_every_field_of_the_documented_resource(stand_ins, tmp_path):
    page = (EXAMPLES.parent / "docs" / "resource.md").read_text()
    (tmp_path / "in.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    stand_ins.load(tmp_path)
    per_key = PerKey(2, 5, [Rate("requests", 5, 1)], [KeyOverride("premium", 6, share=3)])
    rates = [Rate("requests", 600, 60), Rate("tokens", 60000, 60, 5000)]
    limits = {"max_hold": 600, "rates": rates, "order": "FairShare", "per_key": per_key}
    assert payments.status().limits == Limits(10, 20, **limits)
    assert stand_ins.declare("other", 10, 20, **limits).status().limits == payments.status().limits


@pytest.mark.parametrize("mode", ["Enforce", "Observe"])
@pytest.mark.parametrize("misconfigured", [False, True])
def test_unavailable_is_like_a_redis_that_fails(redis_server, mode, misconfigured):
    with Pools(redis_server.url) as pools:
        pools.create("a", 2, mode=mode).acquire().release()
        if misconfigured:
            redis_server.call("ACL", "SETUSER", "default", "-evalsha")
        else:
            redis_server.kill()
        real = observe("a", pools.client)
        with declared_like(pools, "a", 2, mode=mode) as stand_in:
            with stand_in.unavailable(misconfigured=misconfigured):
                assert observe("a", pools.client) == real


def test_an_undeclared_name_is_like_a_missing_pool_and_says_what_is_declared(pools):
    real = observe("b", pools.client)
    with declared_like(pools, "a", 1):
        assert observe("b", pools.client) == real
        with pytest.raises(BulkheadNotFoundError, match=f"has declared: {pools.namespace}/a"):
            payments.acquire()


def test_a_lost_permit_is_like_a_revoked_one(pools):
    def lose_by(revoke):
        told = []
        bulkhead = Bulkhead("a", client=pools.client, on_lost=told.append)
        with bulkhead.permit() as permit:
            revoke(told)
            return permit.lost, permit.counted, permit.expires_in, told == [permit], bulkhead.status().in_use

    def revoke(told):
        pools.revoke("a")
        wait_until(lambda: told)

    pools.create("a", 1)
    real = lose_by(revoke)
    with declared_like(pools, "a", 1) as stand_in:
        assert lose_by(lambda _: stand_in.lose_permits()) == real == (True, False, 0, True, 0)


def test_losing_a_permit_cancels_a_task_that_asked_for_that(stand_ins):
    stand_in = stand_ins.declare("payments", 1)

    async def work():
        async with payments.permit(cancel_on_lost=True):
            assert stand_in.lose_permits() == 1
            await asyncio.sleep(60)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(work())


def test_a_module_level_bulkhead_obeys_the_declared_limits_with_no_redis(stand_ins):
    with pytest.raises(BulkheadNotFoundError):
        payments.acquire()
    stand_in = stand_ins.declare("payments", 1)
    with stand_in.acquire():
        with pytest.raises(BulkheadRejectedError):
            payments.acquire()
        stand_in.max_parallelization = 2
        payments.acquire().release()
        assert stand_ins.declare("payments", 5) is stand_ins["payments"] is stand_in
        status = payments.wait_ready(0)
    assert (status.max_parallelization, status.in_use, status.admitted, status.rejected) == (5, 1, 2, 1)


def test_full_rejects_at_once_despite_a_queue_and_ends_with_its_block(stand_ins):
    stand_in = stand_ins.declare("payments", 3, 1_000_000)
    with stand_in.full():
        with stand_in.full("timeout"), pytest.raises(BulkheadTimeoutError):
            asyncio.run(payments.acquire_async())
        with pytest.raises(BulkheadRejectedError, match="no free slot"):
            payments.acquire()
        assert (payments.status().queued, stand_in.status().queued) == (1_000_000, 0)
    payments.acquire().release()


def test_through_an_outage_holders_carry_on_and_waiters_keep_their_places(stand_ins):
    stand_in = stand_ins.declare("payments", 1, 1)
    with ThreadPoolExecutor() as threads, payments.acquire() as holder:
        waiter = threads.submit(payments.guard(lambda: "ran"))
        wait_until(lambda: stand_in.status().queued)
        with stand_in.unavailable():
            with pytest.raises(BulkheadUnavailableError):
                payments.wait_ready(0)
            assert not holder.lost
            holder.release()
            assert stand_in.status().queued == 1
        assert waiter.result(30) == "ran"


def test_the_real_pool_is_untouched_and_back_afterwards(pools):
    real = pools.create("a", 1)
    real.acquire().release()
    with declared_like(pools, "a", 7):
        with declared_like(pools, "a", 8):
            assert real.status().max_parallelization == 8
        real.acquire(weight=7).release()
    with real.permit():
        assert pools.inspect("a").status.admitted == 2


def test_yaml_sizes_them_and_its_namespace_serves_a_name_that_has_none(stand_ins, monkeypatch):
    stand_ins.load(EXAMPLES / "bulkhead.yaml", namespace="shop")
    assert payments.status().limits == Bulkhead("shop/payments").status().limits == Limits(10, 20)
    with pytest.raises(BulkheadNotFoundError):
        Bulkhead("mail/payments").status()
    stand_ins.declare("mail/payments", 1)
    with pytest.raises(KeyError, match="shop/payments, mail/payments"):
        stand_ins["payments"]
    monkeypatch.setenv("BULKHEADS_NAMESPACE", "mail")
    assert Bulkhead("payments").status().limits == Limits(1)


def test_declaring_outside_the_block_is_an_error():
    with pytest.raises(RuntimeError, match="`with` block"):
        StandIns().declare("payments", 1)


def run_pytest(directory):
    """As a bare `pytest` there would: only the installed entry point brings the plugin."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    command = [sys.executable, "-BP", "-m", "pytest", "-p", "no:cacheprovider", "-W", "error:::bulkheads"]
    result = subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_example_passes():
    run_pytest(EXAMPLES / "testing")


def test_a_run_that_does_not_use_the_fixture_imports_nothing_for_it(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_other():\n"
        "    assert 'pytest_bulkheads' in sys.modules\n"
        "    assert not {'bulkheads', 'redis'} & set(sys.modules)\n"
    )
    run_pytest(tmp_path)
