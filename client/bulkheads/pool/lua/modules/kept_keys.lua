-- An idle key keeps its record while something in it still matters: its meters, its pause or its turn.
-- The index lists it under KEPT, by when to look again. None is due before `totals.sweep_due`, in microseconds.
local index, members = require('index'), require('time_members')

local function schedule(key, use)
  use.review = members.write_timer(KEPT, use.kept, key)
  index.change(ADD, use.review)
  totals.sweep_due = math.min(totals.sweep_due or use.kept, use.kept)
end

-- Keeping it longer leaves the index alone; the sweep looks at `use.kept`.
local function keep(key, use, until_then)
  if until_then <= (use.kept or microseconds) then return end
  use.kept = until_then
  if not use.review then schedule(key, use) end
end

-- Looks at so many keys at most, and returns how many it did.
local function sweep(most)
  local keys, found = require('keys'), index.first(KEPT, most + 1)
  totals.sweep_due, changes.totals = nil, totals
  for position, member in ipairs(found) do
    local due, key = members.read_timer(member)
    if due > microseconds or position > most then
      totals.sweep_due = math.min(totals.sweep_due or due, due)
      return position - 1
    end
    index.change(REMOVE, member)
    -- Version 0.1 deletes the record of an idle key, whatever is in it.
    local use = keys.use_of(key)
    if use.review == member then
      if use.kept > microseconds then
        schedule(key, use)
      else
        use.kept, use.review = nil, nil
      end
      -- A key that waits forgets nothing, so its waiters need not be looked at.
      if use.queued > 0 then
        keys.open(key)
      else
        keys.account(key, 0, 0)
      end
    end
  end
  return #found
end

return { keep = keep, sweep = sweep }
