-- The arithmetic of one rate. A meter is what was spent of it, by the pool or by one key. Times are microseconds.
-- local/meters.py has the same arithmetic.
--
-- A start must fit two things:
--   The window is the guarantee. It lists what started in the last `per`, as pairs of a time and a cost.
--     Starts that are close together share a pair, which has the time of the last, so the list stays short.
--   The pace spreads starts out. It is a leaky bucket: `debt` was in it at `at`, and it holds `burst`.
-- The pace alone could give the guarantee only by wasting a whole burst in each period, and not at all once
-- `settle` gives back what an earlier window had spent.

local PAIRS_IN_A_WINDOW = 40
-- The default burst is this part of the limit. The pace leaves that much room, so the window is seldom full.
local BURSTS_IN_A_LIMIT = 20
-- Calls reach their dependency with different delays. So a full window opens a little late for a waiter.
local MARGINS_IN_A_PERIOD = 64
local LONGEST_MARGIN = 1000000

local unused = { debt = 0, at = 0, opened = 0, used = 0, window = {} }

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

  local window, over, position = meter.window, meter.used + cost - rate.limit, 1
  while over > 0 and window[position] do
    over = over - window[position + 1]
    if over <= 0 then ready = math.max(ready, window[position] + per + (is_waiter and margin_of(rate) or 0)) end
    position = position + 2
  end
  return ready
end

-- When nothing is left of what a meter spends now.
local function rested_at(rate)
  return microseconds + rate.per * 1000 + margin_of(rate)
end

-- Returns the meter, which is a new one if there was none.
local function spend(meter, rate, cost, pause_end)
  meter = meter or { debt = 0, at = 0, opened = 0, used = 0, window = {}, spent = 0, refunded = 0 }
  local burst, interval, excess = pace_of(rate)
  local per, lost, window = rate.per * 1000, totals.lost, meter.window
  local left = time_to_rest(meter, rate, pause_end, burst, interval)
  if lost and microseconds < lost + per then
    left = math.max(left, lost - microseconds + (burst + excess) * interval)
  end
  meter.debt, meter.at = math.max(left, 0) / interval + cost, microseconds
  meter.used, meter.spent = meter.used + cost, meter.spent + cost

  while window[1] and window[1] + per + margin_of(rate) <= microseconds do
    table.remove(window, 1)
    meter.used = meter.used - table.remove(window, 1)
  end
  local last = #window
  if last > 0 and (microseconds - meter.opened) * PAIRS_IN_A_WINDOW < per then
    window[last - 1], window[last] = math.max(window[last - 1], microseconds), window[last] + cost
  else
    window[last + 1], window[last + 2], meter.opened = microseconds, cost, microseconds
  end
  return meter
end

-- Gives back part of what a call spent at `started`, unless that has left the window.
local function refund(meter, rate, cost, started)
  if not meter or started + rate.per * 1000 <= microseconds then return end
  local window = meter.window
  for position = 1, #window, 2 do
    if window[position] >= started then
      cost = math.min(cost, window[position + 1])
      window[position + 1], meter.used = window[position + 1] - cost, meter.used - cost
      meter.debt, meter.refunded = math.max(meter.debt - cost, 0), meter.refunded + cost
      return
    end
  end
end

local function describe(meter, rate)
  meter = meter or unused
  local used, window = 0, meter.window
  for position = 1, #window, 2 do
    if window[position] + rate.per * 1000 > microseconds then used = used + window[position + 1] end
  end
  return { used = used, spent = meter.spent or 0, refunded = meter.refunded or 0 }
end

return { ready_at = ready_at, rested_at = rested_at, spend = spend, refund = refund, describe = describe }
