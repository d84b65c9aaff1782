-- INDEX is a sorted set whose members all score 0, so that they sort as text under a prefix.
-- Changes are gathered, and written before the next read and by `save_pool`.
local index = {}
local unwritten, may_write

-- Redis does not roll a script back, so a missing right must show before the first write.
function index.check_rights()
  local may = redis.acl_check_cmd
  local denied = not may('HSET', STATE, '', '') and 'HSET'
    or not may('HDEL', STATE, '') and 'HDEL'
    or not may('HGET', STATE, '') and 'HGET'
    or not may('ZADD', INDEX, '0', '') and 'ZADD'
    or not may('ZREM', INDEX, '') and 'ZREM'
    or not may('ZRANGE', INDEX, '0', '0') and 'ZRANGE'
  if denied then error({ err = 'NOPERM this user may not run ' .. denied .. ', which a pool needs' }) end
  may_write = true
end

-- `sign` is ADD or REMOVE.
function index.change(sign, member)
  unwritten = unwritten or {}
  unwritten[member] = sign
end

function index.flush()
  if not unwritten then return end
  if not may_write then index.check_rights() end
  local additions, added, removals, removed = {}, 0, {}, 0
  for member, sign in next, unwritten do
    if sign == ADD then
      additions[added + 1], additions[added + 2], added = '0', member, added + 2
    else
      removals[removed + 1], removed = member, removed + 1
    end
  end
  unwritten = nil
  if removed > 0 then call('ZREM', INDEX, unpack(removals)) end
  if added > 0 then call('ZADD', INDEX, unpack(additions)) end
end

-- The first members under a prefix, or those that follow `after`.
function index.first(prefix, count, after)
  index.flush()
  return call('ZRANGE', INDEX, '(' .. (after or prefix), '(' .. prefix .. '\255', 'BYLEX', 'LIMIT', '0', count)
end

function index.last(prefix)
  index.flush()
  return call('ZRANGE', INDEX, '(' .. prefix .. '\255', '(' .. prefix, 'BYLEX', 'REV', 'LIMIT', '0', '1')[1]
end

return index
