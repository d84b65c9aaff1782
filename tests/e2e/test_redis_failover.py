"""`redis.replicas: 3` in real pods, under a steady caller. Each watch also checks the limit."""

import pytest

from tests.e2e.bundled_redis import IDLE, PODS, BundledRedis
from tests.e2e.site import TIMEOUT
from tests.e2e.steady import steady_caller_in

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def site(empty_site):
    empty_site.deploy(empty_site.shop, empty_site.reports, redis={"replicas": 3})
    empty_site.reports.add_pod("tenant", IDLE)
    return empty_site


@pytest.fixture(scope="module")
def impatient(site):
    """Has the default `when_unavailable`, so it counts every call that finds Redis away."""
    with steady_caller_in(site.shop) as witness:
        yield witness


@pytest.fixture(scope="module")
def patient(site):
    with steady_caller_in(site.shop, "wait") as witness:
        yield witness


@pytest.fixture
def redis(site):
    redis = BundledRedis(site)
    redis.wait_until_whole()
    return redis


def test_deleting_the_primary_pauses_starts_for_at_most_5_s_and_refuses_no_call(site, redis, impatient):
    with impatient.watch("Deleting the primary") as seen:
        site.system.kubectl("delete", "pod", redis.primary(), TIMEOUT)
        redis.wait_until_whole()
    assert not seen.refusals
    assert seen.pause <= 5


def test_a_drain_takes_one_pod_at_a_time_and_refuses_no_call(site, redis, impatient):
    site.system.kubectl(
        "wait", "--for=jsonpath={.status.disruptionsAllowed}=1", "pdb/bulkheads-redis", TIMEOUT
    )
    primary = redis.primary()
    other, *_ = set(redis.names()) - {primary}
    with impatient.watch("Evicting the primary") as seen:
        assert redis.evict(primary).returncode == 0
        assert "disruption budget" in redis.evict(other).stderr
        redis.wait_until_whole()
    assert not seen.refusals
    assert seen.pause <= 5


def test_a_rolling_restart_refuses_no_call(site, redis, impatient):
    with impatient.watch("Restarting one by one") as seen:
        site.system.kubectl("rollout", "restart", "statefulset/bulkheads-redis")
        redis.wait_until_whole()
    assert not seen.refusals
    assert seen.pause <= 5
    assert redis.restarts() == 0


def test_a_redis_that_a_namespace_has_filled_hands_over_and_is_copied_within_its_memory(
    site, redis, impatient
):
    with impatient.watch("A flood, and deleting the primary") as seen:
        assert "OOM" in site.reports.ask("tenant", "abuse", "flood")["error"]
        site.system.kubectl("delete", "pod", redis.primary(), TIMEOUT)
        redis.wait_until_whole()
        # A replica that cannot catch up loads a second copy beside its own.
        primary = redis.primary()
        replica, *_ = set(redis.names()) - {primary}
        copies = redis.full_copies(primary)
        redis.cli(replica, "config", "set", "masteruser", "nobody")
        redis.cli(replica, "client", "kill", "type", "master")
        redis.cli(primary, "config", "set", "repl-backlog-size", "16384")
        redis.cli(primary, "publish", "filler", "x" * 100_000)
        redis.cli(replica, "config", "set", "masteruser", "")
        redis.wait_until_whole()
        assert redis.full_copies(primary) > copies
        site.reports.ask("tenant", "abuse", "clean up")
    assert not seen.refusals
    assert seen.pause <= 5
    assert redis.restarts() == 0


def test_killing_the_primary_costs_at_most_12_s(redis, patient):
    primary = redis.primary()
    with patient.watch("Killing the primary") as seen:
        redis.cli(primary, "shutdown", "nosave", "now")
        redis.wait_until_whole()
    assert not seen.refusals
    assert seen.pause <= 12
    assert redis.primary() != primary


def test_deleting_the_primary_by_force_costs_at_most_12_s(site, redis, patient):
    """Its replacement starts while it still runs."""
    with patient.watch("Deleting the primary by force") as seen:
        site.system.kubectl("delete", "pod", redis.primary(), "--force")
        redis.wait_until_whole()
    assert not seen.refusals
    assert seen.pause <= 12


def test_a_primary_that_hangs_and_comes_back_admits_nobody_beside_the_new_one(redis, patient):
    """It closes no connection, like one whose node is lost."""
    primary = redis.primary()
    with patient.watch("A primary that hangs for 10 s") as seen:
        assert redis.cli(primary, "client", "pause", "10000", "all").strip() == "OK"
        redis.wait_until_whole()
    assert not seen.refusals
    assert seen.pause <= 12
    assert redis.primary() != primary


def test_an_endless_script_that_has_written_costs_a_failover(site, redis, patient):
    with patient.watch("An endless script that has written") as seen:
        assert site.reports.ask("tenant", "abuse", "endless script that writes")["seconds"] <= 10
        redis.wait_until_whole()
    assert not seen.refusals
    assert seen.pause <= 12


def test_it_heals_after_all_three_restart_together(site, redis, patient):
    with patient.watch("Deleting all three") as seen:
        site.system.kubectl("delete", "pods", f"--selector={PODS}", TIMEOUT)
        redis.wait_until_whole()
    assert not seen.refusals
