-- Lists a page of holders and waiters, in no order.
--
-- ARGV: server, neighbours, and an HSCAN cursor.
-- Returns nil for no pool, or {next cursor, {{id, state, weight, priority, order, age, identity, key, label,
--   site}}}. The last three may be nil.
local server, neighbours, cursor = unpack(ARGV)
if not open_pool(server, neighbours) then return nil end
save_pool()

local records = require('records')
local next_cursor, found = unpack(call('HSCAN', STATE, cursor, 'MATCH', 't:*', 'COUNT', budget))
local rows = {}
for position = 1, #found, 2 do
  local field, ticket = found[position], cmsgpack.unpack(found[position + 1])
  local session_id = records.session_id(field)
  if ticket.state ~= 'ended' then
    rows[#rows + 1] = {
      session_id .. records.ticket_index(field) .. '-' .. ticket.born,
      ticket.state,
      ticket.weight,
      ticket.priority or 0,
      ticket.order or 0,
      now - ticket.since,
      records.fetch('w:' .. session_id),
      ticket.key or false,
      ticket.label or false,
      ticket.site or false,
    }
  end
end
return { next_cursor, rows }
