-- All that a pool stores, as JSON: its records by field, and the members of its index.
local records = {}
local flat = redis.call('HGETALL', KEYS[1])
for position = 1, #flat, 2 do
  local field, stored = flat[position], flat[position + 1]
  if field == 'spec' then
    records.spec = cjson.decode(stored)
  elseif field ~= 'origin' and field ~= 'overrides' and field:sub(1, 2) ~= 'w:' then
    local record = cmsgpack.unpack(stored)
    -- cjson keeps only 14 digits of a number.
    if record.order then record.order = string.format('%d', record.order) end
    if record.spent then record.spent = string.format('%d', record.spent) end
    records[field] = record
  end
end
return cjson.encode({ records, redis.call('ZRANGE', KEYS[2], 0, -1) })
