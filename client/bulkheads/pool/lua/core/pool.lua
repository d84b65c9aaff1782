-- The pool as a whole: how each script begins and ends.
local spec_json, spec, totals

-- The records that one script may touch for upkeep. A caller continues what is left.
local budget = 400

-- The index's permanent member. It keeps the key in existence, as a migration in a Cluster needs, and proves
-- that the index is whole. Its length stops Redis from choosing an encoding that is searched linearly.
local MARKER = '!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!'

-- Returns false if there is no pool. `server` and `neighbours` describe the caller's connection.
-- `stored`, if the caller has read it already, begins with the fields 'spec' and 'totals'.
local function open_pool(server, neighbours, stored)
  stored = stored or call('HMGET', STATE, 'spec', 'totals')
  if not (stored[1] and stored[2]) then return false end
  local is_readable
  spec_json, totals = stored[1], unpack_record(stored[2])
  is_readable, spec = pcall(cjson.decode, spec_json)
  if not (is_readable and type(spec) == 'table') then return false end
  if spec.needs then require('features').check() end
  if not (spec.maxParallelization and spec.lease) then return false end
  if spec.maxHold then spec.lease = math.min(spec.lease, spec.maxHold + MAX_HOLD_MARGIN) end

  if (totals.queued > 0 or now >= totals.due) and not call('ZSCORE', INDEX, MARKER) then
    require('recovery').after_lost_index(server)
  elseif totals.server ~= server then
    require('recovery').meet_server(server, neighbours)
  end
  if totals.recovery then require('recovery').end_if_due() end

  local minute = (now - now % MINUTE) / MINUTE
  if minute ~= totals.minute then
    totals.last_peak = minute == totals.minute + 1 and totals.peak or totals.in_use
    totals.minute, totals.peak = minute, totals.in_use
  end
  -- A tombstone's time counts from its last holder.
  if totals.deleted and totals.in_use > 0 then totals.deleted = now end
  return true
end

-- Does the work that no caller asks for. Each part spends `budget`, and leaves the pool in a state from which
-- any later script continues. The pool is settled afterwards if `budget` is still positive.
local function settle()
  if now >= totals.due and not totals.recovery then require('leases').review() end
  if totals.recheck and budget > 0 then require('edits').recheck() end
  if totals.queued > 0 then require('queue').serve() end
end

-- Publishes what other sessions must hear, and writes all that has changed.
local function save_pool()
  if loaded.index then loaded.index.flush() end
  if loaded.notices then loaded.notices.publish() end
  if next(changes) then changes.totals = totals end
  write_changes()
end
