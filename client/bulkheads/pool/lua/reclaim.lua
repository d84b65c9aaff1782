-- Ends the lease of a session whose container is known to have ended, unless it has just been heard.
--
-- ARGV: server, neighbours, and the session's id.
-- Returns the slots that the session held.
local server, neighbours, id = unpack(ARGV)
if not open_pool(server, neighbours) then return 0 end
require('rights').check()

local freed = require('leases').reclaim(id, 'container_ended')
settle()
save_pool()
return freed
