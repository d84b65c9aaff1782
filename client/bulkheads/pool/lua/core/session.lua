-- What exchange.lua and restate.lua, the two scripts that processes call, have in common.

-- Notes that a process has called, and returns its session if it has one.
local function open_session(packed)
  if now - totals.heard > ALL_SILENT_AFTER or totals.doubt or totals.grace then
    require('recovery').on_call()
  end
  totals.heard, changes.totals = now, totals
  -- A pool that was just emptied has no sessions, whatever was read before.
  caller = packed and totals.order > 0 and unpack_record(packed)
  return caller
end

-- `promised` is the lease's end as the process may still believe it, if it has yet to hear of an edit.
local function renew(session, batch_number, promised)
  local expires = now + spec.lease
  session.expires = promised and promised > expires and promised or expires
  session.number, session.heard, session.unconfirmed = batch_number, now, 0
  changes[session.field] = session
  if session.offers then require('stalls').confirm_offers(session) end
  -- Only a live session's review starts with 'l', and only those sort between these two.
  if not (session.review and session.review > 'l' and session.review < 'm') then
    require('leases').schedule(session, 'l', now + SUSPECT_AFTER)
  end
  if totals.order < microseconds then totals.order = microseconds end
end
