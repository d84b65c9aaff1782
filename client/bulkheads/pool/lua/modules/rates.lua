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

-- Why no wait would let the call fit, if none would.
local function too_costly(ticket)
  for _, rate in ipairs(spec.rates or none) do
    if cost_in(ticket, rate) > rate.limit then return 'too_heavy' end
  end
  for _, rate in ipairs(rates_of_key(ticket)) do
    if cost_in(ticket, rate) > rate.limit then return 'key_too_heavy' end
  end
end

-- Returns when the call fits all of these rates, and the name of the one that it waits longest for.
local function ready_in(rates, owner, ticket, pause_end, is_waiter)
  local owned, latest, name = owner and owner.meters or none, 0, nil
  for _, rate in ipairs(rates) do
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
local function charge_owner(rates, owner, ticket, amount_in, pause_end)
  owner.meters = owner.meters or {}
  local rested = 0
  for _, rate in ipairs(rates) do
    local meter, amount = owner.meters[rate.name], amount_in(ticket, rate)
    if amount > 0 then
      owner.meters[rate.name] = meters.spend(meter, rate, amount, pause_end)
      rested = math.max(rested, meters.rested_at(rate))
    elseif amount < 0 then
      meters.refund(meter, rate, -amount, ticket.spent)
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

-- Charges the difference between what a call was thought to cost and what it did.
local function settle_cost(ticket, real)
  -- Only what is known to be on the meters can be given back.
  local may_refund = ticket.spent and ticket.spent >= (totals.refunds_from or 0)
  local function difference(_, rate)
    local amount = real[rate.name] and real[rate.name] - cost_in(ticket, rate) or 0
    return (amount > 0 or may_refund) and amount or 0
  end

  -- A call that ran over the limits of an observing pool was never charged.
  if ticket.spent or not spec.observe then charge(ticket, difference) end
  if spec.fair then require('fair_share').settle_turn(ticket, real) end
  local key = ticket.key or spec.fair and NO_KEY
  if key then require('keys').account(key, 0, 0) end
end

-- The ticket then has its real cost, so a settlement that comes again changes nothing.
local function settle_holder(field, ticket, real)
  settle_cost(ticket, real)
  ticket.cost, changes[field] = ticket.cost or {}, ticket
  for name, amount in pairs(real) do
    ticket.cost[name] = amount
  end
end

-- Redis may have lost starts. Those that an old primary still admits end with the recovery.
local function doubt_past(until_ms)
  totals.lost, totals.refunds_from = until_ms * 1000, microseconds
end

-- After an edit.
local function forget_removed()
  local owner, kept = records.fetch('rates'), {}
  for _, rate in ipairs(spec.rates or none) do
    kept[rate.name] = owner and owner.meters[rate.name] or nil
  end
  changes.rates = next(kept) ~= nil and { meters = kept }
end

local function describe()
  local owner, described = records.fetch('rates'), {}
  for _, rate in ipairs(spec.rates) do
    described[rate.name] = meters.describe(owner and owner.meters[rate.name], rate)
  end
  return described
end

return {
  too_costly = too_costly,
  pool_ready_at = pool_ready_at,
  key_ready_at = key_ready_at,
  spend = spend,
  settle_cost = settle_cost,
  settle_holder = settle_holder,
  doubt_past = doubt_past,
  forget_removed = forget_removed,
  describe = describe,
}
