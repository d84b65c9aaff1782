-- The arithmetic of one rate. A meter is what was spent of it, by the pool or by one key. Times are microseconds.
-- local/meters.py has the same arithmetic.
--
-- A start must fit two things:
--   The window is the guarantee. It lists what started in the last `per`, as pairs of a time and a cost.
--     Starts that are close together share a pair, which has the time of the last, so the list stays short.
--     The newest pair is `newest` and `newest_cost`. The others are packed in `older`, which few calls read.
--   The pace spreads starts out. It is a leaky bucket: `debt` was in it at `at`, and it holds `burst`.
-- The pace alone could give the guarantee only by wasting a whole burst in each period, and not at all once
-- `settle` gives back what an earlier window had spent.

local PAIRS_IN_A_WINDOW = 120
local PAIR_FORMAT = '<dd'
local PAIR_SIZE = 16
-- The default burst is this part of the limit. The pace leaves that much room, so the window is seldom full.
local BURSTS_IN_A_LIMIT = 20
-- Calls reach their dependency with different delays. So a full window opens a little late for a waiter.
local MARGINS_IN_A_PERIOD = 64
local LONGEST_MARGIN = 1000000

local unused = { debt = 0, at = 0, used = 0 }

local function window_of(meter)
  return meter.older and meter.older .. struct.pack(PAIR_FORMAT, meter.newest, meter.newest_cost) or ''
end

local function margin_of(rate)
  return math.min(math.floor(rate.per * 1000 / MARGINS_IN_A_PERIOD), LONGEST_MARGIN)
end

-- Returns the burst, the time in which one unit leaks, and the part of the burst that the pace has no room for.
local function pace_of(rate)
  local usual_burst = math.max(1, math.floor(rate.limit / BURSTS_IN_A_LIMIT))
  local burst = rate.burst or usual_burst
  local room = math.min(burst, usual_burst)
  return burst, rate.per * 1000 / (rate.limit - room + 1), burst - room
end

-- How long after now the bucket has leaked dry. A pause leaves room in it for one unit.
local function time_to_rest(meter, rate, pause_end, burst, interval)
  local by_debt = meter.at - microseconds + math.min(meter.debt * interval, rate.per * 1000)
  return math.max(by_debt, pause_end - microseconds + (burst - 1) * interval)
end

-- When a call of this cost may start. `pause_end` is that of the last pause, or 0.
local function ready_at(meter, rate, cost, pause_end, is_waiter)
  meter = meter or unused
  local burst, interval, excess = pace_of(rate)
  local per, lost = rate.per * 1000, totals.lost
  -- A cost above the burst waits for a dry bucket.
  local head_start = math.max(burst - cost, 0) * interval
  local wait = time_to_rest(meter, rate, pause_end, burst, interval) - head_start
  -- What Redis lost may have been all that the rate allowed.
  if lost then wait = math.max(wait, lost - microseconds + math.min((burst + excess) * interval - head_start, per)) end
  local ready = microseconds + math.ceil(wait)

  local over = meter.used + cost - rate.limit
  local window = over > 0 and window_of(meter) or ''
  for position = 1, #window, PAIR_SIZE do
    local time, spent = struct.unpack(PAIR_FORMAT, window, position)
    over = over - spent
    if over <= 0 then return math.max(ready, time + per + (is_waiter and margin_of(rate) or 0)) end
  end
  return ready
end

-- When nothing is left of what a meter spends now.
local function rested_at(rate)
  return microseconds + rate.per * 1000 + margin_of(rate)
end

-- Returns the meter, which is a new one if there was none.
local function spend(meter, rate, cost, pause_end)
  meter = meter or { debt = 0, at = 0, opened = 0, used = 0, spent = 0, refunded = 0 }
  local burst, interval, excess = pace_of(rate)
  local per, lost = rate.per * 1000, totals.lost
  local left = time_to_rest(meter, rate, pause_end, burst, interval)
  if lost and microseconds < lost + per then
    left = math.max(left, lost - microseconds + (burst + excess) * interval)
  end
  meter.debt, meter.at = math.max(left, 0) / interval + cost, microseconds
  meter.used, meter.spent = meter.used + cost, meter.spent + cost

  if (microseconds - meter.opened) * PAIRS_IN_A_WINDOW < per then
    meter.newest, meter.newest_cost = math.max(meter.newest, microseconds), meter.newest_cost + cost
    return meter
  end
  local window, first = window_of(meter), 1
  while first < #window do
    local time, spent = struct.unpack(PAIR_FORMAT, window, first)
    if time + per + margin_of(rate) > microseconds then break end
    first, meter.used = first + PAIR_SIZE, meter.used - spent
  end
  meter.older, meter.opened, meter.newest, meter.newest_cost = window:sub(first), microseconds, microseconds, cost
  return meter
end

-- Gives back part of what a call spent at `started`, unless that has left the window.
local function refund(meter, rate, cost, started)
  if not meter or started > meter.newest or started + rate.per * 1000 <= microseconds then return end
  -- Its pair is the first that is not before it, and is usually near the end.
  local older, before = meter.older, #meter.older
  while before > 0 and struct.unpack(PAIR_FORMAT, older, before - PAIR_SIZE + 1) >= started do
    before = before - PAIR_SIZE
  end
  if before == #older then
    cost = math.min(cost, meter.newest_cost)
    meter.newest_cost = meter.newest_cost - cost
  else
    local time, spent, after = struct.unpack(PAIR_FORMAT, older, before + 1)
    cost = math.min(cost, spent)
    meter.older = older:sub(1, before) .. struct.pack(PAIR_FORMAT, time, spent - cost) .. older:sub(after)
  end
  meter.used, meter.debt, meter.refunded = meter.used - cost, math.max(meter.debt - cost, 0), meter.refunded + cost
end

local function describe(meter, rate)
  meter = meter or unused
  local used, window = 0, window_of(meter)
  for position = 1, #window, PAIR_SIZE do
    local time, spent = struct.unpack(PAIR_FORMAT, window, position)
    if time + rate.per * 1000 > microseconds then used = used + spent end
  end
  return { used = used, spent = meter.spent or 0, refunded = meter.refunded or 0 }
end

return { ready_at = ready_at, rested_at = rested_at, spend = spend, refund = refund, describe = describe }
