-- What exchange.lua and restate.lua, the two scripts that processes call, have in common.

-- Makes the session the caller, and renews its lease. `promised` is the lease's end as the process may still
-- believe it, if it has yet to hear of an edit.
local function renew(session, batch_number, promised)
  if now - totals.heard > ALL_SILENT_AFTER or totals.doubt or totals.grace then require('recovery').on_call() end
  caller, totals.heard = session, now
  if totals.order < microseconds then totals.order = microseconds end

  local expires = now + spec.lease
  session.expires = promised and promised > expires and promised or expires
  session.number, session.heard, session.unconfirmed = batch_number, now, 0
  if session.offers then require('stalls').confirm_offers(session) end
  if not session.review or session.review:sub(1, 1) ~= LIVE then
    require('leases').schedule(session, LIVE, now + SUSPECT_AFTER)
  end
end
