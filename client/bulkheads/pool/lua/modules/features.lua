-- A spec lists in `needs` each limit that format 1 lacks. A script that does not know one must not serve
-- the pool at all, because it would admit calls past that limit.

-- The names of those that these scripts enforce.
local KNOWN = {}

local function check()
  for _, name in ipairs(type(spec.needs) == 'table' and spec.needs or { spec.needs }) do
    if not KNOWN[name] then
      local shown = tostring(name):gsub('[^%w_.-]', '?'):sub(1, 64)
      error({ err = "UNSUPPORTED the pool needs the feature '" .. shown .. "', so upgrade bulkheads here" })
    end
  end
end

return { check = check }
