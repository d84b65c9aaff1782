-- Tickets: one record for each call that holds, waits, or has yet to hear that it was ended.
-- Its `born` is the number of the batch that brought it, which tells it from others that have had its index.
-- A ticket is changed in place and never rebuilt, so it keeps the fields that this version does not know.

-- What has the fields that limit this key: its override, or the spec.
local function limits_of(key)
  return spec.keyOverrides and require('overrides').of(key) or spec
end

-- Whether a rate or a pause may hold calls back, beside the limits on slots.
local function is_timed()
  return spec.rateNames or totals.pausing
end

-- Whether the ticket fits beside this much use: in the pool, and within its key.
local function fits(ticket, in_use, key_in_use)
  local key_limit = ticket.key and limits_of(ticket.key).keyMaxParallelization
  -- An adaptive limit must stop no call for good. So one that is heavier runs alone, and a nested one passes it.
  local limit = spec.ceiling and (in_use == 0 or ticket.enclosing) and spec.ceiling or spec.maxParallelization
  return in_use + ticket.weight <= limit, not key_limit or key_in_use + ticket.weight <= key_limit
end

-- Stores a ticket and adds it to every count and index (`sign` is ADD), or undoes all that (REMOVE).
local function account(session, field, ticket, sign)
  changes[field] = sign == ADD and ticket
  if session ~= caller then changes[session.field] = session end
  session.tickets = session.tickets + sign
  -- It is taken off the key that it was counted under, even if the order has been edited since.
  if sign == ADD and (spec.fair or ticket.fair_key) then
    ticket.fair_key = spec.fair and not ticket.key and NO_KEY or nil
  end
  local slots, places, key = 0, 0, ticket.key or ticket.fair_key
  if ticket.state == 'holding' then
    slots = sign * ticket.weight
    local in_use = totals.in_use + slots
    totals.in_use, session.in_use = in_use, session.in_use + slots
    if in_use > totals.peak then totals.peak = in_use end
  elseif ticket.state == 'waiting' then
    places = sign
    require('queue').account(field, ticket, sign)
  end
  if key then require('keys').account(key, slots, places) end
  if ticket.job then require('jobs').account(ticket, sign) end
end

-- Lets a call run. The ticket is a new one, or was just taken out of the queue.
local function grant(session, field, ticket)
  -- An offer is counted when it is confirmed, so that no counter has to go back.
  local counters = ticket.offered and session.offers or totals
  counters.admitted = counters.admitted + 1
  if now > ticket.since then counters.waited = counters.waited + now - ticket.since end
  ticket.state, ticket.since = 'holding', now
  account(session, field, ticket, ADD)
end
