-- Telling sessions what became of their tickets: the caller in its reply, and the others in hints.
local records = require('records')

-- The most slots that a process is given between two of its batches. Any more are only offered.
local MOST_UNCONFIRMED = 3

-- A process that was heard this recently is taken to be connected, which spares a busy one needless hints.
local SURELY_CONNECTED_FOR = 250

local unsent = {}

local function describe(field, ticket, outcome)
  return records.ticket_index(field) .. ' ' .. ticket.born .. ' ' .. outcome
end

-- Returns false if the process has no connection. Hints are numbered, so it notices one that it missed.
local function send_hint(session, lines, limits)
  session.hints = session.hints + 1
  changes[session.field] = session
  local hint = string.format('%s %d ', session.epoch or '-', session.hints) .. limits .. '\n' .. lines
  return redis.pcall('SPUBLISH', records.channel(records.session_id(session.field)), hint) ~= 0
end

local function tell(session, field, ticket, outcome)
  local lines = unsent[session] or {}
  unsent[session], lines[#lines + 1] = lines, describe(field, ticket, outcome)
  return lines
end

-- A process must know when it was charged an estimate, to settle that after the release.
local function with_charge(outcome, ticket, charged_at)
  return charged_at and ticket.cost and string.format('%s %d', outcome, charged_at) or outcome
end

local function admit(session, field, ticket, charged_at)
  return tell(session, field, ticket, with_charge('admitted', ticket, charged_at))
end

local function has_stopped(session)
  return not session.epoch or now - session.heard > SILENT_AFTER
end

-- Whether it is worth keeping slots free for a waiter of this session. An empty hint finds out.
local function is_reachable(session)
  if has_stopped(session) then return false end
  return now - session.heard < SURELY_CONNECTED_FOR or unsent[session] or send_hint(session, '', '')
end

-- As `tell`, for a session other than the caller. Returns false if its process has no connection.
local function tell_now(session, field, ticket, outcome)
  if unsent[session] then return tell(session, field, ticket, outcome) end
  -- This shows that it listens, so its other notices can share one hint.
  unsent[session] = send_hint(session, describe(field, ticket, outcome), '') and {} or nil
  return unsent[session]
end

-- Tells a waiter that it is about to get its slots. Returns false, and it must not get them, if its process
-- cannot be told. modules/stalls.lua has the reasons.
local function announce_grant(session, field, ticket)
  local charged_at = spec.rateNames and not spec.observe and microseconds
  if session == caller then return admit(session, field, ticket, charged_at) end
  if has_stopped(session) then return false end

  -- The sessions of version 0.1 have no such count, and know nothing of offers.
  local unconfirmed = session.unconfirmed
  -- It is judged by all the free slots. Were some granted and the rest offered, calls that could have started
  -- and ended together would be split up, and each part would cost a script.
  -- Under a rate, most free slots are not about to be granted.
  local free = spec.rateNames and ticket.weight or spec.maxParallelization - totals.in_use
  local is_offer = unconfirmed and not spec.observe and (session.offers or unconfirmed + free > MOST_UNCONFIRMED)
  if not tell_now(session, field, ticket, with_charge(is_offer and 'offered' or 'admitted', ticket, charged_at)) then
    return false
  end
  session.unconfirmed = unconfirmed and unconfirmed + ticket.weight
  if is_offer then require('stalls').mark_offer(session, ticket) end
  return true
end

-- Stops counting a ticket. The record stays until its session releases it, so it cannot be restated.
local function dismiss(field, reason)
  local session, ticket = records.fetch('s:' .. records.session_id(field)), records.fetch(field)
  account(session, field, ticket, REMOVE)
  ticket.state, ticket.reason, ticket.key = 'ended', reason, nil
  account(session, field, ticket, ADD)
  -- Its caller's error will quote the limits.
  tell(session, field, ticket, reason).needs_limits = true
  -- A job that is turned away is only deferred.
  if reason == 'revoked' or not ticket.job then records.tally(reason, 1) end
end

local function for_caller()
  return unsent[caller] and table.concat(unsent[caller], '\n')
end

local function publish()
  for session, lines in next, unsent do
    if session ~= caller and lines[1] then
      send_hint(session, table.concat(lines, '\n'), lines.needs_limits and spec_json or '')
    end
  end
end

return {
  tell = tell,
  tell_now = tell_now,
  admit = admit,
  has_stopped = has_stopped,
  is_reachable = is_reachable,
  announce_grant = announce_grant,
  dismiss = dismiss,
  for_caller = for_caller,
  publish = publish,
}
