-- Looking again at the waiters after the limits have changed. `totals.recheck` is the member to go on from.
local members, nesting = require('members'), require('nesting')

-- `spec.rules` sums up the rates, the order and the keys' overrides. A change of those concerns every waiter.
local function start()
  local concerns_all = totals.recheck and totals.recheck:sub(1, 1) == ALL
  if spec.rules ~= totals.rules then
    totals.rules, totals.era, totals.refunds_from = spec.rules, (totals.era or 0) + 1, microseconds
    changes.fair, concerns_all = false, true
    require('rate_upkeep').forget_removed()
  end
  if not spec.ceiling and require('records').fetch('adaptive') then
    totals.adapted, totals.filled, changes.adaptive = nil, nil, false
  end
  totals.recheck = totals.queued > 0 and (concerns_all and ALL or SPECIAL) or nil
end

local function recheck()
  local records = require('records')
  local found = require('index').first(totals.recheck:sub(1, 1), budget, totals.recheck)
  totals.recheck = #found == budget and found[#found] or nil
  changes.totals, budget = totals, budget - #found
  for _, member in ipairs(found) do
    local field = members.field_of(member)
    local ticket = records.fetch(field)
    local reason = nesting.never_fits(ticket)
    if reason then
      require('notices').dismiss(field, reason)
    elseif ticket.key or ticket.fair_key and spec.fair then
      require('keys').account(ticket.key or NO_KEY, 0, 0)
    elseif ticket.fair_key or spec.fair then
      local session = records.fetch('s:' .. records.session_id(field))
      account(session, field, ticket, REMOVE)
      account(session, field, ticket, ADD)
    end
  end
  if not totals.recheck then nesting.break_deadlocks() end
end

return { start = start, recheck = recheck }
