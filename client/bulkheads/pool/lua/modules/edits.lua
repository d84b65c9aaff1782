-- Looking again at the waiters after the limits have changed. `totals.recheck` is the member to go on from.
local members, nesting = require('members'), require('nesting')

local function start()
  totals.recheck = totals.queued > 0 and SPECIAL or nil
end

local function recheck()
  local found = require('index').first(SPECIAL, budget, totals.recheck)
  totals.recheck = #found == budget and found[#found] or nil
  changes.totals, budget = totals, budget - #found
  for _, member in ipairs(found) do
    local field = members.field_of(member)
    local ticket = require('records').fetch(field)
    local reason = nesting.never_fits(ticket)
    if reason then
      require('notices').dismiss(field, reason)
    elseif ticket.key then
      require('keys').account(ticket.key, 0, 0)
    end
  end
  if not totals.recheck then nesting.break_deadlocks() end
end

return { start = start, recheck = recheck }
