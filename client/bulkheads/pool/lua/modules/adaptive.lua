-- The limit that the operator picks, and the figures that it picks it from.
--
-- `totals.adapted` is that limit, and `totals.filled` is when a call last lacked a slot under it.
-- The record 'adaptive' has the operator's `state`, which no script reads; when that was `decided`; and the
-- `work` that processes have reported since.
local records = require('records')

local function read()
  return records.fetch('adaptive') or { decided = 0, work = {} }
end

-- `sign` is ADD or REMOVE.
local function add_work(work, sign)
  local record = read()
  for name, amount in pairs(work) do
    record.work[name] = (record.work[name] or 0) + sign * amount
  end
  changes.adaptive = record
  return record
end

local function describe()
  local record = read()
  return {
    limit = spec.maxParallelization,
    state = record.state,
    decided = record.decided,
    now = now,
    was_full = (totals.filled or -1) >= record.decided,
    was_paused = require('pauses').end_of(totals) / 1000 > record.decided,
    work = record.work,
  }
end

-- A nested call need only fit the ceiling, since its caller already holds slots. It is first in the queue.
local function room_for_nested_waiters()
  return require('index').first(NESTED, '1')[1] and spec.ceiling - totals.in_use or 0
end

return { read = read, add_work = add_work, describe = describe, room_for_nested_waiters = room_for_nested_waiters }
