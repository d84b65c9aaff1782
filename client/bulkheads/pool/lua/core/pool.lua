-- The pool as a whole: how each script begins and ends.

-- Returns false if there is no pool. `server` and `neighbours` describe the caller's connection.
-- `stored`, if the caller has read it already, begins with the fields 'spec' and 'totals'.
local function open_pool(server, neighbours, stored)
  stored = stored or call('HMGET', STATE, 'spec', 'totals')
  if not (stored[1] and stored[2]) then return false end
  local is_readable
  spec_json, totals = stored[1], cmsgpack.unpack(stored[2])
  local has_expired = totals.expires and now >= totals.expires and require('expiry').apply()
  is_readable, spec = pcall(cjson.decode, spec_json)
  if not is_readable or type(spec) ~= 'table' then return false end
  if spec.needs then require('features').open() end
  if not (spec.maxParallelization and spec.lease) then return false end
  if spec.maxHold then spec.lease = math.min(spec.lease, spec.maxHold + MAX_HOLD_MARGIN) end
  if has_expired then require('edits').start() end

  if (totals.queued > 0 or now >= totals.due) and not call('ZSCORE', INDEX, MARKER) then
    require('recovery').after_lost_index(server)
  elseif totals.server ~= server then
    require('recovery').meet_server(server, neighbours)
  end
  if totals.recovery then require('recovery').end_if_due() end

  local minute = (now - now % MINUTE) / MINUTE
  if not totals.minute then require('features').unlock() end
  if minute ~= totals.minute then
    totals.last_peak = minute == totals.minute + 1 and totals.peak or totals.in_use
    totals.last_demand = minute == totals.minute + 1 and totals.demand or nil
    totals.minute, totals.peak, totals.demand = minute, totals.in_use, nil
  end
  -- A tombstone's time counts from its last holder.
  if totals.deleted and totals.in_use > 0 then totals.deleted = now end
  return true
end

-- Does the work that no caller asks for. Each part spends `budget`, and leaves the pool in a state from which
-- any later script continues. The pool is settled afterwards if `budget` is still positive.
local function settle()
  if now >= totals.due and not totals.recovery then require('leases').review_due() end
  if totals.pausing and microseconds >= totals.pausing then totals.pausing = nil end
  if totals.recheck and budget > 0 then require('edits').recheck() end
  if totals.queued > 0 then require('queue').serve() end
end

-- When the pool has something to do that no release will bring about, if ever. Replies tell the callers.
local function next_call_due()
  return totals.recovery or totals.queued > 0 and (totals.offers_due or totals.grace or totals.expires)
end

-- Publishes what other sessions must hear, and writes all that has changed.
local function save_pool()
  if loaded then
    if loaded.index then loaded.index.flush() end
    if loaded.notices then loaded.notices.publish() end
  end
  if not (caller or next(changes)) then return end
  -- With no waiters the demand is the use, whose peak is kept anyway.
  if totals.queued > 0 then totals.demand = math.max(totals.demand or 0, totals.in_use + totals.queued) end
  if spec.needs then require('features').lock() end

  local pack = cmsgpack.pack
  -- The nils make room for one more record.
  local writes, count = { 'totals', pack(totals), caller and caller.field, caller and pack(caller), nil, nil }, 2
  if caller then count = 4 end
  local deletions, last_record, last_packed
  for field, record in next, changes do
    if not record then
      if deletions then
        deletions[#deletions + 1] = field
      else
        deletions = { field }
      end
    elseif record ~= totals and record ~= caller then
      -- Plain calls that were admitted together share one record.
      if record ~= last_record then
        last_record, last_packed = record, pack(record)
      end
      writes[count + 1], writes[count + 2], count = field, last_packed, count + 2
    end
  end
  if deletions then
    if not redis.acl_check_cmd('HSET', STATE, '', '') then require('rights').check() end
    call('HDEL', STATE, unpack(deletions))
  end
  call('HSET', STATE, unpack(writes, 1, count))
end
