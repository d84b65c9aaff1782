-- A meter's window, which modules/meters.lua describes. Times are microseconds.
--
-- All pairs but the newest are packed in a string. A key's meter has it as `older`. The pool's meters are read at
-- every start, and so keep it in a record of its own, which their `window_field` names.

local PAIR_FORMAT = '<dd'
local PAIR_SIZE = 16
-- Calls reach their dependency with different delays. So a full window opens a little late for a waiter.
local MARGINS_IN_A_PERIOD = 64
local LONGEST_MARGIN = 1000000

local function read_older(meter)
  return meter.window_field and require('records').fetch(meter.window_field) or meter.older or ''
end

local function write_older(meter, older)
  if meter.window_field then
    changes[meter.window_field] = older
  else
    meter.older = older
  end
end

local function window_of(meter)
  return meter.newest and read_older(meter) .. struct.pack(PAIR_FORMAT, meter.newest, meter.newest_cost) or ''
end

local function margin_of(rate)
  return math.min(math.floor(rate.per * 1000 / MARGINS_IN_A_PERIOD), LONGEST_MARGIN)
end

-- When so much cost has left the window.
local function room_at(meter, rate, needed, is_waiter)
  local window = window_of(meter)
  for position = 1, #window, PAIR_SIZE do
    local time, spent = struct.unpack(PAIR_FORMAT, window, position)
    needed = needed - spent
    if needed <= 0 then return time + rate.per * 1000 + (is_waiter and margin_of(rate) or 0) end
  end
  return 0
end

-- When nothing is left of what a meter spends now.
local function rested_at(rate)
  return microseconds + rate.per * 1000 + margin_of(rate)
end

-- Begins a pair with this cost, and drops those that have left the window.
local function open_pair(meter, rate, cost)
  local window, first, kept_for = window_of(meter), 1, rate.per * 1000 + margin_of(rate)
  while first < #window do
    local time, spent = struct.unpack(PAIR_FORMAT, window, first)
    if time + kept_for > microseconds then break end
    first, meter.used = first + PAIR_SIZE, meter.used - spent
  end
  write_older(meter, window:sub(first))
  meter.opened, meter.newest, meter.newest_cost = microseconds, microseconds, cost
end

-- Gives back part of what a call spent at `started`, unless that has left the window.
local function refund(meter, rate, cost, started)
  if not meter or started > meter.newest or started + rate.per * 1000 <= microseconds then return end
  -- Its pair is the first that is not before it, and is usually near the end.
  local older = read_older(meter)
  local before = #older
  while before > 0 and struct.unpack(PAIR_FORMAT, older, before - PAIR_SIZE + 1) >= started do
    before = before - PAIR_SIZE
  end
  if before == #older then
    cost = math.min(cost, meter.newest_cost)
    meter.newest_cost = meter.newest_cost - cost
  else
    local time, spent, after = struct.unpack(PAIR_FORMAT, older, before + 1)
    cost = math.min(cost, spent)
    write_older(meter, older:sub(1, before) .. struct.pack(PAIR_FORMAT, time, spent - cost) .. older:sub(after))
  end
  meter.used, meter.debt, meter.refunded = meter.used - cost, math.max(meter.debt - cost, 0), meter.refunded + cost
end

-- The cost that started in the last `per`.
local function used_now(meter, rate)
  local used, window = 0, window_of(meter)
  for position = 1, #window, PAIR_SIZE do
    local time, spent = struct.unpack(PAIR_FORMAT, window, position)
    if time + rate.per * 1000 > microseconds then used = used + spent end
  end
  return used
end

return { room_at = room_at, rested_at = rested_at, open_pair = open_pair, refund = refund, used_now = used_now }
