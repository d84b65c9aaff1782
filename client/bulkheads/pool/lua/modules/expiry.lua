-- Limits that end by themselves, as an override's must even if no operator is running then.
-- `totals.expires` says when, and the record 'expiry' has the spec and the origin that follow.

-- The operator goes first if it can: it may know of a later change.
local LEFT_TO_THE_OPERATOR = 500

-- Call it after each write of the limits. With no delay, they last.
local function set(delay, next_spec, next_origin)
  totals.expires = delay and now + delay + LEFT_TO_THE_OPERATOR
  changes.expiry = delay ~= nil and { revision = totals.revision, spec = next_spec, origin = next_origin }
end

-- Returns whether the limits have changed.
local function apply()
  local expiry = require('records').fetch('expiry')
  totals.expires, changes.expiry = nil, false
  -- Version 0.1 may have written other limits since, and would have left the record.
  if expiry and expiry.revision == totals.revision then
    spec_json, totals.revision = expiry.spec, math.max(now, totals.revision + 1)
    call('HSET', STATE, 'spec', spec_json, 'origin', expiry.origin)
    return true
  end
end

return { set = set, apply = apply }
