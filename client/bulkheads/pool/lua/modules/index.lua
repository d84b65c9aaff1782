-- INDEX is a sorted set whose members all score 0, so that they sort as text under a prefix.
-- Changes are gathered, and written before the next read and by `save_pool`.
local unwritten

-- `sign` is ADD or REMOVE.
local function change(sign, member)
  -- The nils make room for a waiter's two members.
  unwritten = unwritten or { all = nil, eligible = nil }
  unwritten[member] = sign
end

-- Either may be nil. Returns the new one.
local function replace(old, new)
  if old ~= new then
    if old then change(REMOVE, old) end
    if new then change(ADD, new) end
  end
  return new
end

local function flush()
  if not unwritten then return end
  if not redis.acl_check_cmd('HSET', STATE, '', '') then require('rights').check() end
  local additions, added, removals, removed = { nil, nil, nil, nil }, 0, { nil, nil }, 0
  for member, sign in next, unwritten do
    if sign == ADD then
      additions[added + 1], additions[added + 2], added = '0', member, added + 2
    else
      removals[removed + 1], removed = member, removed + 1
    end
  end
  unwritten = nil
  if removed > 0 then call('ZREM', INDEX, unpack(removals, 1, removed)) end
  if added > 0 then call('ZADD', INDEX, unpack(additions, 1, added)) end
end

-- The first members under a prefix, or those that follow `after`.
local function first(prefix, count, after)
  flush()
  return call('ZRANGE', INDEX, '(' .. (after or prefix), '(' .. prefix .. '\255', 'BYLEX', 'LIMIT', '0', count)
end

-- The last member under a prefix, or the one that precedes `before`.
local function last(prefix, before)
  flush()
  return call('ZRANGE', INDEX, '(' .. (before or prefix .. '\255'), '(' .. prefix, 'BYLEX', 'REV', 'LIMIT', '0', '1')[1]
end

return { change = change, replace = replace, flush = flush, first = first, last = last }
