-- Calls that cannot get their slots by waiting: too heavy alone, or kept out by the blocks that enclose them.
--
-- A nested call waits while its caller holds slots. So it goes before all other waiters, who may be waiting
-- for those very slots; and nested calls that would wait for each other are turned away.
local members = require('members')

local MOST_NESTED_WAITERS = 500

-- As `fits`, but a limit of 0 only pauses, so waiting may cure it.
local function can_fit(ticket, in_use, key_in_use)
  local fits_pool, fits_key = fits(ticket, in_use, key_in_use)
  return fits_pool or spec.maxParallelization == 0, fits_key or limits_of(ticket.key).keyMaxParallelization == 0
end

-- Why no wait would let the call's cost fit, if none would.
local function too_costly(ticket)
  local rates = require('rates')
  for _, rate in ipairs(spec.rates or {}) do
    if rates.cost_in(ticket, rate) > rate.limit then return 'too_heavy' end
  end
  for _, rate in ipairs(rates.rates_of_key(ticket)) do
    if rates.cost_in(ticket, rate) > rate.limit then return 'key_too_heavy' end
  end
end

-- Why a call can never fit, if it cannot.
local function never_fits(ticket)
  if spec.observe then return nil end
  local fits_pool, fits_key = can_fit(ticket, 0, 0)
  if not (fits_pool and fits_key) then return fits_pool and 'key_too_heavy' or 'too_heavy' end
  local reason = ticket.cost and spec.rateNames and too_costly(ticket)
  if reason then return reason end
  if ticket.enclosing then
    fits_pool, fits_key = can_fit(ticket, ticket.enclosing, ticket.key_enclosing)
  end
  return not (fits_pool and fits_key) and 'nested' or nil
end

-- The fields of the nested waiters, in order, and their tickets.
local function nested_waiters()
  local records = require('records')
  local fields, tickets = {}, {}
  local found = require('index').first(NESTED, MOST_NESTED_WAITERS)
  for position, member in ipairs(found) do
    fields[position] = members.field_of(member)
    tickets[position] = records.fetch(fields[position])
  end
  return fields, tickets
end

-- Plays the queue forward, with every other holder gone. Each waiter that gets its turn ends, and gives back
-- what encloses it. When none can, the newest is turned away. Returns the positions of those.
local function find_deadlocked(tickets)
  local blocked, blocked_by_key, left, deadlocked = 0, {}, {}, {}

  local function count_enclosing(ticket, sign)
    blocked = blocked + sign * ticket.enclosing
    for key, slots in pairs(ticket.enclosing_keys or {}) do
      blocked_by_key[key] = (blocked_by_key[key] or 0) + sign * slots
    end
  end

  local function next_to_run()
    local full_keys = {}
    for turn, position in ipairs(left) do
      local key = tickets[position].key
      local fits_pool, fits_key = can_fit(tickets[position], blocked, key and blocked_by_key[key] or 0)
      if fits_key and not (key and full_keys[key]) then return fits_pool and turn end
      full_keys[key] = true
    end
  end

  local function newest()
    local found = 1
    for turn, position in ipairs(left) do
      if tickets[position].order > tickets[left[found]].order then found = turn end
    end
    return found
  end

  for position, ticket in ipairs(tickets) do
    left[position] = position
    count_enclosing(ticket, ADD)
  end
  while left[1] do
    local turn = next_to_run()
    local position = table.remove(left, turn or newest())
    if not turn then deadlocked[#deadlocked + 1] = position end
    count_enclosing(tickets[position], REMOVE)
  end
  return deadlocked
end

-- The ticket has its order and its nested priority already.
local function would_deadlock(ticket)
  local _, tickets = nested_waiters()
  local position = #tickets + 1
  while position > 1 and tickets[position - 1].priority > ticket.priority do
    position = position - 1
  end
  table.insert(tickets, position, ticket)
  return #tickets > MOST_NESTED_WAITERS or find_deadlocked(tickets)[1] ~= nil
end

-- After an edit or a restatement.
local function break_deadlocks()
  if spec.observe then return end
  local fields, tickets = nested_waiters()
  for _, position in ipairs(find_deadlocked(tickets)) do
    require('notices').dismiss(fields[position], 'nested')
  end
end

return { never_fits = never_fits, would_deadlock = would_deadlock, break_deadlocks = break_deadlocks }
