-- The keys that have limits of their own. Each has a record, so a call reads only that of its key.
-- The field 'overrides' has them all, as the JSON that they were written with.
local records = require('records')

local falls_back_on_spec = {}

-- They have the names of the spec's fields for keys, and `share`.
local function limits_of_key(key)
  local own = records.fetch('o:' .. key)
  if not own then return spec end
  falls_back_on_spec.__index = spec
  return setmetatable(own, falls_back_on_spec)
end

local function read()
  return call('HGET', STATE, 'overrides') or '[]'
end

local function write(text)
  local old_text = read()
  if text == old_text then return end
  local is_readable, old = pcall(cjson.decode, old_text)
  for _, override in ipairs(is_readable and old or {}) do
    changes['o:' .. override.key] = false
  end
  for _, override in ipairs(cjson.decode(text)) do
    changes['o:' .. override.key], override.key = override, nil
  end
  if text == '[]' then
    changes.overrides = false
  else
    call('HSET', STATE, 'overrides', text)
  end
end

return { of = limits_of_key, read = read, write = write }
