-- Sets a pool's limits, creating it if need be, or marks it as deleted.
--
-- ARGV: server, neighbours, the spec, its origin as JSON, the revision that the caller saw (0 for no
--   pool, '' to rely on the generation), and 'new', 'restore' or 'delete'.
-- Returns 'written', 'unsettled' (written, with upkeep left to do), 'conflict' or 'foreign'.
local server, neighbours, new_spec, origin_json, expected, intent = unpack(ARGV)
local origin = cjson.decode(origin_json)

require('rights').check()
local exists = open_pool(server, neighbours)
local live = exists and not totals.deleted
local current = exists and cjson.decode(call('HGET', STATE, 'origin'))

local function judge()
  -- A pool without an owner was set by hand, and an operator may adopt it.
  if live and current.owner ~= origin.owner and (current.owner ~= '' or intent == 'delete') then return 'foreign' end
  if
    live
    and intent ~= 'delete'
    and new_spec == spec_json
    and current.owner == origin.owner
    and current.uid == origin.uid
    and current.generation == origin.generation
  then
    return 'written'
  end
  if expected == '' then
    return not (live and current.uid == origin.uid and current.generation < origin.generation) and 'conflict'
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
if not exists then
  require('recovery').start_empty(server)
  if intent ~= 'new' then require('recovery').begin() end
end
if not (exists and intent == 'delete') then
  spec_json, spec = new_spec, cjson.decode(new_spec)
  call('HSET', STATE, 'spec', spec_json, 'origin', origin_json)
end
totals.revision = math.max(now, totals.revision + 1)
totals.deleted = intent == 'delete' and now or nil
require('edits').start()
changes.totals = totals
settle()
save_pool()
return budget > 0 and 'written' or 'unsettled'
