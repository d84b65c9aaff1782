-- An arrival that finds no room in the queue: whose place it takes, or why it is turned away.
local index, members = require('index'), require('members')

-- The member of the waiter who makes room for the call in a full queue, if one does.
local function waiter_to_displace(ticket, key_use, rivals)
  local last = totals.queued > 0 and index.last(rivals)
  local outranked = last and members.priority_of(last) < ticket.priority and last
  if outranked and totals.jobs_due then outranked = require('jobs').caller_outranked(rivals, ticket) end
  if outranked then return outranked end
  last = last and spec.fair and rivals == ALL and require('fair_share').waiter_to_displace(ticket, key_use.queued)
  return last and not require('records').fetch(members.field_of(last)).job and last
end

-- It blames the key only for what the key itself uses.
local function reason(ticket, key_use)
  local _, fits_key = fits(ticket, 0, key_use.in_use)
  local has_used_its_places = key_use.queued > 0 and totals.queued < spec.maxQueueing and not ticket.job
  return (not fits_key or has_used_its_places) and 'key_full' or 'full'
end

return { waiter_to_displace = waiter_to_displace, reason = reason }
