-- The arithmetic of one rate. A meter is what was spent of it, by the pool or by one key. Times are microseconds.
-- local/meters.py has the same arithmetic.
--
-- A start must fit two things:
--   The window is the guarantee. It lists what started in the last `per`, as pairs of a time and a cost.
--     Starts that are close together share a pair, which has the time of the last, so the list stays short.
--     The newest pair is `newest` and `newest_cost`. Few calls need the others, which modules/windows.lua keeps.
--   The pace spreads starts out. It is a leaky bucket: `debt` was in it at `at`, and it holds `burst`.
-- The pace alone could give the guarantee only by wasting a whole burst in each period, and not at all once
-- `settle` gives back what an earlier window had spent.
local max, min = math.max, math.min

local PAIRS_IN_A_WINDOW = 120
-- The default burst is this part of the limit. The pace leaves that much room, so the window is seldom full.
local BURSTS_IN_A_LIMIT = 20

-- Returns the burst, the time in which one unit leaks, and the part of the burst that the pace has no room for.
-- The rate keeps them for the rest of the script.
local function pace_of(rate)
  if not rate.pace then
    local usual_burst = max(1, math.floor(rate.limit / BURSTS_IN_A_LIMIT))
    local burst = rate.burst or usual_burst
    local room = min(burst, usual_burst)
    rate.pace = { burst, rate.per * 1000 / (rate.limit - room + 1), burst - room }
  end
  local pace = rate.pace
  return pace[1], pace[2], pace[3]
end

-- How long after now the bucket has leaked dry. A pause leaves room in it for one unit.
local function time_to_rest(meter, rate, pause_end, burst, interval)
  local by_debt = meter and meter.at - microseconds + min(meter.debt * interval, rate.per * 1000) or -microseconds
  return max(by_debt, pause_end - microseconds + (burst - 1) * interval)
end

-- When a call of this cost may start. `pause_end` is that of the last pause, or 0. `meter` may be nil.
local function ready_at(meter, rate, cost, pause_end, is_waiter)
  local burst, interval, excess = pace_of(rate)
  -- A cost above the burst waits for a dry bucket.
  local head_start = burst > cost and (burst - cost) * interval or 0
  local wait = time_to_rest(meter, rate, pause_end, burst, interval) - head_start
  -- What Redis lost may have been all that the rate allowed.
  if totals.lost then
    wait = max(wait, totals.lost - microseconds + min((burst + excess) * interval - head_start, rate.per * 1000))
  end
  local ready, over = microseconds + math.ceil(wait), meter and meter.used + cost - rate.limit or 0
  return over > 0 and max(ready, require('windows').room_at(meter, rate, over, is_waiter)) or ready
end

-- Returns the meter, which is a new one if there was none. `window_field` is as in modules/windows.lua.
local function spend(meter, rate, cost, pause_end, window_field)
  meter = meter or { debt = 0, at = 0, opened = 0, used = 0, spent = 0, refunded = 0, window_field = window_field }
  local burst, interval, excess = pace_of(rate)
  local per, lost = rate.per * 1000, totals.lost
  local left = time_to_rest(meter, rate, pause_end, burst, interval)
  if lost and microseconds < lost + per then left = max(left, lost - microseconds + (burst + excess) * interval) end
  meter.debt, meter.at = (left > 0 and left / interval or 0) + cost, microseconds
  meter.used, meter.spent = meter.used + cost, meter.spent + cost

  if (microseconds - meter.opened) * PAIRS_IN_A_WINDOW < per then
    meter.newest, meter.newest_cost = max(meter.newest, microseconds), meter.newest_cost + cost
  else
    require('windows').open_pair(meter, rate, cost)
  end
  return meter
end

return { ready_at = ready_at, spend = spend }
