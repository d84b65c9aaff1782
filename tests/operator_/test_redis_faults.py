"""The operator repairs what Redis loses, and names on the resource what it cannot repair."""

import json
from dataclasses import replace

import pytest

from bulkheads import BulkheadRejectedError, Limits
from bulkheads.pool.admin import Change
from bulkheads.pool.scripts import keys_of
from bulkheads_operator.sandbox import ApiServer
from tests.operator_.deployment import Site
from tests.support.waiting import wait_until


@pytest.mark.parametrize(
    "lose", [lambda redis: redis.call("FLUSHALL"), lambda redis: redis.restart()], ids=["flush", "restart"]
)
def test_a_lost_pool_returns_with_its_holders_counted_and_its_waiters_in_order(site, operator, lose):
    site.apply(maxParallelization=2, maxQueueing=3)
    held = [site.payments.acquire() for _ in range(2)]
    waiters = [site.enqueue() for _ in range(3)]

    lose(site.redis)
    wait_until(site.pool, 30)
    status = site.payments.wait_ready(30)
    assert (status.limits, status.in_use, status.queued) == (Limits(2, 3), 2, 3)
    for waiter in waiters:
        assert not waiter.done()
        held.pop(0).release()
        held.append(waiter.result(15))
    assert operator.metric("bulkheads_operator_pools_restored_total") == 1


def test_a_pool_lost_while_no_operator_ran_starts_with_a_recovery(site, operator):
    site.apply(maxParallelization=1)
    permit = site.payments.acquire()
    operator.process.kill()
    site.redis.call("FLUSHALL")

    operator.process.start()
    assert wait_until(site.pool, 30).status.recovering
    site.payments.wait_ready(30)
    with pytest.raises(BulkheadRejectedError):
        site.payments.acquire()
    permit.release()


@pytest.mark.long
def test_a_pool_is_restored_while_the_api_server_is_down(redis_server, tmp_path):
    with (
        ApiServer(tmp_path / "api") as api_server,
        Site(api_server, "default", redis_server, tmp_path) as site,
    ):
        operator = site.start_operator()
        site.apply(maxParallelization=3)
        api_server.process.kill()
        redis_server.call("FLUSHALL")
        assert wait_until(site.pool, 30).status.limits == Limits(3)
        assert operator.get("/healthz")[0] == 200


@pytest.mark.usefixtures("operator")
def test_an_altered_pool_is_set_right(site):
    site.apply(maxParallelization=3)
    origin, state_key = site.pool().origin, keys_of(site.payments.name)[0]

    def repaired():
        pool = site.pool()
        return pool and not pool.deleted and (pool.status.limits, pool.origin) == (Limits(3), origin)

    for change in (
        {"limits": Limits(99)},
        {"origin": replace(origin, generation=7)},  # as after etcd is restored from a backup
        {"origin": replace(origin, uid="another")},
        {"intent": "delete"},
    ):
        tampering = replace(Change(site.payments.name, Limits(3), origin, site.pool().revision), **change)
        assert site.admin.write(tampering) == "written"
        wait_until(repaired, message=f"the repair of {change}")
    site.redis.call("HDEL", state_key, "spec")
    wait_until(repaired)


def test_an_outage_shows_on_the_resource_holds_back_the_generation_and_heals(site, proxy):
    operator = site.start_operator(url=proxy.url)
    site.apply(maxParallelization=1)

    proxy.refuse()
    proxy.cut()
    site.patch(maxParallelization=5, wait=False)
    assert str(proxy.port) in site.wait_condition("Ready", "RedisUnavailable")["message"]
    site.wait_status(observedGeneration=1, maxParallelization=1, inUse=None)
    wait_until(lambda: operator.metric("bulkheads_operator_redis_up") == 0)
    assert operator.metric("bulkhead_ready") == 0
    assert operator.metric("bulkheads_operator_errors_total", source="redis") > 0
    assert (operator.get("/healthz")[0], operator.get("/readyz")[0]) == (200, 200)

    proxy.heal()
    site.wait_enforced()
    site.wait_status(observedGeneration=2, maxParallelization=5, inUse=0)
    events = site.wait_events("Created", "RedisUnavailable", "Resized", "Recovered")
    assert events["RedisUnavailable"]["type"] == "Warning"


def test_a_wrong_password_a_refused_command_and_eviction_are_each_named_and_heal(site):
    password = "s3cret-w0rd"
    site.redis.call("ACL", "SETUSER", "operator", "on", ">other", "~*", "&*", "+@all", "-hset")
    site.redis.call("CONFIG", "SET", "maxmemory", "100mb", "maxmemory-policy", "allkeys-lru")
    operator = site.start_operator(
        "--log-level=debug", url=site.redis.url.replace("//", f"//operator:{password}@")
    )
    site.apply(maxParallelization=1, wait=False)

    def message(reason):
        return site.wait_condition("Ready", reason)["message"]

    assert "password" in message("RedisRefused")
    shown = json.dumps(site.resource())
    site.redis.call("ACL", "SETUSER", "operator", f">{password}")
    wait_until(lambda: "HSET" in message("RedisRefused"), interval=0.1)
    site.wait_status(observedGeneration=-1)

    site.redis.call("ACL", "SETUSER", "operator", "+hset")
    assert "allkeys-lru" in message("EvictionRisk")
    site.wait_status(observedGeneration=1)

    site.redis.call("CONFIG", "SET", "maxmemory-policy", "noeviction")
    site.wait_enforced()
    events = site.wait_events("RedisRefused", "Created", "EvictionRisk", "Recovered")
    assert password not in shown + json.dumps(events) + operator.process.log()
