-- Lists a page of the keys that hold, wait or are paused, in no order.
--
-- ARGV: server, neighbours, and an HSCAN cursor.
-- Returns nil for no pool, or {next cursor, {{key, slots in use, waiters, milliseconds left of its pause}}}.
local server, neighbours, cursor = unpack(ARGV)
if not open_pool(server, neighbours) then return nil end
save_pool()

local next_cursor, found = unpack(call('HSCAN', STATE, cursor, 'MATCH', 'k:*', 'COUNT', budget))
local rows = {}
for position = 1, #found, 2 do
  local key, use = found[position]:sub(#'k:' + 1), cmsgpack.unpack(found[position + 1])
  local paused_for = require('pauses').milliseconds_left(use)
  if key ~= NO_KEY and use.in_use + use.queued + paused_for > 0 then
    rows[#rows + 1] = { key, use.in_use, use.queued, paused_for }
  end
end
return { next_cursor, rows }
