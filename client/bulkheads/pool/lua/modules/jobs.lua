-- Calls that are tries of a job, which can leave and come back. local/jobs.py has the same rules.
--
-- Such a ticket has `job`: the order of the job's first arrival, or 0 if this is that. It waits in that place, and
-- outside maxQueueing. A try that may not wait is told the place and an outlook, which waiting/jobs.py explains.
-- No slot is ever kept for a job that is away.
--
-- The record 'jobs' measures the present backlog. Times are microseconds.
--   hold, holds  The mean time for which its jobs held their permits, and of how many that is the mean.
--   started      When a job last started, and `admitted`, the pool's count of admissions then.
--   tried        When a job last came.
--   floor        Jobs from before this order are not expected back.
--   ends         When the backlog is over, unless more jobs come.
local lists = require('job_lists')

-- waiting/jobs.py has the same figures, and explains them.
local HOLDS_IN_THE_MEAN = 32
local JOB_LATE_AFTER = 5000000
local JOBS_QUIET_AFTER = 2000000

local function priority_of(ticket)
  -- A nested waiter's is higher than any other.
  return math.min(ticket.priority or 0, 1000)
end

local function on_try(place)
  local backlog = lists.backlog()
  if microseconds >= backlog.ends then
    backlog.hold, backlog.holds, backlog.floor = 0, 0, microseconds
    backlog.started, backlog.admitted, backlog.tried = microseconds, totals.admitted, microseconds
  end
  local was_quiet = microseconds - backlog.tried >= JOBS_QUIET_AFTER
  backlog.tried = microseconds
  if place > 0 then
    backlog.floor, backlog.ends = math.min(backlog.floor, place), math.max(backlog.ends, microseconds + JOB_LATE_AFTER)
    lists.forget(place)
  end
  return backlog, was_quiet
end

-- Returns how many times the jobs ahead fill these slots, and the microseconds that they take in these rates.
local function time_for(ahead, ticket, slots, rates)
  local rate_time = 0
  for _, rate in ipairs(rates or {}) do
    local cost = ahead * (ticket.cost and ticket.cost[rate.name] or 1) - (rate.burst or rate.limit / 20)
    rate_time = math.max(rate_time, cost * rate.per * 1000 / rate.limit)
  end
  return slots and math.floor(ahead / math.max(math.floor(slots / ticket.weight), 1)) or 0, math.min(rate_time, 2 ^ 50)
end

local function outlook(ticket, backlog)
  local key, priority = ticket.key, priority_of(ticket)
  local ahead, key_rounds, key_time = lists.count_ahead(false, nil, priority, ticket.job, backlog.floor), 0, 0
  if lists.keys_matter() then
    local own, limits = lists.count_ahead(true, key, priority, ticket.job, backlog.floor), key and limits_of(key) or {}
    key_rounds, key_time = time_for(own, ticket, limits.keyMaxParallelization, limits.keyRates)
    -- Other keys' jobs may be held back, or have had their share. At the least, each key takes turns with this one.
    local turns = math.floor(own / (spec.fair and limits.share or 1)) + 1
    ahead = math.min(ahead, own + lists.count_other_lines(key, 1) + lists.count_other_lines(key, turns) * (turns - 1))
  end
  local rounds, rate_time = time_for(ahead, ticket, spec.maxParallelization, spec.rates)
  local waiting = lists.count_waiting()
  return string.format(
    'outlook,%d,%d,%d,%d,%d,%d',
    math.max(rounds, key_rounds),
    math.max(rate_time, key_time),
    backlog.hold,
    microseconds - backlog.started,
    ahead > waiting and 1 or 0,
    waiting == 0 and totals.admitted > backlog.admitted and 1 or 0
  )
end

-- For a try that cannot start now. Returns its place.
local function hold_back(field, ticket, order, may_wait)
  ticket.job = ticket.job > 0 and math.min(ticket.job, order) or order
  local backlog = on_try(ticket.job)
  if not may_wait then
    require('notices').tell(caller, field, ticket, string.format('%s %d', outlook(ticket, backlog), ticket.job))
  end
  return ticket.job
end

local function account_job(ticket, sign)
  if ticket.state == 'waiting' and sign == REMOVE then
    lists.forget(ticket.order)
  elseif ticket.state == 'waiting' then
    on_try(ticket.order)
    -- Version 0.1 takes waiters out of the queue, and not off these lists.
    local ends = microseconds + (ticket.job_wait + RENEWAL_INTERVAL) * 1000
    lists.remember(ticket.order, 'waiting', ticket.key, priority_of(ticket), ends)
  elseif ticket.state == 'holding' and sign == ADD and (totals.jobs_due or ticket.job > 0) then
    local backlog, was_quiet = on_try(ticket.job)
    backlog.started, backlog.admitted = microseconds, totals.admitted
    -- A slot stood free and none of them came for it. Their queue may have been purged.
    if was_quiet and ticket.job == 0 then backlog.floor = microseconds end
  end
end

local function on_release(ticket)
  if ticket.job == 0 or not totals.jobs_due then return end
  local backlog = lists.backlog()
  if microseconds >= backlog.ends then return end
  backlog.holds = math.min(backlog.holds + 1, HOLDS_IN_THE_MEAN)
  backlog.hold = backlog.hold + (math.max(now - ticket.since, 1) * 1000 - backlog.hold) / backlog.holds
end

-- `stay` is the microseconds until the job is due back.
local function defer(place, key, priority, stay)
  on_try(place)
  require('records').tally('deferred', 1)
  lists.remember(place, 'away', key or nil, priority, microseconds + stay + JOB_LATE_AFTER)
end

-- The last waiter under a prefix that is no job, if this call outranks it.
local function caller_outranked(prefix, ticket)
  local index, members = require('index'), require('members')
  local last = index.last(prefix)
  while last and members.priority_of(last) < ticket.priority do
    if not require('records').fetch(members.field_of(last)).job then return last end
    last = index.last(prefix, last)
  end
end

return {
  hold_back = hold_back,
  account = account_job,
  on_release = on_release,
  defer = defer,
  caller_outranked = caller_outranked,
}
