-- The waiters, and handing free slots to them.
-- A waiter is eligible if it has no key, or is first within its key and fits that key's limit.
local index, members = require('index'), require('members')

local WAITERS_READ_AT_ONCE = 16

local function account_waiter(field, ticket, sign)
  local place = members.place(field, ticket)
  totals.queued = totals.queued + sign
  index.change(sign, ALL .. place)
  if ticket.key then
    index.change(sign, members.key_prefix(ticket.key) .. place)
  else
    if ticket.weight > 1 or ticket.enclosing then index.change(sign, KEYLESS .. place) end
    index.change(sign, ELIGIBLE .. place)
    totals.eligible = totals.eligible + sign
  end
end

-- Hands free slots to waiters in order. A deleted or observing pool empties its queue.
local function serve()
  local serves_all = totals.deleted or spec.observe
  local next_up, position = nil, 1
  while budget > 0 and totals.queued > 0 do
    local room = serves_all and WAITERS_READ_AT_ONCE or spec.maxParallelization - totals.in_use
    if not serves_all and (room <= 0 or totals.eligible == 0 or totals.recovery) then return end
    if not (next_up and next_up[position]) then
      local prefix = serves_all and ALL or ELIGIBLE
      next_up, position = index.first(prefix, room == 1 and '1' or math.min(room, WAITERS_READ_AT_ONCE)), 1
    end
    local records, field = require('records'), members.field_of(next_up[position])
    local ticket, session = records.fetch(field), records.fetch('s:' .. records.session_id(field))
    position, budget = position + 1, budget - 1

    local notices, has_room = require('notices'), spec.observe or fits(ticket, totals.in_use, 0)
    if totals.deleted then
      notices.dismiss(field, 'not_found')
    elseif not has_room and notices.is_reachable(session) then
      -- Lighter calls do not pass a heavy waiter.
      return
    elseif has_room and notices.announce_grant(session, field, ticket) then
      account(session, field, ticket, REMOVE)
      grant(session, field, ticket)
      if spec.observe then records.tally('over_limit', 1) end
    elseif require('recovery').is_in_grace() then
      return
    else
      -- Its process cannot be told, so it is in the way of the others.
      account(session, field, ticket, REMOVE)
      require('stalls').pass_over(session)
      next_up = nil
    end
    -- The next waiter of a key may have become eligible, ahead of those that were read.
    if ticket.key then next_up = nil end
  end
end

return { account = account_waiter, serve = serve }
