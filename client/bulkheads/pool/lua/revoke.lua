-- Takes one permit from its holder, and tells the holder.
--
-- ARGV: server, neighbours, and the permit's id as list_tickets.lua gives it.
-- Returns 1 if the permit is revoked, and 0 if nobody holds it.
local server, neighbours, id = unpack(ARGV)
if not open_pool(server, neighbours) then return 0 end
require('rights').check()

local name, born = id:match('^(%x+)-(%d+)$')
local field = 't:' .. (name or '')
local ticket = require('records').fetch(field)
local is_held = ticket and ticket.born == born and ticket.state == 'holding'
if is_held then
  require('notices').dismiss(field, 'revoked')
  changes.tallies.last_revoked = require('records').fetch('w:' .. require('records').session_id(field))
end
settle()
save_pool()
return is_held and 1 or 0
