-- Stores the operator's next decision on an adaptive limit, unless another replica has made it.
--
-- ARGV: server, neighbours, and JSON: the `limit` and the `state`; and the description that they were decided
--   from, of which it needs `decided`, `now` and `work`.
-- Returns 'written', 'unsettled' (written, with upkeep left to do) or 'conflict'.
local server, neighbours, decision = unpack(ARGV)
decision = cjson.decode(decision)
if not open_pool(server, neighbours) then return 'conflict' end
require('rights').check()
local adaptive = require('adaptive')
if not spec.ceiling or adaptive.read().decided ~= decision.decided then
  save_pool()
  return 'conflict'
end

-- What was reported since that description is left for the next decision.
local record = adaptive.add_work(decision.work, REMOVE)
record.state, record.decided = decision.state, decision.now
totals.adapted = decision.limit
require('features').open()
settle()
save_pool()
return budget > 0 and 'written' or 'unsettled'
