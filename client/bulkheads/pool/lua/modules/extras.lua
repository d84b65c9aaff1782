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
end

return { apply = apply }
