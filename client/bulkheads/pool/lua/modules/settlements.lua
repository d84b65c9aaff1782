-- Correcting the estimate that a call was charged.
local rates = require('rates')

-- Charges the difference between what a call was thought to cost and what it did.
local function settle_cost(ticket, real)
  -- Only what is known to be on the meters can be given back.
  local may_refund = ticket.spent and ticket.spent >= (totals.refunds_from or 0)
  local function difference(_, rate)
    local amount = real[rate.name] and real[rate.name] - rates.cost_in(ticket, rate) or 0
    return (amount > 0 or may_refund) and amount or 0
  end

  -- A call that ran over the limits of an observing pool was never charged.
  if ticket.spent or not spec.observe then rates.charge(ticket, difference) end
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

return { settle_cost = settle_cost, settle_holder = settle_holder }
