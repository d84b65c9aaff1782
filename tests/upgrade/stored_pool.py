"""A format 1 pool as readable JSON: out of Redis, and back into it as if it had been written just now."""

import json
from dataclasses import asdict
from pathlib import Path

from bulkheads.pool.scripts import keys_of

NAME = "shop/payments"
FIXTURE = Path(__file__).with_name("format_1_pool.json")

_PLAIN_JSON = ("spec", "origin")
# cjson would round the longer numbers.
_UNPACK = """
local record = cmsgpack.unpack(redis.call('HGET', KEYS[1], ARGV[1]))
if type(record) ~= 'table' then return cjson.encode(record) end
local parts = {}
for name, value in pairs(record) do
  local text = type(value) == 'number' and string.format('%.0f', value) or cjson.encode(value)
  parts[#parts + 1] = cjson.encode(name) .. ':' .. text
end
return '{' .. table.concat(parts, ',') .. '}'
"""
_PACK = "redis.call('HSET', KEYS[1], ARGV[1], cmsgpack.pack(cjson.decode(ARGV[2])))"
_RENEW = """
local now = tonumber(ARGV[1])
for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do
  if field == 'totals' or field:sub(1, 2) == 's:' then
    local record = cmsgpack.unpack(redis.call('HGET', KEYS[1], field))
    record.expires = record.expires and record.expires + now - record.heard
    record.heard = now
    redis.call('HSET', KEYS[1], field, cmsgpack.pack(record))
  end
end
"""
# Revisions, epochs and orders of arrival come from the clock too, but are only compared with each other.
_TIMES = ("heard", "due", "expires", "since")
_REVIEW_PREFIXES = ("l", "s", "i")
_MINUTE_MS = 60_000


def dump(redis):
    """`redis` is a redis-py client that decodes its replies, here and below."""
    state, index = keys_of(NAME)

    def read(field):
        return json.loads(
            redis.hget(state, field) if field in _PLAIN_JSON else redis.eval(_UNPACK, 1, state, field)
        )

    records = {field: read(field) for field in redis.hkeys(state)}
    return {"at": _now(redis), "state": records, "index": redis.zrange(index, 0, -1)}


def load(redis, stored):
    """Store a dump, with its times moved up to now, and this server as the one that it last saw."""
    state, index = keys_of(NAME)
    now = _now(redis)
    shift = now - stored["at"]
    here_and_now = {"server": redis.info("server")["run_id"][:10], "minute": now // _MINUTE_MS}
    with redis.pipeline() as writes:
        for field, record in stored["state"].items():
            if field in _PLAIN_JSON:
                writes.hset(state, field, json.dumps(record, separators=(",", ":")))
            else:
                moved = _shift_record(record, shift)
                writes.eval(
                    _PACK, 1, state, field, json.dumps(moved | here_and_now if field == "totals" else moved)
                )
        writes.zadd(index, {_shift_member(member, shift): 0 for member in stored["index"]})
        writes.execute()


def renew(redis):
    """Make it seem that every session has just been heard from."""
    redis.eval(_RENEW, 1, keys_of(NAME)[0], _now(redis))


def describe(admin):
    """What an administrator sees of the pool, in the terms of the released version and without ages."""
    pool = admin.inspect(NAME)
    use = ("in_use", "queued", "peak_in_use", "admitted", "rejected", "over_limit", "recovering")
    return {
        "limits": asdict(pool.status.limits),
        "origin": {field: getattr(pool.origin, field) for field in ("owner", "uid", "generation")},
        "use": {name: getattr(pool.status, name) for name in use},
        "counters": {
            "rejections": {reason.value: count for reason, count in pool.rejections.items() if count},
            "reclaimed": {cause: count for cause, count in pool.reclaimed.items() if count},
            "released": pool.released,
            "wait_seconds": pool.wait_seconds,
            "hold_seconds": pool.hold_seconds,
        },
        "in_use_by_pod": {process.identity.pod: process.in_use for process in pool.processes},
        "claims": [
            f"{claim.id} of {claim.identity.pod}: {claim.state}, "
            f"key {claim.key}, weight {claim.weight}, priority {claim.priority}"
            for claim in admin.claims(NAME)
        ],
    }


def revoke(admin, claim_id):
    """Revoke a permit, and return the ids of the waiters that this lets in."""
    before = holders(admin)
    assert admin.revoke_all([(NAME, claim_id)]) == [1]
    return sorted(set(holders(admin)) - set(before))


def holders(admin):
    return [claim.id for claim in admin.claims(NAME) if claim.state == "holding"]


def _now(redis):
    seconds, microseconds = redis.time()
    return seconds * 1000 + microseconds // 1000


def _shift_record(record, shift):
    if not isinstance(record, dict):
        return record
    moved = record | {name: record[name] + shift for name in _TIMES if name in record}
    if "review" in record:
        moved["review"] = _shift_member(record["review"], shift)
    return moved


def _shift_member(member, shift):
    """A session's review is a prefix, a time of 13 digits and the session's field."""
    if not member.startswith(_REVIEW_PREFIXES):
        return member
    return f"{member[0]}{int(member[1:14]) + shift:013d}{member[14:]}"
