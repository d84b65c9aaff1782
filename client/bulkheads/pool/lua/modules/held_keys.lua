-- Keys whose first waiter is held back by the key's own rate or pause. The index lists those waiters under HELD,
-- by when they may start. None is due before `totals.keys_due`, in microseconds.
local index, members, records = require('index'), require('time_members'), require('records')

-- `ready` is nil for a key that is not held.
local function list(use, field, ready)
  local member = ready and members.write_timer(HELD, ready, field)
  if use.held then index.change(REMOVE, use.held) end
  if member then
    index.change(ADD, member)
    totals.keys_due = math.min(totals.keys_due or ready, ready)
  end
  use.held = member
end

-- Returns the field, the ticket and the time of the waiter that is due first.
local function first()
  while budget > 0 do
    local member = index.first(HELD, '1')[1]
    if not member then
      totals.keys_due, changes.totals = nil, totals
      return nil
    end
    local ready, field = members.read_timer(member)
    local ticket = records.fetch(field)
    if ticket and ticket.key and require('keys').use_of(ticket.key).held == member then
      totals.keys_due = ready
      return field, ticket, ready
    end
    -- Version 0.1 overlooks pauses, and has granted or removed it.
    index.change(REMOVE, member)
    budget = budget - 1
  end
end

-- Makes those eligible whose time has come.
local function wake_due()
  local _, ticket, ready = first()
  while ticket and ready <= microseconds do
    require('keys').account(ticket.key, 0, 0)
    changes.totals, budget = totals, budget - 1
    _, ticket, ready = first()
  end
end

return { list = list, first = first, wake_due = wake_due }
