-- What becomes of a call that may not simply run: it waits, is rejected, or is asked to come later.
local index, members = require('index'), require('members')

local no_key = { in_use = 0, queued = 0 }

local function use_of_key(ticket)
  local key = ticket.key or spec.fair and NO_KEY
  return key and require('keys').use_of(key) or no_key
end

-- The member of a waiter that goes before this call, though it fits, if one does.
local function waiter_ahead(ticket)
  local function first_if_ahead(prefix)
    local first = index.first(prefix, '1')[1]
    return members.priority_of(first) >= (ticket.priority or 0) and first
  end

  return totals.eligible > 0 and first_if_ahead(spec.fair and require('fair_share').order() or ELIGIBLE)
    or ticket.key and use_of_key(ticket).queued > 0 and first_if_ahead(members.key_prefix(ticket.key))
end

-- The prefix of the waiters who leave the call no room in the queue, if there is none. Jobs need none.
local function full_queue(ticket, key_use)
  if ticket.job then return nil end
  local key_limit = ticket.key and limits_of(ticket.key).keyMaxQueueing
  if key_limit and key_use.queued >= key_limit then
    local jobs = totals.jobs_due and require('job_lists').count_waiting(ticket.key) or 0
    if math.max(key_use.queued - jobs, 0) >= key_limit then return members.key_prefix(ticket.key) end
  end
  if totals.queued < spec.maxQueueing then return nil end
  local jobs = totals.jobs_due and require('job_lists').count_waiting() or 0
  return math.max(totals.queued - jobs, 0) >= spec.maxQueueing and ALL
end

local function reason_to_shed(ticket, key_use)
  if totals.in_use > (spec.ceiling or spec.maxParallelization) then return 'draining' end
  local key_limit = ticket.key and limits_of(ticket.key).keyMaxParallelization
  return key_limit and key_use.in_use > key_limit and 'key_draining'
end

-- Returns the outcome.
local function hold_back(field, ticket, order)
  local key_use, may_wait = use_of_key(ticket), ticket.may_wait
  -- Only a call with a timeout of its own says whether it may wait.
  if may_wait == nil then may_wait = spec.queueTimeout ~= 0 end
  ticket.may_wait, ticket.priority = nil, ticket.priority or 0
  if ticket.job then order = require('jobs').hold_back(field, ticket, order, may_wait) end

  local hopeless = (ticket.weight > 1 or ticket.enclosing or ticket.cost) and require('nesting').never_fits(ticket)
  if hopeless then return hopeless end
  if spec.ceiling and not fits(ticket, totals.in_use, 0) then totals.filled = now end

  local rivals, displaced, timed_reason, ready = full_queue(ticket, key_use), nil, nil, nil
  if is_timed() then
    timed_reason, ready = require('timed_queue').obstacle_to_arrival(ticket, key_use)
    if ready then require('notices').tell(caller, field, ticket, string.format('held %d', ready - microseconds)) end
  end
  if totals.recovery then
    -- The pool does not know its use yet, so it turns nobody away for that.
    if may_wait and (rivals or ticket.enclosing) then return 'later' end
  else
    local shed = spec.shed and reason_to_shed(ticket, key_use)
    if shed then return shed end
    displaced = rivals and require('no_room').waiter_to_displace(ticket, key_use, rivals)
    if rivals and not displaced then return timed_reason or require('no_room').reason(ticket, key_use) end
  end
  if not may_wait then return timed_reason or ticket.job and require('no_room').reason(ticket, key_use) or 'timeout' end

  ticket.state, ticket.order = 'waiting', order
  if ticket.enclosing then
    ticket.priority = members.nested_priority(ticket)
    if require('nesting').would_deadlock(ticket) then return 'nested' end
  end
  if displaced then require('notices').dismiss(members.field_of(displaced), 'displaced') end
  account(caller, field, ticket, ADD)
  return 'queued'
end

return { waiter_ahead = waiter_ahead, hold_back = hold_back }
