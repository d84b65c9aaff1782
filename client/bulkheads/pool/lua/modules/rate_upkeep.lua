-- What rates need only now and then: after a loss or an edit, and for an inspection.
local records = require('records')

-- Redis may have lost starts. Those that an old primary still admits end with the recovery.
local function doubt_past(until_ms)
  totals.lost, totals.refunds_from = until_ms * 1000, microseconds
end

-- After an edit.
local function forget_removed()
  local owner, kept = records.fetch('rates'), {}
  for _, rate in ipairs(spec.rates or {}) do
    kept[rate.name] = owner and owner.meters[rate.name] or nil
  end
  for name, meter in pairs(owner and owner.meters or {}) do
    if not kept[name] then changes[meter.window_field] = false end
  end
  changes.rates = next(kept) ~= nil and { meters = kept }
end

local function describe()
  local owner, described = records.fetch('rates'), {}
  for _, rate in ipairs(spec.rates) do
    local meter = owner and owner.meters[rate.name] or { spent = 0, refunded = 0 }
    local used = require('windows').used_now(meter, rate)
    described[rate.name] = { used = used, spent = meter.spent, refunded = meter.refunded }
  end
  return described
end

return { doubt_past = doubt_past, forget_removed = forget_removed, describe = describe }
