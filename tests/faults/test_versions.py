"""A later version may add to a pool. This one keeps what is optional, and refuses to serve what is not."""

import json

import pytest

from bulkheads import BulkheadRejectedError, BulkheadUnavailableError
from bulkheads.pool.scripts import keys_of
from tests.faults.crowd import Crowd
from tests.faults.scene import STYLES
from tests.support.waiting import wait_until

# Gives every packed record of the pool a field that this version does not know.
ADD_FIELDS = """
local fields = redis.call('HGETALL', KEYS[1])
for at = 1, #fields, 2 do
  local name = fields[at]
  if name ~= 'spec' and name ~= 'origin' then
    local record = cmsgpack.unpack(fields[at + 1])
    if type(record) == 'table' then
      record.from_the_future = 7
      redis.call('HSET', KEYS[1], name, cmsgpack.pack(record))
    end
  end
end
"""
READ_FIELD = "return cmsgpack.unpack(redis.call('HGET', KEYS[1], 'totals')).from_the_future"


def test_unknown_fields_in_the_spec_and_the_records_change_nothing_and_survive(scene, redis_server):
    crowd = Crowd(scene).gather()
    state, index = keys_of(scene.name)
    for field in ("spec", "origin"):
        stored = json.loads(redis_server.call("HGET", state, field))
        redis_server.call("HSET", state, field, json.dumps(stored | {"future": {"option": [1, "two"]}}))
    redis_server.call("EVAL", ADD_FIELDS, 1, state)
    redis_server.call("HSET", state, "future", "record")
    redis_server.call("ZADD", index, 0, "z-future")

    newcomer = scene.connect()
    assert isinstance(scene.call(newcomer, timeout=0).wait_error(), BulkheadRejectedError)
    assert newcomer.status().limits == scene.limits
    crowd.check()

    assert "future" in json.loads(redis_server.call("HGET", state, "spec"))
    assert redis_server.call("EVAL", READ_FIELD, 1, state) == 7
    assert redis_server.call("HGET", state, "future") == "record"
    assert redis_server.call("ZSCORE", index, "z-future") == "0"


READ_TICKETS = """
local kept = {}
for _, name in ipairs(redis.call('HKEYS', KEYS[1])) do
  if name:sub(1, 2) == 't:' then
    local ticket = cmsgpack.unpack(redis.call('HGET', KEYS[1], name))
    kept[#kept + 1] = ticket.state .. ' ' .. tostring(ticket.from_the_future)
  end
end
return kept
"""


def test_a_ticket_keeps_unknown_fields_through_a_grant_and_a_restatement(scene, redis_server, proxy):
    scene.create(1, 1, lease=30)
    far = scene.connect(proxy.url)
    holder, waiter = scene.hold(scene.connect()), scene.queue(far)
    state, _ = keys_of(scene.name)
    redis_server.call("EVAL", ADD_FIELDS, 1, state)
    holder.finish()
    waiter.wait_running()
    proxy.cut()
    assert isinstance(scene.call(far, timeout=0).wait_error(), BulkheadRejectedError)
    assert redis_server.call("EVAL", READ_TICKETS, 1, state) == ["holding 7"]


def test_a_ticket_keeps_unknown_fields_when_it_is_displaced(scene, redis_server, proxy):
    scene.create(1, 1, lease=30)
    other = scene.connect()
    scene.hold(other)
    scene.queue(scene.connect(proxy.url))
    state, _ = keys_of(scene.name)
    redis_server.call("EVAL", ADD_FIELDS, 1, state)
    proxy.hold_requests()
    scene.call(other, priority=1)
    wait_until(lambda: "ended 7" in redis_server.call("EVAL", READ_TICKETS, 1, state))
    proxy.deliver_held()


@pytest.mark.parametrize("policy", ["reject", "allow", "wait"])
def test_a_pool_that_needs_an_unknown_feature_is_misconfigured_and_names_it(scene, redis_server, policy):
    scene.create(1, 5, lease=30)
    bulkhead = scene.connect(when_unavailable=policy)
    holder, waiter = scene.hold(bulkhead), scene.queue(bulkhead)
    state, _ = keys_of(scene.name)
    spec = json.loads(redis_server.call("HGET", state, "spec"))
    redis_server.call("HSET", state, "spec", json.dumps(spec | {"needs": ["telepathy"]}))

    newcomer = scene.connect(when_unavailable=policy)
    for caller in [waiter, *(scene.call(each, style) for each in (bulkhead, newcomer) for style in STYLES)]:
        error = caller.wait_error()
        assert error.misconfigured
        assert "needs the feature 'telepathy'" in str(error)
    with pytest.raises(BulkheadUnavailableError, match="telepathy"):
        newcomer.status()

    redis_server.call("HSET", state, "spec", json.dumps(spec))
    holder.finish()
    scene.hold(newcomer).finish()
    scene.wait_use(0)
