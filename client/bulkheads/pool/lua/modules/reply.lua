-- The full reply to a process. pool/messages.py decodes it.

-- When the process should call again for the pool's sake, in milliseconds, or -1. Redis has no timers.
local function call_again()
  if budget <= 0 then return 0 end
  local due = next_call_due()
  return due and due >= now and due - now + 1 or -1
end

-- How many calls want slots. Those that do not queue cannot be counted, so any sign of them counts as one.
local function wanting()
  local was_refused = totals.refused and now - totals.refused <= RENEWAL_INTERVAL
  local would_be_refused = totals.in_use >= spec.maxParallelization and totals.queued >= spec.maxQueueing
  return totals.queued + ((was_refused or would_be_refused) and 1 or 0)
end

-- `own` lists the script's own values. The last three are only for a process whose copy of the limits is old.
local function build(knows_limits, own)
  local notices = loaded.notices and loaded.notices.for_caller() or ''
  local held_for = loaded.timed_queue and loaded.timed_queue.held_for() or 0
  local values = { caller.hints, call_again(), wanting(), held_for, notices, own }
  if not knows_limits then
    values[7], values[8], values[9] = totals.revision, spec.lease, spec_json
  end
  return values
end

return { build = build }
