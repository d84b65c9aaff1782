-- Pauses that callers ask for. `totals` has the pool's last one, and a key's record has that key's.
-- `totals.pausing` is set until all have ended. Times are microseconds.

local DEFAULT_MAX_PAUSE = 60000

local function longest()
  return (spec.maxPause or DEFAULT_MAX_PAUSE) * 1000
end

-- Lowering maxPause cuts a pause short.
local function end_of(owner)
  local pause = owner.pause
  return pause and math.min(pause.ends, pause.began + longest()) or 0
end

local function milliseconds_left(owner)
  return math.ceil(math.max(end_of(owner) - microseconds, 0) / 1000)
end

-- `key` is false for the whole pool, and `age` is how long ago its caller asked. No pause shortens another.
local function begin(key, age, length)
  local began = microseconds - age
  local ends = began + math.min(length, longest())
  if ends <= math.max(microseconds, end_of(key and require('keys').use_of(key) or totals)) then return end
  local owner = key and require('keys').open(key) or totals
  owner.pause, totals.pausing = { began = began, ends = ends }, math.max(totals.pausing or 0, ends)
  if key then
    -- Its rates resume from empty, so it is remembered until they have rested.
    local longest_period = 0
    for _, rate in ipairs(limits_of(key).keyRates or {}) do
      longest_period = math.max(longest_period, rate.per * 1000)
    end
    require('kept_keys').keep(key, owner, ends + longest_period)
    require('keys').account(key, 0, 0)
  end
end

return { end_of = end_of, milliseconds_left = milliseconds_left, begin = begin }
