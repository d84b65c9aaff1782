-- When rates and pauses let a call start. Times are microseconds. It is needed only while `is_timed()`.

local function pause_end(owner)
  return owner.pause and require('pauses').end_of(owner) or 0
end

-- Returns when the pool's pause and rates let the call start, the reason to give until then, and the rate's name.
local function in_pool(ticket, is_waiter)
  local paused_until = pause_end(totals)
  local ready, rate_name = 0, nil
  if spec.rates then
    ready, rate_name = require('rates').pool_ready_at(ticket, paused_until, is_waiter)
  end
  local reason = paused_until > microseconds and 'paused' or 'rate'
  if paused_until >= ready then return paused_until, reason end
  return ready, reason, rate_name
end

-- The same for those of its key. `use` is the key's record.
local function in_key(ticket, use, is_waiter)
  -- Version 0.1 sends neither of these. Its process would not call to wake its waiter when the pause ends.
  local paused_until = (ticket.site or ticket.label) and pause_end(use) or 0
  local last_pause_end = math.max(paused_until, pause_end(totals))
  local ready = spec.rateNames and require('rates').key_ready_at(ticket, use, last_pause_end, is_waiter) or 0
  return math.max(ready, paused_until), paused_until > microseconds and 'paused' or 'key_rate'
end

-- Returns nothing for a call that may start now, and else the reason and when it may.
local function obstacle(ticket, is_waiter)
  local ready, reason = in_pool(ticket, is_waiter)
  if ticket.key then
    local key_ready, key_reason = in_key(ticket, require('keys').use_of(ticket.key), is_waiter)
    if key_ready > math.max(ready, microseconds) then
      ready, reason = key_ready, reason == 'paused' and reason or key_reason
    end
  end
  if ready > microseconds then return reason, ready end
end

return { in_pool = in_pool, in_key = in_key, obstacle = obstacle }
