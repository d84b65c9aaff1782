-- The waiters, and handing free slots to them.
-- A waiter is eligible if it has no key, or is first within its key and fits that key's limits.
local index, members = require('index'), require('members')

local WAITERS_READ_AT_ONCE = 16

local held_until

local function account_waiter(field, ticket, sign)
  local place, key = members.place(field, ticket), ticket.key or ticket.fair_key
  totals.queued = totals.queued + sign
  index.change(sign, ALL .. place)
  if key then
    index.change(sign, members.key_prefix(key) .. place)
  else
    if ticket.weight > 1 or ticket.enclosing then index.change(sign, KEYLESS .. place) end
    index.change(sign, ELIGIBLE .. place)
    totals.eligible = totals.eligible + sign
  end
end

local function session_of(field)
  local records = require('records')
  return records.fetch('s:' .. records.session_id(field))
end

-- For a waiter whose process cannot be told, so that it is in the way of the others. Returns false if it stays.
local function pass_over(session, field, ticket)
  if require('recovery').is_in_grace() then return false end
  account(session, field, ticket, REMOVE)
  require('stalls').pass_over(session)
  return true
end

local function start(session, field, ticket)
  if spec.observe then
    require('records').tally('over_limit', 1)
  elseif spec.needs then
    if spec.fair then require('fair_share').take_turn(ticket) end
    if spec.rateNames then require('rates').spend(ticket) end
  end
  account(session, field, ticket, REMOVE)
  grant(session, field, ticket)
end

-- Returns whether the first waiter, which fits the free slots, has to wait for a time; and that time, unless the
-- queue must be read again because its order has changed.
local function must_wait(ticket)
  local timing, keys = require('timing'), ticket.key and require('keys')
  -- A pause of the pool, or a loss of data, empties the rates of all keys without visiting them.
  if keys and timing.in_key(ticket, keys.use_of(ticket.key), true) > microseconds then
    keys.account(ticket.key, 0, 0)
    return true
  end
  local ready, _, rate_name = timing.in_pool(ticket, true)
  if ready <= microseconds then return false end
  if rate_name and spec.fair and require('fair_share').set_bottleneck(rate_name) then return true end
  return true, ready
end

-- Hands free slots to waiters in order. A deleted or observing pool empties its queue.
local function serve_eligible()
  local serves_all = totals.deleted or spec.observe
  local next_up, position = nil, 1
  while budget > 0 and totals.queued > 0 do
    local room = serves_all and WAITERS_READ_AT_ONCE or spec.maxParallelization - totals.in_use
    if room <= 0 and spec.ceiling and totals.eligible > 0 then
      totals.filled, room = now, require('adaptive').room_for_nested_waiters()
    end
    if room <= 0 and spec.fair and spec.rates then require('fair_share').set_bottleneck(nil) end
    if not serves_all and (room <= 0 or totals.eligible == 0 or totals.recovery) then return end
    if not (next_up and next_up[position]) then
      local prefix = serves_all and ALL or spec.fair and require('fair_share').order() or ELIGIBLE
      next_up, position =
        index.first(prefix, (room == 1 or spec.fair or spec.rateNames) and '1' or math.min(room, WAITERS_READ_AT_ONCE)),
        1
    end
    local records, field = require('records'), members.field_of(next_up[position])
    local ticket, session = records.fetch(field), records.fetch('s:' .. records.session_id(field))
    position, budget = position + 1, budget - 1

    local notices, has_room = require('notices'), spec.observe or fits(ticket, totals.in_use, 0)
    local is_held, ready
    if has_room and not serves_all and is_timed() then
      is_held, ready = must_wait(ticket)
    end
    if totals.deleted then
      notices.dismiss(field, 'not_found')
    elseif ready and notices.remind(session, field, ticket, ready) then
      held_until = ready
      return
    elseif not has_room and notices.is_reachable(session) then
      -- Lighter calls do not pass a heavy waiter.
      totals.filled = spec.ceiling and now
      return
    elseif has_room and not is_held and notices.announce_grant(session, field, ticket) then
      start(session, field, ticket)
    elseif is_held and not ready or pass_over(session, field, ticket) then
      -- Another waiter is first now.
      next_up = nil
    else
      return
    end
    -- The next waiter of a key may have become eligible, ahead of those that were read.
    if ticket.key then next_up = nil end
  end
end

-- No release wakes a key that its own rate holds, so the process of the first such waiter has to call.
-- Returns whether it passed that process over instead.
local function remind_held_key()
  if totals.in_use >= spec.maxParallelization or totals.recovery then return false end
  local field, ticket, ready = require('held_keys').first()
  if not field or require('notices').remind(session_of(field), field, ticket, ready) then return false end
  budget = budget - 1
  return pass_over(session_of(field), field, ticket)
end

local function serve()
  if totals.keys_due and microseconds >= totals.keys_due then require('held_keys').wake_due() end
  repeat
    held_until = nil
    serve_eligible()
  until not (totals.keys_due and remind_held_key())
end

-- Milliseconds for which a rate or a pause of the pool holds up the whole queue.
local function held_for()
  return held_until and math.ceil((held_until - microseconds) / 1000)
end

return { account = account_waiter, serve = serve, held_for = held_for }
