-- Applies one batch of a process: renews its lease, frees what it released, and decides its arrivals.
--
-- ARGV: the six named below; each released field; a field and options for each arrival; and perhaps extras.
--   Options are a JSON object that becomes the ticket or, for a plain call, just its site. Extras are JSON too.
-- Returns one of:
--   'absent', for no pool;
--   'restate', if this is not the batch that the pool expects next, which then changes no ticket;
--   the count of hints sent to the session, if every arrival is admitted and there is nothing else to tell;
--   a full reply, whose own values are the first arrival's order and the arrivals' outcomes.
local FIRST_RELEASE = 7
local OPENING_BRACE = 123
local arguments = ARGV
local server, session_field, epoch, batch, known_revision, release_count = unpack(arguments, 1, FIRST_RELEASE - 1)
local batch_number, first_arrival = batch + 0, FIRST_RELEASE + release_count
local extras = (#arguments - first_arrival) % 2 == 0 and arguments[#arguments]

local stored =
  call('HMGET', STATE, 'spec', 'totals', session_field, unpack(arguments, FIRST_RELEASE, first_arrival - 1))
-- It needs no neighbours: a pool that has migrated is restated first.
if not open_pool(server, '', stored) then return 'absent' end
local session = stored[3] and not was_emptied and cmsgpack.unpack(stored[3])
if not (session and session.epoch == epoch and session.number + 1 == batch_number) then
  save_pool()
  return 'restate'
end
local knows_limits = known_revision + 0 == totals.revision
renew(session, batch_number, not knows_limits and session.expires)
if extras then require('extras').apply(cjson.decode(extras)) end

local last_packed, released
for position = 4, #stored do
  local packed = stored[position]
  if packed then
    if packed ~= last_packed then
      last_packed, released = packed, cmsgpack.unpack(packed)
    end
    account(session, arguments[FIRST_RELEASE + position - 4], released, REMOVE)
    if released.state == 'holding' then
      totals.released = totals.released + 1
      if now > released.since then totals.held = totals.held + now - released.since end
      if released.job then require('jobs').on_release(released) end
    end
  end
end
settle()

-- Only the outcomes other than 'admitted', by the arrival's position.
local other_outcomes, count = nil, 0
-- Plain calls from one site that are admitted together share one record.
local plain_site, plain_ticket
local first_order = totals.order + 1
for position = first_arrival, #arguments - 1, 2 do
  local field, options, ticket, outcome = arguments[position], arguments[position + 1], nil, nil
  local is_plain = options == plain_site or options:byte() ~= OPENING_BRACE
  if is_plain then
    ticket = options == plain_site and plain_ticket
      or { state = 'new', born = batch, since = now, weight = 1, site = options }
  else
    ticket = cjson.decode(options)
    ticket.born, ticket.since = batch, now
  end
  local fits_pool, fits_key = fits(ticket, totals.in_use, ticket.key and require('keys').use_of(ticket.key).in_use)
  local has_room = fits_pool and fits_key and not (is_timed() and require('timing').obstacle(ticket, false))

  if totals.deleted then
    outcome = 'not_found'
  elseif spec.observe then
    if not has_room then require('records').tally('over_limit', 1) end
  elseif budget <= 0 then
    -- Until the pool has settled, it cannot know who is ahead.
    outcome = 'again'
  elseif
    not has_room
    or totals.recovery
    or ticket.only_asks
    or totals.queued > 0 and not ticket.enclosing and require('arrivals').waiter_ahead(ticket)
  then
    if ticket == plain_ticket then ticket = { born = batch, since = now, weight = 1, site = options } end
    outcome = require('arrivals').hold_back(field, ticket, first_order + count)
  end

  count = count + 1
  if not outcome then
    ticket.may_wait = nil
    if spec.rateNames then
      if has_room then require('rates').spend(ticket) end
      if has_room and ticket.cost then require('notices').admit(caller, field, ticket, microseconds) end
    end
    -- An observing pool charges only some of its calls.
    if is_plain and not (spec.observe and spec.rateNames) then
      plain_site, plain_ticket = options, ticket
    end
    grant(session, field, ticket)
  else
    other_outcomes = other_outcomes or {}
    other_outcomes[count] = outcome
    if outcome ~= 'queued' and outcome ~= 'again' and outcome ~= 'later' then
      totals.refused = now
      if not ticket.job then require('records').tally(outcome, 1) end
    end
  end
  -- A key or a priority can change which waiter is first, and no release may come for one that time holds.
  if totals.queued > 0 and (not is_plain or spec.fair or is_timed()) then require('queue').serve() end
end
totals.order = totals.order + count
-- Each arrival can leave a key's record behind, so this keeps up with them.
if totals.sweep_due and microseconds >= totals.sweep_due then require('kept_keys').sweep(2 * count + 2) end
if totals.jobs_due and microseconds >= totals.jobs_due then require('job_lists').sweep(2 * count + 16) end
if totals.unanswered and session.in_use > 0 then require('recovery').on_holder_heard() end
save_pool()

local has_news = other_outcomes
  or extras
  or not knows_limits
  or budget <= 0
  or next_call_due()
  or loaded and (loaded.notices and loaded.notices.for_caller() or loaded.timing and totals.queued > 0)
if not has_news then return session.hints end

local outcomes = other_outcomes or {}
for position = 1, count do
  outcomes[position] = outcomes[position] or 'admitted'
end
return require('reply').build(knows_limits, { first_order, table.concat(outcomes, ' ') })
