-- The full reply to a process. pool/messages.py decodes it.

-- When the process should call again for the pool's sake, in milliseconds, or -1. Redis has no timers.
local function call_again()
  if budget <= 0 then return 0 end
  local due = totals.recovery or totals.queued > 0 and (totals.offers_due or totals.grace)
  return due and due >= now and due - now + 1 or -1
end

-- `first` and `second` are the script's own two values. The last three are only for a process whose copy of
-- the limits is old.
local function build(knows_limits, first, second)
  local notices = loaded.notices and loaded.notices.for_caller() or ''
  local values = { caller.hints, call_again(), totals.queued, notices, first, second }
  if not knows_limits then
    values[7], values[8], values[9] = totals.revision, spec.lease, spec_json
  end
  return values
end

return { build = build }
