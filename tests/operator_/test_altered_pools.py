"""A namespace's own login can write its pools' keys. The operator puts back what it changes, and says so."""

import json

import pytest

from bulkheads import BulkheadRejectedError, Limits
from bulkheads.pool.admin import UnreadablePool
from bulkheads.pool.scripts import keys_of
from tests.support.waiting import wait_until


class Pool:
    def __init__(self, site):
        self._site = site
        self._key = keys_of(site.payments.name)[0]
        self._stored = self._read()

    def rewrite(self, field, value):
        """`value` is the new text, or the fields to change."""
        if isinstance(value, dict):
            value = json.dumps(json.loads(self._stored[field]) | value)
        self._site.redis.call("HSET", self._key, field, value)

    def wait_repaired(self):
        wait_until(lambda: self._read() == self._stored, 15, self._read)

    def _read(self):
        return {field: self._site.redis.call("HGET", self._key, field) for field in ("spec", "origin")}


def warnings(site):
    return [event["message"] for event in site.events() if event["reason"] == "PoolRepaired"]


def test_a_rewritten_spec_or_origin_is_repaired_with_one_warning_and_nobody_is_turned_away(site):
    replicas = [site.start_operator("--owns-redis") for _ in range(2)]
    site.apply(maxParallelization=1, maxQueueing=1)
    pool, permit, waiter = Pool(site), site.payments.acquire(), site.enqueue()
    for replica in replicas:
        replica.wait_checks(1)
    rewrites = {
        "maxQueueing: 99": ("spec", {"maxQueueing": 99}),
        "the owner 'me'": ("origin", {"owner": "me"}),
        "the owner ''": ("origin", {"owner": ""}),
        "the uid 'mine'": ("origin", {"uid": "mine"}),
        "the generation 0": ("origin", {"generation": 0}),
        "the generation 9": ("origin", {"generation": 9}),
        "the override 'mine'": ("origin", {"override": "mine"}),
    }
    for count, (named, rewrite) in enumerate(rewrites.items(), 1):
        pool.rewrite(*rewrite)
        pool.wait_repaired()
        wait_until(lambda: len(warnings(site)) >= count, message=named)  # noqa: B023
        assert named in warnings(site)[-1]
    assert not waiter.done()
    permit.release()
    waiter.result(15)
    assert {event["type"] for event in site.events() if event["reason"] == "PoolRepaired"} == {"Warning"}
    site.wait_events("Created", *["PoolRepaired"] * len(rewrites))


@pytest.mark.long
def test_a_pool_that_cannot_be_read_is_rebuilt_with_its_holder_counted(site):
    operator = site.start_operator("--owns-redis")
    site.apply(maxParallelization=1)
    pool, permit = Pool(site), site.payments.acquire()
    rewrites = [
        ("origin", "mine"),
        ("origin", {"owner": ["me"]}),
        ("spec", "{}"),
        ("spec", {"maxParallelization": "many"}),
        ("spec", {"needs": ["more"]}),
        ("spec", {"observe": 0}),
    ]
    for rewrite in rewrites:
        pool.rewrite(*rewrite)
        pool.wait_repaired()

    assert site.payments.wait_ready(30).limits == Limits(1)
    with pytest.raises(BulkheadRejectedError):
        site.payments.acquire()
    assert not permit.lost
    assert operator.metric("bulkheads_operator_pools_repaired_total") == len(rewrites)
    # The same finding is not repeated within a minute.
    wait_until(lambda: len(warnings(site)) == 2, message=lambda: warnings(site))
    assert "could not be read" in warnings(site)[0]


def test_in_a_shared_redis_a_pool_that_may_be_anothers_is_left_alone(site, operator):
    site.apply(maxParallelization=1)
    pool = Pool(site)
    pool.rewrite("origin", {"owner": "another@cluster"})
    site.wait_condition("Ready", "ForeignPool")
    pool.rewrite("spec", {"needs": ["more"]})
    assert "more" in site.wait_condition("Ready", "RedisRefused")["message"]
    with pytest.raises(UnreadablePool):
        site.pool()
    assert warnings(site) == []
