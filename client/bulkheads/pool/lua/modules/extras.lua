-- What a batch carries only now and then.

local function apply(given)
  -- How many ticket indexes the process uses. The format calls them `slots`.
  if given.indexes and (caller.tickets == 0 or given.indexes > caller.slots) then caller.slots = given.indexes end
  -- What the process ended by its own clock.
  for reason, count in pairs(given.tallies or {}) do
    require('records').tally(reason, count)
  end
  -- Sessions whose processes it has seen to have ended.
  for _, id in ipairs(given.ended or {}) do
    require('leases').reclaim(id, 'process_ended')
  end
  for _, pause in ipairs(given.pauses or {}) do
    require('pauses').begin(unpack(pause))
  end
  if given.work and spec.ceiling then require('adaptive').add_work(given.work, ADD) end
  for _, deferral in ipairs(given.deferred or {}) do
    require('jobs').defer(unpack(deferral))
  end
  -- What calls really cost. Their releases follow.
  for _, settlement in ipairs(spec.rateNames and given.settled or {}) do
    local field, born, cost = unpack(settlement)
    local ticket = require('records').fetch(field)
    if ticket and ticket.born == born and ticket.state == 'holding' then
      require('settlements').settle_holder(field, ticket, cost)
    end
  end
  -- The same for calls that were released earlier, and so have no tickets.
  for _, settlement in ipairs(spec.rateNames and given.settled_late or {}) do
    local key, estimate, spent, cost = unpack(settlement)
    require('settlements').settle_cost({ key = key, cost = estimate, spent = spent > 0 and spent }, cost)
  end
end

return { apply = apply }
