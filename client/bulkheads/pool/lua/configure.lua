-- Sets a pool's limits, creating it if need be, or marks it as deleted.
--
-- ARGV: server, neighbours, the spec, its origin as JSON, the revision that the caller saw (0 for no
--   pool, '' to rely on the generation), an intent, which admin.py's `Change` explains, and the keys'
--   overrides. If the limits are to expire, there follow the milliseconds until then, and the spec and origin
--   that come next.
-- Returns 'written', 'unsettled' (written, with upkeep left to do), 'rebuilt', 'conflict' or 'foreign'.
local FIRST_OF_EXPIRY = 8
local server, neighbours, new_spec, origin_json, expected, intent, overrides = unpack(ARGV)
local origin = cjson.decode(origin_json)

require('rights').check()
local stored = redis.pcall('HMGET', STATE, 'spec', 'origin', 'totals')
-- Either somebody has just rebuilt it, or the fault is not one that new limits would cure.
if intent == 'rebuild' and stored[1] == new_spec and stored[2] == origin_json then return 'conflict' end
local exists = intent ~= 'rebuild' and open_pool(server, neighbours)
local live = exists and not totals.deleted
local current = exists and cjson.decode(call('HGET', STATE, 'origin'))

local function judge()
  if intent == 'repair' then return tonumber(expected) ~= (exists and totals.revision) and 'conflict' end
  -- A pool without an owner was set by hand, and an operator may adopt it.
  if live and current.owner ~= origin.owner and (current.owner ~= '' or intent == 'delete') then return 'foreign' end
  if
    live
    and intent ~= 'delete'
    and new_spec == spec_json
    and overrides == require('overrides').read()
    and current.owner == origin.owner
    and current.uid == origin.uid
    and current.generation == origin.generation
    and current.override == origin.override
    and current['until'] == origin['until']
  then
    return 'written'
  end
  if expected == '' then
    local is_newer = live and current.uid == origin.uid and current.generation < origin.generation
    return not (is_newer and current.override == origin.override) and 'conflict'
  end
  return tonumber(expected) ~= (exists and totals.revision or 0) and 'conflict'
end

local verdict = judge()
if verdict then
  if exists then save_pool() end
  return verdict
end

if not redis.acl_check_cmd('SPUBLISH', require('records').channel('check'), '') then
  return redis.error_reply('NOPERM this user may not run SPUBLISH on the channels of a pool')
end
if not exists then require('recovery').start_empty(server) end
if not (exists and intent == 'delete') then
  spec_json, spec = new_spec, cjson.decode(new_spec)
  call('HSET', STATE, 'spec', spec_json, 'origin', origin_json)
  if spec.needs then require('features').open() end
  require('overrides').write(overrides)
end
if not exists and intent ~= 'new' then
  if origin.owner ~= '' or stored[3] then
    require('recovery').begin_after_loss()
  else
    -- Whoever sets a pool by hand cannot know whether it is new. A process that knew an earlier one tells.
    require('recovery').begin()
    totals.maybe_lost = spec.rateNames and now
  end
end
totals.revision = math.max(now, totals.revision + 1)
totals.deleted = intent == 'delete' and now or nil
require('expiry').set(unpack(ARGV, FIRST_OF_EXPIRY, FIRST_OF_EXPIRY + 2))
require('edits').start()
changes.totals = totals
settle()
save_pool()
if intent == 'rebuild' or not exists and stored[3] and origin.owner ~= '' then return 'rebuilt' end
return budget > 0 and 'written' or 'unsettled'
