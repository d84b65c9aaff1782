-- When the pool must doubt what it knows. Its state is four fields of `totals`, which only this module sets.
--
-- | Field      | Set when                                      | While it is set                     | It ends              |
-- | recovery   | Data may be lost, or holders were all cut off | Nobody is admitted; no lease ends   | At its time          |
-- | unanswered | A recovery begins                             | Silence starts no other recovery    | When a holder calls  |
-- | doubt      | A lease ends and nobody had been heard since  | The next call starts a recovery     | Then, or at its time |
-- | grace      | A call ends a silence of all, and some wait   | No waiter is passed over            | At its time          |

-- A process's own clock ends its lease a little early, and it then stops renewing in the usual way.
local LEASE_MARGIN = 1.5 * RENEWAL_INTERVAL
-- Long enough for the others to connect again too.
local GRACE_LENGTH = 2 * RENEWAL_INTERVAL
local DOUBT_LEASES = 10
-- A process that restates in several batches must not be overtaken between two of them.
local EXTENSION = 250

local function begin()
  totals.recovery, totals.doubt, totals.unanswered = now + RECOVERY_LENGTH, nil, true
  changes.totals = totals
end

local function begin_after_loss()
  begin()
  if spec.rateNames then require('rate_upkeep').doubt_past(totals.recovery) end
end

local function extend()
  if totals.recovery then totals.recovery = math.max(totals.recovery, now + EXTENSION) end
end

local function end_if_due()
  if now >= totals.recovery then
    totals.recovery, changes.totals = nil, totals
  end
end

local function is_in_grace()
  return totals.grace and now < totals.grace
end

-- A process has called after a silence of all, or while there is doubt or grace.
local function on_call()
  local silence = now - totals.heard
  local were_holders_cut_off = totals.in_use > 0 and silence > spec.lease - LEASE_MARGIN and not totals.unanswered
  if were_holders_cut_off or totals.doubt and now < totals.doubt then
    begin()
  elseif totals.queued > 0 and silence > ALL_SILENT_AFTER then
    -- The first one back must not cost the others their turns.
    totals.grace = now + GRACE_LENGTH
  elseif not is_in_grace() then
    totals.grace = nil
  end
  totals.doubt = nil
end

local function on_holder_heard()
  totals.unanswered = nil
end

-- If others were heard well after this holder, the fault was its own. If not, all may have been cut off.
local function on_lease_expired(session)
  if not totals.unanswered and totals.heard - session.heard <= SILENT_AFTER then
    totals.doubt = now + DOUBT_LEASES * spec.lease
  end
end

local function start_empty(server)
  require('rights').check()
  call('UNLINK', STATE, INDEX)
  was_emptied = true
  require('index').change(ADD, MARKER)
  totals = {
    revision = now,
    server = server,
    heard = now,
    due = now,
    order = 0,
    in_use = 0,
    queued = 0,
    eligible = 0,
    minute = 0,
    peak = 0,
    admitted = 0,
    waited = 0,
    released = 0,
    held = 0,
  }
  changes.totals = totals
end

local function after_lost_index(server)
  local origin, deleted = call('HGET', STATE, 'origin'), totals.deleted
  local overrides = require('overrides').read()
  start_empty(server)
  call('HSET', STATE, 'spec', spec_json, 'origin', origin)
  require('overrides').write(overrides)
  totals.deleted, totals.rules = deleted, spec.rules
  begin_after_loss()
end

-- A server is 'run' or, to a caller that knows it as part of a Cluster, 'run@node'.
-- A pool that migrates from a neighbour in a Cluster arrives whole.
local function meet_server(server, neighbours)
  local run, node = totals.server:match('^([^@]*)@?(.*)')
  local is_same = run == server:match('^[^@]*')
  if not (is_same or node ~= '' and neighbours:find(node, 1, true)) then begin_after_loss() end
  if not is_same or node == '' then totals.server = server end
  changes.totals = totals
end

return {
  begin = begin,
  begin_after_loss = begin_after_loss,
  extend = extend,
  end_if_due = end_if_due,
  on_call = on_call,
  on_holder_heard = on_holder_heard,
  on_lease_expired = on_lease_expired,
  is_in_grace = is_in_grace,
  start_empty = start_empty,
  after_lost_index = after_lost_index,
  meet_server = meet_server,
}
