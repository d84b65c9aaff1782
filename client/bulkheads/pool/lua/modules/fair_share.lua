-- The order of keys under fair share. local/fair_share.py has the same rules.
--
-- Each key that waits has a `turn`, which grows with each start, the more slowly the larger its share.
-- While slots are scarce, the key with the least in use for its share goes first, and turns break ties.
-- While a rate is, turns alone decide, and a start counts for as much as it costs in that rate.
--
-- The record 'fair' has:
--   served      The latest turn that was taken. A key that could not take its turns does not save them up.
--   clock       The turn of a key that begins to wait. It is ahead of `served` only after such newcomers, so
--               that an endless stream of them cannot keep the others waiting.
--   furthest    The highest turn of any key.
--   bottleneck  The name of the rate that is scarce, if one is.
--   costs       The mean cost of a start in each rate. In these units, turns mean the same whatever is scarce.
local index, members, records = require('index'), require('members'), require('records')
local fair_members = require('fair_members')

local COSTS_IN_THE_MEAN = 1024
-- However much `settle` gave back, a start moves its key behind those that have yet to take this turn.
local SHORTEST_STEP = 0.01
-- An idle key that is ahead of the clock is looked at again after so many microseconds.
local TURN_KEPT = 2000000

local function state()
  local fair = records.fetch('fair') or { served = 0, clock = 0, furthest = 0, costs = {} }
  changes.fair = fair
  return fair
end

local function share_of(key)
  return limits_of(key).share or 1
end

local function set_turn(fair, use, turn)
  use.turn, use.era, fair.furthest = turn, totals.era, math.max(fair.furthest, turn)
end

-- Turns from before the rules were last changed are void.
local function turn_of(use)
  return use.era == totals.era and use.turn or nil
end

local function begin_waiting(fair, key, use)
  local turn = turn_of(use)
  if turn and turn > fair.clock and use.owed then
    -- Its turn was set by an estimate. It would otherwise wait for what `settle` has since given back.
    turn, use.owed = turn + use.owed / share_of(key), nil
    set_turn(fair, use, turn)
  end
  if turn and turn > fair.clock then return end
  -- One that holds slots has just had a turn.
  use.is_newcomer, use.owed = use.in_use == 0 or fair.bottleneck ~= nil or nil, nil
  set_turn(fair, use, fair.clock + (use.is_newcomer and 0 or 1 / share_of(key)))
end

-- Lists the key by its waiters and, if it has an eligible one at `place`, in both orders. Returns the member
-- for ELIGIBLE. It also takes the key off those lists once the pool has another order.
local function list(key, use, place, places)
  local eligible, by_turn, by_waiters
  if spec.fair and use.queued > 0 then
    local fair = state()
    -- The queue was empty, so nobody owes anybody a turn.
    if places > 0 and totals.queued == 1 then
      fair.served, fair.clock = fair.furthest, fair.furthest
    end
    if places > 0 and use.queued == 1 or not turn_of(use) then begin_waiting(fair, key, use) end
    by_waiters = fair_members.write_length(use.queued, key)
    eligible = place and fair_members.write_fair(ELIGIBLE, place, use.in_use / share_of(key), use.turn)
    by_turn = place and spec.rates and fair_members.write_fair(BY_TURN, place, 0, use.turn)
  elseif use.turn and use.in_use == 0 then
    if spec.fair and totals.queued > 0 and (turn_of(use) or 0) > state().clock then
      require('kept_keys').keep(key, use, microseconds + TURN_KEPT)
    else
      use.turn, use.era, use.owed, use.is_newcomer = nil, nil, nil, nil
    end
  end
  use.by_turn, use.by_waiters = index.replace(use.by_turn, by_turn), index.replace(use.by_waiters, by_waiters)
  if spec.fair then return eligible end
  return place and ELIGIBLE .. place
end

local function order()
  return state().bottleneck and BY_TURN or ELIGIBLE
end

-- `rate_name` is nil if slots are scarce. Returns whether the order has changed with it.
local function set_bottleneck(rate_name)
  local fair = state()
  local was_slots = not fair.bottleneck
  fair.bottleneck = rate_name
  return was_slots ~= not rate_name
end

-- Call it before the waiter is taken out of the queue.
local function take_turn(ticket)
  local key, fair = ticket.key or NO_KEY, state()
  local use, size = require('keys').open(key), 1
  if fair.bottleneck then
    local cost = ticket.cost and ticket.cost[fair.bottleneck] or 1
    local usual = fair.costs[fair.bottleneck] or { mean = 0, count = 0 }
    usual.count = math.min(usual.count + 1, COSTS_IN_THE_MEAN)
    usual.mean = usual.mean + (cost - usual.mean) / usual.count
    fair.costs[fair.bottleneck] = usual
    local owing = cost / math.max(usual.mean, 1) + (use.owed or 0)
    size = math.min(math.max(owing, SHORTEST_STEP), COSTS_IN_THE_MEAN)
    use.owed = math.min(owing - size, 0)
  end
  local step = size / share_of(key)
  fair.served = math.max(fair.served, use.turn)
  fair.clock = math.max(fair.clock, fair.served) + (use.is_newcomer and step / totals.eligible or 0)
  use.is_newcomer = nil
  set_turn(fair, use, fair.served + step)
end

-- The difference between a call's estimate and its real cost goes to its key's next turns.
local function settle_turn(ticket, real)
  local name, use = state().bottleneck, require('keys').use_of(ticket.key or NO_KEY)
  local usual = name and real[name] and turn_of(use) and state().costs[name]
  if usual then
    local difference = real[name] - (ticket.cost and ticket.cost[name] or 1)
    require('keys').open(ticket.key or NO_KEY).owed = (use.owed or 0) + difference / math.max(usual.mean, 1)
  end
end

-- At a full queue: the last waiter of the key that has the most, if that is more than the call's key would have.
local function waiter_to_displace(ticket, own_waiters)
  local longest = index.last(BY_WAITERS)
  if not longest then return nil end
  local waiters, key = fair_members.read_length(longest)
  local last = waiters > own_waiters + 1 and index.last(members.key_prefix(key))
  return last and members.priority_of(last) <= ticket.priority and last
end

return {
  list = list,
  order = order,
  set_bottleneck = set_bottleneck,
  take_turn = take_turn,
  settle_turn = settle_turn,
  waiter_to_displace = waiter_to_displace,
}
