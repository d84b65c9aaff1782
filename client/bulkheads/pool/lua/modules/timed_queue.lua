-- Calls that a rate or a pause holds back. No release wakes them, so their processes are told when to call.
local notices, records = require('notices'), require('records')

-- When the rate or the pause ends that holds up the whole queue, if one does.
local held_until

-- Returns the reason and the end, if a rate or a pause holds the call back: its own, or that of the waiter ahead.
local function obstacle_to_arrival(ticket, key_use)
  local timing = require('timing')
  local reason, ready = timing.obstacle(ticket, false)
  if reason then return reason, ready end
  local fits_pool, fits_key = fits(ticket, totals.in_use, key_use.in_use)
  local ahead = fits_pool and fits_key and require('arrivals').waiter_ahead(ticket)
  if ahead then return timing.obstacle(records.fetch(require('members').field_of(ahead)), true) end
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

-- Asks a waiter's process to call when its time has come. Returns false if it cannot be told. If it fails to
-- call, the next renewal of any other process does the same work.
local function remind(session, field, ticket, ready)
  local outcome = string.format('due %d', ready - microseconds)
  if notices.has_stopped(session) then return false end
  -- Version 0.1 would not understand. Others forget a reminder when they send their next batch.
  if not session.unconfirmed or session.reminded_in == session.number and session.reminded_at <= ready then
    return true
  end
  session.reminded_in, session.reminded_at, changes[session.field] = session.number, ready, session
  return (session == caller and notices.tell or notices.tell_now)(session, field, ticket, outcome)
end

-- Reminds the process of the first waiter that its own key's rate holds. Returns whether it passed that process
-- over instead.
local function remind_held_key()
  if totals.in_use >= spec.maxParallelization or totals.recovery then return false end
  local field, ticket, ready = require('held_keys').first()
  local session = field and records.fetch('s:' .. records.session_id(field))
  if not field or remind(session, field, ticket, ready) then return false end
  budget = budget - 1
  return require('stalls').pass_over_waiter(session, field, ticket)
end

local function hold_until(ready)
  held_until = ready
end

-- In milliseconds.
local function held_for()
  return held_until and math.ceil((held_until - microseconds) / 1000)
end

return {
  obstacle_to_arrival = obstacle_to_arrival,
  must_wait = must_wait,
  remind = remind,
  remind_held_key = remind_held_key,
  hold_until = hold_until,
  held_for = held_for,
}
