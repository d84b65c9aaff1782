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

local function has_stopped(session)
  return not session.epoch or now - session.heard > SILENT_AFTER
end

-- Whether it is worth keeping slots free for a waiter of this session. An empty hint finds out.
local function is_reachable(session)
  if has_stopped(session) then return false end
  return now - session.heard < SURELY_CONNECTED_FOR or unsent[session] or send_hint(session, '', '')
end

-- Tells a waiter that it is about to get its slots. Returns false, and it must not get them, if its process
-- cannot be told. modules/stalls.lua has the reasons.
local function announce_grant(session, field, ticket)
  if session == caller then return tell(session, field, ticket, 'admitted') end
  if has_stopped(session) then return false end

  -- The sessions of version 0.1 have no such count, and know nothing of offers.
  local unconfirmed = session.unconfirmed
  -- It is judged by all the free slots. Were some granted and the rest offered, calls that could have started
  -- and ended together would be split up, and each part would cost a script.
  local free = spec.maxParallelization - totals.in_use
  local is_offer = unconfirmed and not spec.observe and (session.offers or unconfirmed + free > MOST_UNCONFIRMED)
  local outcome = is_offer and 'offered' or 'admitted'
  if unsent[session] then
    tell(session, field, ticket, outcome)
  elseif send_hint(session, describe(field, ticket, outcome), '') then
    -- That showed that it listens, so its other grants can share one hint.
    unsent[session] = {}
  else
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
  records.tally(reason, 1)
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
  is_reachable = is_reachable,
  announce_grant = announce_grant,
  dismiss = dismiss,
  for_caller = for_caller,
  publish = publish,
}
