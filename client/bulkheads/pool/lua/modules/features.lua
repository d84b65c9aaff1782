-- A spec lists in `needs` each limit that format 1 lacks. A script that does not know one must not serve
-- the pool at all, because it would admit calls past that limit.

-- The names of those that these scripts enforce.
local known = { rates = true, fair_share = true, key_overrides = true, adaptive = true }

local function open()
  for _, name in ipairs(type(spec.needs) == 'table' and spec.needs or { spec.needs }) do
    if not known[name] then
      local shown = tostring(name):gsub('[^%w_.-]', '?'):sub(1, 64)
      error({ err = "UNSUPPORTED the pool needs the feature '" .. shown .. "', so upgrade bulkheads here" })
    end
  end
  spec.maxParallelization = spec.size or spec.maxParallelization
  if spec.floor then
    spec.ceiling = spec.size
    spec.maxParallelization = math.min(math.max(totals.adapted or spec.ceiling, spec.floor), spec.ceiling)
  end
end

-- The scripts of version 0.1 do not read `needs`. Without `totals.minute` they fail before they write anything,
-- and their callers are refused as misconfigured. A pool that only seemed absent to them would be an outage,
-- in which some callers run uncounted, and which their operator would repair by emptying the pool.
local function lock()
  totals.minute, totals.locked_minute = nil, totals.minute
end

local function unlock()
  totals.minute, totals.locked_minute = totals.locked_minute, nil
end

return { open = open, lock = lock, unlock = unlock }
