-- Makes a range of a session's tickets match what its process says that it holds and awaits.
-- A process restates from index 0 after anything unusual: a new connection, an error, a missed hint.
--
-- ARGV: the six named below, and then a field and JSON for each ticket in the range. `header` is JSON too:
--   who the process is, the lease and the revision that it knows of, how many indexes it uses, the range (`from`,
--   `to`), and what the calls really cost that it has released in that range.
-- Returns 'absent'; 'restate' if the batch is out of turn; or a full reply, whose own values are the count of
--   indexes that the pool knows of, and the epoch. Its notices say where the pool knows better.
local server, neighbours, session_field, epoch, batch, header = unpack(ARGV, 1, 6)
local first_ticket, batch_number = 7, tonumber(batch)
header = cjson.decode(header)

local stored = call('HMGET', STATE, 'spec', 'totals', session_field)
if not open_pool(server, neighbours, stored) then return 'absent' end
require('rights').check()
local session = stored[3] and not was_emptied and cmsgpack.unpack(stored[3])
local last_number = session and session.number or 0
local is_in_turn = header.from == 0 and batch_number > last_number
  or session and session.epoch == epoch and batch_number == last_number + 1
if not is_in_turn then
  save_pool()
  return 'restate'
end

local records, notices, nesting = require('records'), require('notices'), require('nesting')
if not session then
  session = { field = session_field, tickets = 0, in_use = 0, slots = 0 }
  changes['w:' .. records.session_id(session_field)] = header.identity
  if totals.in_use > 0 then require('leases').ask_hosts_again() end
end
if header.from == 0 then
  session.epoch, session.hints = string.format('%x.%s', now, batch), 0
  session.cleared, session.passed, session.gone = nil, nil, nil
end
renew(session, batch_number, now + header.lease)
require('extras').apply({ indexes = header.indexes, settled = header.settled })
if totals.maybe_lost and header.revision > 0 and header.revision < totals.maybe_lost then
  require('rate_upkeep').doubt_past(totals.maybe_lost + RECOVERY_LENGTH)
  totals.maybe_lost = nil
end

local stated, has_nested_waiter = {}, false
for position = first_ticket, #ARGV, 2 do
  local claim = cjson.decode(ARGV[position + 1])
  claim.since, claim.age, claim.may_wait = now - claim.age, nil, nil
  if claim.state == 'waiting' then
    claim.priority = claim.enclosing and require('members').nested_priority(claim) or claim.priority or 0
    has_nested_waiter = has_nested_waiter or claim.enclosing
  end
  stated[ARGV[position]] = claim
end

-- Puts the process's version of a ticket in the place of the pool's. Either may be missing.
local function replace(field, old, new)
  if old then account(session, field, old, REMOVE) end
  if not new then return end
  if old and old.born == new.born then
    old.offered, old.reason = nil, nil
    for name, value in pairs(old) do
      if new[name] == nil then new[name] = value end
    end
  end
  account(session, field, new, ADD)
end

local function reconcile(field, old, claim)
  local known = old and claim and old.born == claim.born and old
  if not claim then
    replace(field, old, nil)
  elseif known and known.state == 'ended' and (claim.state ~= 'holding' or known.reason == 'revoked') then
    -- A stale replica may have dismissed a waiter that in truth already holds.
    notices.tell(session, field, claim, known.reason)
  elseif claim.state == 'holding' then
    if not (known and known.state == 'holding') then replace(field, old, claim) end
  elseif known and known.state == 'waiting' then
    if claim.state == 'sent' then notices.tell(session, field, claim, string.format('queued %d', known.order)) end
  elseif known and not totals.recovery then
    -- In a recovery, a grant that nobody acted on may be from a past that Redis has lost part of.
    notices.admit(session, field, claim, known.spent)
  elseif claim.state == 'waiting' then
    replace(field, old, claim)
    totals.order = math.max(totals.order, claim.order)
    local reason = nesting.never_fits(claim)
    if reason then notices.dismiss(field, reason) end
  else
    replace(field, old, nil)
    notices.tell(session, field, claim, 'again')
  end
end

for position = header.from, math.min(header.to, session.slots) - 1 do
  local field = records.ticket_field(session, position)
  reconcile(field, records.fetch(field), stated[field])
end
if has_nested_waiter then nesting.break_deadlocks() end

if header.to >= session.slots then
  settle()
else
  require('recovery').extend()
end
if session.in_use > 0 then require('recovery').on_holder_heard() end
save_pool()
-- It always gets the limits: a pool that was restored may have reused a revision.
return require('reply').build(false, { session.slots, session.epoch or '' })
