"""A released client cannot enforce a limit that it does not know, so it must not be let in."""

import json

import pytest

from bulkheads.pool.scripts import keys_of
from tests.support.waiting import wait_until
from tests.upgrade.side_by_side.versions import RELEASED


@pytest.mark.parametrize("when_unavailable", ["reject", "allow"])
def test_a_pool_that_needs_rates_refuses_a_released_client(pools, shared_redis, tmp_path, when_unavailable):
    def call(name):
        module = f"{__package__}.call_once"
        with RELEASED.process(name, tmp_path, module, name, when_unavailable, env=pools.env) as process:
            wait_until(lambda: not process.running, 60, "the call to end")
            RELEASED.assert_run_by(process)
        return process.log().splitlines()[-1]

    pools.create("plain", 5)
    state, _ = keys_of(pools.create("rated", 5).name)
    spec = json.loads(shared_redis.call("HGET", state, "spec"))
    del spec["maxParallelization"]
    shared_redis.call("HSET", state, "spec", json.dumps(spec | {"needs": ["rates"]}))
    before = shared_redis.call("HKEYS", state)

    assert call("plain") == "ran"
    assert call("rated") == "BulkheadNotFoundError"
    assert sorted(shared_redis.call("HKEYS", state)) == sorted(before)
