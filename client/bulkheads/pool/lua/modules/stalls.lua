-- Keeping a dead or stalled process from taking slots that it will not use.
--
-- A grant cannot be taken back, because its body may have begun. So a process with no connection gets none.
-- A frozen one keeps its connection, so it gets only a few between two of its batches, and any more are
-- offers. An offer is counted as held, but its body does not begin until the process's next batch has
-- confirmed it. A process that lets an offer expire, or falls silent, is passed over: its offers and waiters
-- are dropped. If it lives, it restates them in their old places.
local records = require('records')

local function mark_offer(session, ticket)
  if not session.offers then
    local due = now + OFFER_LENGTH
    session.offers, totals.offers_due = { due = due, admitted = 0, waited = 0 }, due
    if require('time_members').read_review(session.review) > due then require('leases').schedule(session, LIVE, due) end
  end
  -- The session's next batch changes this number, and so confirms all its offers at once.
  ticket.offered = session.number
end

local function confirm_offers(session)
  totals.admitted = totals.admitted + session.offers.admitted
  totals.waited = totals.waited + session.offers.waited
  session.offers = nil
end

-- Whether a review should pass the session over, or go on doing so.
local function is_stalled(session)
  if session.passed or session.offers and now >= session.offers.due then return true end
  -- While nobody else is heard either, its waiters are in nobody's way.
  return session.epoch
    and session.tickets > 0
    and totals.heard - session.heard > SILENT_AFTER
    and not require('recovery').is_in_grace()
end

-- `session.passed` is the index to go on from, if the budget runs out.
local function pass_over(session)
  local position = not session.epoch and session.passed or 0
  session.epoch, session.offers = nil, nil
  while position < session.slots and budget > 0 do
    local field = records.ticket_field(session, position)
    local ticket = records.fetch(field)
    local is_offer = ticket and ticket.state == 'holding' and ticket.offered == session.number
    if is_offer or ticket and ticket.state == 'waiting' then account(session, field, ticket, REMOVE) end
    position, budget = position + 1, budget - 1
  end
  session.passed = position < session.slots and position or nil
  changes[session.field] = session
  if session.passed then require('leases').schedule(session, SILENT, now) end
end

-- For a waiter whose process cannot be told, so that it is in the way of the others. Returns false if it stays.
local function pass_over_waiter(session, field, ticket)
  if require('recovery').is_in_grace() then return false end
  account(session, field, ticket, REMOVE)
  pass_over(session)
  return true
end

return {
  mark_offer = mark_offer,
  confirm_offers = confirm_offers,
  is_stalled = is_stalled,
  pass_over = pass_over,
  pass_over_waiter = pass_over_waiter,
}
