-- A pool's two keys. docs/pool-format.md describes their contents.
-- STATE is a hash of records, each read once, and all written together by `write_changes`.
-- INDEX belongs to modules/index.lua.
local STATE, INDEX = KEYS[1], KEYS[2]
local call, pack, unpack_record = redis.call, cmsgpack.pack, cmsgpack.unpack

local clock = call('TIME')
local microseconds = clock[1] * 1000000 + clock[2]
local now = (microseconds - microseconds % 1000) / 1000

-- Redis makes a script's functions anew at each call, and that is much of its cost. So what most calls
-- do not need is in modules/, and `require` makes a module's functions on first use. scripts.py defines it.
local require
local loaded = {}

-- The records to write, by field. `false` deletes one.
local changes = {}

local function write_changes()
  local writes, written, deletions, deleted = { nil, nil, nil, nil, nil, nil }, 0, nil, 0
  local last_record, last_packed
  for field, record in next, changes do
    if record then
      -- Plain calls that were admitted together share one record.
      if record ~= last_record then
        last_record, last_packed = record, pack(record)
      end
      writes[written + 1], writes[written + 2], written = field, last_packed, written + 2
    elseif deletions then
      deletions[deleted + 1], deleted = field, deleted + 1
    else
      deletions, deleted = { field }, 1
    end
  end
  if deletions then
    if not redis.acl_check_cmd('HSET', STATE, '', '') then require('index').check_rights() end
    call('HDEL', STATE, unpack(deletions))
  end
  if written > 0 then call('HSET', STATE, unpack(writes, 1, written)) end
end
