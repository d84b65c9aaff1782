-- Does a step of upkeep and describes the pool. Removes a deleted pool a lease after its last holder.
--
-- ARGV: server, neighbours, how many live and how many silent sessions to list at most, and a revision whose
--   keys' overrides the caller has, so that they need not be sent again.
-- Returns nil for no pool, or JSON.
local server, neighbours, session_limit, known_revision = unpack(ARGV)
if not open_pool(server, neighbours) then return nil end
require('rights').check()
settle()
if totals.sweep_due and microseconds >= totals.sweep_due and budget > 0 then
  budget = budget - require('kept_keys').sweep(budget)
end
if totals.jobs_due and microseconds >= totals.jobs_due and budget > 0 then
  budget = budget - require('job_lists').sweep(budget)
end
save_pool()

if totals.deleted and totals.in_use == 0 and totals.queued == 0 and now > totals.deleted + spec.lease then
  call('UNLINK', STATE, INDEX)
  return nil
end

local records, sessions = require('records'), {}
if totals.in_use > 0 or totals.queued > 0 then
  for _, kind in ipairs({ SILENT, LIVE }) do
    for _, review in ipairs(require('index').first(kind, session_limit)) do
      local _, field = require('time_members').read_review(review)
      local session, id = records.fetch(field), records.session_id(field)
      if session.tickets > 0 then
        sessions[#sessions + 1] = { id, records.fetch('w:' .. id), session.in_use, now - session.heard }
      end
    end
  end
end

local peak = math.max(totals.peak, totals.last_peak or 0)
return cjson.encode({
  spec = spec_json,
  overrides = tonumber(known_revision or 0) ~= totals.revision and require('overrides').read(),
  origin = cjson.decode(call('HGET', STATE, 'origin')),
  revision = totals.revision,
  deleted = totals.deleted ~= nil,
  recovering = totals.recovery ~= nil,
  settled = budget > 0,
  in_use = totals.in_use,
  queued = totals.queued,
  peak = peak,
  demand = math.max(peak, totals.in_use + totals.queued, totals.demand or 0, totals.last_demand or 0),
  admitted = totals.admitted,
  waited = totals.waited,
  released = totals.released,
  held = totals.held,
  paused_for = totals.pause and require('pauses').milliseconds_left(totals) or 0,
  rates = spec.rates and require('rate_upkeep').describe() or {},
  adaptive = spec.ceiling and require('adaptive').describe(),
  deferred = totals.jobs_due and require('job_lists').describe() or { 0, 0 },
  tallies = records.fetch('tallies') or {},
  sessions = sessions,
})
