-- What a call costs in the rates of the pool and of its key.
-- An owner of meters is the record 'rates', or a key's record. It has them by name, under `meters`.
local meters, records = require('meters'), require('records')

local none = {}

local function cost_in(ticket, rate)
  return ticket.cost and ticket.cost[rate.name] or 1
end

local function rates_of_key(ticket)
  return ticket.key and limits_of(ticket.key).keyRates or none
end

-- Returns when the call fits all of these rates, and the name of the one that it waits longest for.
local function ready_in(rates, owner, ticket, pause_end, is_waiter)
  local owned, latest, name = owner and owner.meters or none, 0, nil
  for position = 1, #rates do
    local rate = rates[position]
    local cost = cost_in(ticket, rate)
    local ready = cost > rate.limit and math.huge
      or cost > 0 and meters.ready_at(owned[rate.name], rate, cost, pause_end, is_waiter)
    if ready and ready > latest then
      latest, name = ready, rate.name
    end
  end
  return latest, name
end

local function pool_ready_at(ticket, pause_end, is_waiter)
  return ready_in(spec.rates or none, spec.rates and records.fetch('rates'), ticket, pause_end, is_waiter)
end

local function key_ready_at(ticket, use, pause_end, is_waiter)
  return ready_in(rates_of_key(ticket), use, ticket, pause_end, is_waiter)
end

-- `amount_in(ticket, rate)` is what to charge. Below zero, it is given back.
-- For a key, it returns when nothing is left of that charge.
local function charge_owner(rates, owner, ticket, amount_in, pause_end)
  owner.meters = owner.meters or {}
  local rested = 0
  for position = 1, #rates do
    local rate = rates[position]
    local meter, amount = owner.meters[rate.name], amount_in(ticket, rate)
    if amount > 0 then
      local is_of_pool = rates == spec.rates
      local window_field = is_of_pool and not meter and 'window:' .. rate.name or nil
      owner.meters[rate.name] = meters.spend(meter, rate, amount, pause_end, window_field)
      if not is_of_pool then rested = math.max(rested, require('windows').rested_at(rate)) end
    elseif amount < 0 then
      require('windows').refund(meter, rate, -amount, ticket.spent)
    end
  end
  return rested
end

local function charge(ticket, amount_in)
  local pause_end = totals.pause and require('pauses').end_of(totals) or 0
  if spec.rates then
    changes.rates = records.fetch('rates') or {}
    charge_owner(spec.rates, changes.rates, ticket, amount_in, pause_end)
  end
  local rates = rates_of_key(ticket)
  if rates[1] then
    local use = require('keys').open(ticket.key)
    if use.pause then pause_end = math.max(pause_end, require('pauses').end_of(use)) end
    require('kept_keys').keep(ticket.key, use, charge_owner(rates, use, ticket, amount_in, pause_end))
  end
end

-- Call it just before the grant.
local function spend(ticket)
  ticket.spent = microseconds
  charge(ticket, cost_in)
end

return {
  cost_in = cost_in,
  rates_of_key = rates_of_key,
  pool_ready_at = pool_ready_at,
  key_ready_at = key_ready_at,
  charge = charge,
  spend = spend,
}
