-- Each key's use and waiters. An idle key has no record.
local records = require('records')

local unused = { in_use = 0, queued = 0 }

-- Do not change the result.
local function use_of(key)
  return records.fetch('k:' .. key) or unused
end

-- The member that lists the key's first waiter as eligible, if the key has room for it.
local function eligible_member(key, use)
  local members = require('members')
  local first = require('index').first(members.key_prefix(key), '1')[1]
  if not first then return nil end
  local _, fits_key = fits(records.fetch(members.field_of(first)), 0, use.in_use)
  return fits_key and ELIGIBLE .. members.place_of(first) or nil
end

-- Changes a key's counts, and with them which of its waiters is eligible.
local function account_key(key, slots, places)
  local field = 'k:' .. key
  local use = records.fetch(field) or { in_use = 0, queued = 0 }
  use.in_use, use.queued = use.in_use + slots, use.queued + places
  local head = use.queued > 0 and eligible_member(key, use) or nil
  if head ~= use.head then
    if use.head then require('index').change(REMOVE, use.head) end
    if head then require('index').change(ADD, head) end
    totals.eligible = totals.eligible + (head and 1 or 0) - (use.head and 1 or 0)
    use.head = head
  end
  changes[field] = (use.in_use > 0 or use.queued > 0) and use
end

return { use_of = use_of, account = account_key }
