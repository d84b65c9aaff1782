-- A pool's two keys, and what this script has read from them. docs/pool-format.md describes their contents.
-- STATE is a hash of records, each read once, and all written together by `save_pool`.
-- INDEX belongs to modules/index.lua.
local STATE, INDEX = KEYS[1], KEYS[2]
local call = redis.call

local clock = call('TIME')
local microseconds = clock[1] * 1000000 + clock[2]
local now = (microseconds - microseconds % 1000) / 1000

local spec_json, spec, totals

-- Whether this script has emptied the pool, so that what it read before is void.
local was_emptied = false

-- The session whose process called this script, if a process did.
local caller

-- The other records to write, by field. `false` deletes one. If there is a caller or any of these, `totals` is
-- written too.
local changes = {}

-- The records that one script may touch for upkeep. A caller continues what is left.
local budget = 400

-- Redis makes a script's functions anew at each call, and that is much of its cost. So what most calls
-- do not need is in modules/, and `require` makes a module's functions on first use. scripts.py defines it.
local require, loaded
