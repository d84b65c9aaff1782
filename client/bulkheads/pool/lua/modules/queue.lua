-- The waiters, and handing free slots to them.
-- A waiter is eligible if it has no key, or is first within its key and fits that key's limits.
local index, members = require('index'), require('members')

local WAITERS_READ_AT_ONCE = 16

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
      is_held, ready = require('timed_queue').must_wait(ticket)
    end
    if totals.deleted then
      notices.dismiss(field, 'not_found')
    elseif ready and require('timed_queue').remind(session, field, ticket, ready) then
      require('timed_queue').hold_until(ready)
      return
    elseif not has_room and notices.is_reachable(session) then
      -- Lighter calls do not pass a heavy waiter.
      totals.filled = spec.ceiling and now
      return
    elseif has_room and not is_held and notices.announce_grant(session, field, ticket) then
      start(session, field, ticket)
    elseif is_held and not ready or require('stalls').pass_over_waiter(session, field, ticket) then
      -- Another waiter is first now.
      next_up = nil
    else
      return
    end
    -- The next waiter of a key may have become eligible, ahead of those that were read.
    if ticket.key then next_up = nil end
  end
end

local function serve()
  if totals.keys_due and microseconds >= totals.keys_due then require('held_keys').wake_due() end
  repeat
    if loaded.timed_queue then loaded.timed_queue.hold_until(nil) end
    serve_eligible()
  until not (totals.keys_due and require('timed_queue').remind_held_key())
end

return { account = account_waiter, serve = serve }
