-- Ending the sessions of processes that have gone.
-- A session is indexed by the time of its next review, as LIVE, SILENT or IDLE.
-- Renewals leave the index alone; a review looks at when the session was last heard.
local index, members, records = require('index'), require('time_members'), require('records')

local DAY = 24 * 60 * MINUTE
-- How long a frozen process has to come back and hear that a permit was revoked.
local REVOCATIONS_KEPT = 7 * DAY
local SUSPECTS_REPEATED = 16

local function schedule(session, kind, due)
  if session.review then index.change(REMOVE, session.review) end
  session.review = members.write_review(kind, due, session.field)
  index.change(ADD, session.review)
  changes[session.field] = session
  if due < totals.due then totals.due = due end
end

-- Asks the other processes of a silent holder's host whether it has ended. They can tell by its pid.
local function ask_its_host(session)
  local id = records.session_id(session.field)
  local identity = session.in_use > 0 and records.fetch('w:' .. id)
  local host = type(identity) == 'string' and identity:match('"host":"(%x+)"')
  if host then redis.pcall('SPUBLISH', records.channel('host:' .. host), id .. ' ' .. identity) end
end

-- For a process that has only just begun to listen.
local function ask_hosts_again()
  for _, review in ipairs(index.first(SILENT, SUSPECTS_REPEATED)) do
    local _, session_field = members.read_review(review)
    ask_its_host(records.fetch(session_field))
  end
end

-- Has the next review end a session whose process is known to have ended, unless it was just heard.
-- `cause` is what its permits are tallied as. Returns the slots that it holds.
local function reclaim(id, cause)
  local session = records.fetch('s:' .. id)
  if not session or session.gone or now - session.heard < SUSPECT_AFTER then return 0 end
  session.gone, session.cleared, session.expires, session.epoch = cause, nil, now, nil
  schedule(session, SILENT, now)
  return session.in_use
end

-- `session.cleared` is the index to go on from, if the budget runs out.
local function end_lease(session)
  local position = session.cleared or 0
  while position < session.slots and session.tickets > 0 and budget > 0 do
    local field = records.ticket_field(session, position)
    local ticket = records.fetch(field)
    if ticket and (session.gone or ticket.reason ~= 'revoked') then
      if ticket.state == 'holding' then
        local cause = session.gone == true and 'container_ended' or session.gone or 'lease_expired'
        records.tally(cause, 1)
        if not session.gone then require('recovery').on_lease_expired(session) end
      end
      account(session, field, ticket, REMOVE)
    end
    position, budget = position + 1, budget - 1
  end
  session.epoch, session.offers, session.cleared = nil, nil, position
  changes[session.field] = session
  if session.tickets == 0 then
    index.change(REMOVE, session.review)
    changes[session.field], changes['w:' .. records.session_id(session.field)] = false, false
  elseif position >= session.slots then
    -- Only revocations are left.
    session.gone, session.cleared, session.expires = true, nil, now + REVOCATIONS_KEPT
    schedule(session, IDLE, session.expires)
  end
end

local function review_session(session)
  if now >= session.expires then return end_lease(session) end
  local stalls = require('stalls')
  if stalls.is_stalled(session) then stalls.pass_over(session) end

  if session.passed then
    return
  elseif session.offers then
    schedule(session, LIVE, session.offers.due)
  elseif now < session.heard + SUSPECT_AFTER then
    schedule(session, LIVE, session.heard + SUSPECT_AFTER)
  elseif session.tickets > 0 then
    ask_its_host(session)
    schedule(session, SILENT, math.min(now + RENEWAL_INTERVAL, session.expires))
  else
    schedule(session, IDLE, session.expires)
  end
end

local function review_due()
  totals.due, changes.totals = now + DAY, totals
  if totals.offers_due and now >= totals.offers_due then totals.offers_due = nil end
  for _, kind in ipairs({ LIVE, SILENT, IDLE }) do
    local review = index.first(kind, '1')[1]
    while review do
      local due, session_field = members.read_review(review)
      if due > now or budget <= 0 then
        totals.due = math.min(totals.due, due)
        break
      end
      review_session(records.fetch(session_field))
      review, budget = index.first(kind, '1')[1], budget - 1
    end
  end
end

return { schedule = schedule, ask_hosts_again = ask_hosts_again, reclaim = reclaim, review_due = review_due }
