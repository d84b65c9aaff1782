-- What becomes of a call that may not simply run: it waits, is rejected, or is asked to come later.
local index, members = require('index'), require('members')

local no_key = { in_use = 0, queued = 0 }

local function use_of_key(ticket)
  return ticket.key and require('keys').use_of(ticket.key) or no_key
end

-- Whether a waiter goes before this call, though it fits.
local function is_behind(ticket)
  local function is_first_ahead(prefix)
    return members.priority_of(index.first(prefix, '1')[1]) >= (ticket.priority or 0)
  end

  return totals.eligible > 0 and is_first_ahead(ELIGIBLE)
    or use_of_key(ticket).queued > 0 and is_first_ahead(members.key_prefix(ticket.key))
end

-- The prefix of the waiters who leave the call no room in the queue, if there is none.
local function full_queue(ticket, key_use)
  if ticket.key and spec.keyMaxQueueing and key_use.queued >= spec.keyMaxQueueing then
    return members.key_prefix(ticket.key)
  end
  return totals.queued >= spec.maxQueueing and ALL
end

local function reason_to_shed(ticket, key_use)
  if totals.in_use > spec.maxParallelization then return 'draining' end
  local key_limit = ticket.key and spec.keyMaxParallelization
  return key_limit and key_use.in_use > key_limit and 'key_draining'
end

-- It blames the key only for what the key itself uses.
local function reason_for_no_room(ticket, key_use)
  local _, fits_key = fits(ticket, 0, key_use.in_use)
  local has_used_its_places = key_use.queued > 0 and totals.queued < spec.maxQueueing
  return (not fits_key or has_used_its_places) and 'key_full' or 'full'
end

-- Returns the outcome.
local function hold_back(field, ticket, order)
  local key_use, may_wait = use_of_key(ticket), ticket.may_wait
  -- Only a call with a timeout of its own says whether it may wait.
  if may_wait == nil then may_wait = spec.queueTimeout ~= 0 end
  ticket.may_wait, ticket.priority = nil, ticket.priority or 0

  local hopeless = (ticket.weight > 1 or ticket.enclosing) and require('nesting').never_fits(ticket)
  if hopeless then return hopeless end

  local rivals, displaced = full_queue(ticket, key_use), nil
  if totals.recovery then
    -- The pool does not know its use yet, so it turns nobody away for that.
    if may_wait and (rivals or ticket.enclosing) then return 'later' end
  else
    local shed = spec.shed and reason_to_shed(ticket, key_use)
    if shed then return shed end
    if rivals then
      local last = totals.queued > 0 and index.last(rivals)
      if not (last and members.priority_of(last) < ticket.priority) then return reason_for_no_room(ticket, key_use) end
      displaced = members.field_of(last)
    end
  end
  if not may_wait then return 'timeout' end

  ticket.state, ticket.order = 'waiting', order
  if ticket.enclosing then
    ticket.priority = members.nested_priority(ticket)
    if require('nesting').would_deadlock(ticket) then return 'nested' end
  end
  if displaced then require('notices').dismiss(displaced, 'displaced') end
  account(caller, field, ticket, ADD)
  return 'queued'
end

return { is_behind = is_behind, hold_back = hold_back }
