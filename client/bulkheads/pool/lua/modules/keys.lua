-- Each key's use and waiters. An idle key has no record, unless modules/kept_keys.lua keeps it.
local records = require('records')

local unused = { in_use = 0, queued = 0 }

-- Do not change the result.
local function use_of(key)
  return records.fetch('k:' .. key) or unused
end

-- The key's record, to be changed. `account` must follow.
local function open(key)
  local field = 'k:' .. key
  local use = records.fetch(field) or { in_use = 0, queued = 0 }
  changes[field] = use
  return use
end

-- Returns the place of the key's first waiter, if the key lets it start. If only time stands in its way, returns
-- nil, the waiter's field and that time.
local function first_waiter(key, use)
  local members = require('members')
  local first = require('index').first(members.key_prefix(key), '1')[1]
  if not first then return nil end
  local field = members.field_of(first)
  local ticket = records.fetch(field)
  local _, fits_key = fits(ticket, 0, use.in_use)
  if not fits_key then return nil end
  local ready = ticket.key and is_timed() and require('timing').in_key(ticket, use, true)
  -- An edit's recheck turns away one that can never start.
  if ready == math.huge then return nil end
  if ready and ready > microseconds then return nil, field, ready end
  return members.place_of(first)
end

-- Changes a key's counts, and with them which of its waiters is eligible.
local function account_key(key, slots, places)
  local use, place, held_field, ready = open(key), nil, nil, nil
  use.in_use, use.queued = use.in_use + slots, use.queued + places
  if use.queued > 0 then
    place, held_field, ready = first_waiter(key, use)
  end
  if ready or use.held then require('held_keys').list(use, held_field, ready) end
  local head = place and ELIGIBLE .. place
  if use.turn or spec.fair and use.queued > 0 then head = require('fair_share').list(key, use, place, places) end
  if head ~= use.head then
    totals.eligible = totals.eligible + (head and 1 or 0) - (use.head and 1 or 0)
    use.head = require('index').replace(use.head, head)
  end
  if not (use.in_use > 0 or use.queued > 0 or use.kept) then changes['k:' .. key] = false end
end

return { use_of = use_of, open = open, account = account_key }
