-- The jobs that the pool remembers, each under its order of arrival. local/jobs.py has the same rules.
-- Nothing here decides who runs: a job's place travels in its message, and these only foretell its turn.
--
-- A job is 'waiting' in the queue, 'away' in its broker, or 'overdue' if it has not come back in time.
-- The index lists it under these prefixes, and only this module spells the members:
--
-- | Prefix       | Lists                              | By                          |
-- | JOB_TIMERS   | Every job                          | The end of its state        |
-- | JOBS_BY_AGE  | Those that are away or overdue     | Order                       |
-- | JOB_LINE     | Those that are waiting or away     | Rank and order              |
-- | KEY_LINES    | The same, if keys matter to a turn | Key, rank and order         |
-- | LINE_LENGTHS | The keys that have such a line     | Its length                  |
-- | JOBS_WAITING | Those that are waiting             | Key and order               |
--
-- None of the timers is due before `totals.jobs_due`, in microseconds. That is set while the record 'jobs' exists.
local index, members, records = require('index'), require('members'), require('records')

local JOB_TIMERS = 'x'
local JOBS_BY_AGE = 'a'
local JOB_LINE = 'j'
local KEY_LINES = 'y'
local LINE_LENGTHS = 'c'
local JOBS_WAITING = 'w'

-- waiting/jobs.py has the same figures. The time is in microseconds.
local MOST_JOBS = 20000
local OVERDUE_KEPT = 300000000

-- An ACL that was written for version 0.1 lacks it. Jobs then keep their places, but their turns are guessed.
local may_count = redis.acl_check_cmd('ZLEXCOUNT', INDEX, '-', '+')

local function count(from, below)
  if not may_count then return 0 end
  index.flush()
  return call('ZLEXCOUNT', INDEX, '[' .. from, '(' .. (below or from .. '\255'))
end

local function digits(order)
  return string.format('%016d', order)
end

local function rank(priority)
  return string.format('%04d', 1000 - priority)
end

local function of_key(prefix, key)
  return prefix .. members.key_prefix(key or NO_KEY)
end

local function write_length(length, key)
  return length > 0 and string.format('%s%08d', LINE_LENGTHS, length) .. (key or NO_KEY) or nil
end

local function keys_matter()
  return may_count and (spec.fair or spec.keyMaxParallelization or spec.keyRates or spec.keyOverrides) and true
end

-- What the jobs have in common. modules/jobs.lua keeps its measurements there too.
local function backlog()
  local found = records.fetch('jobs') or { count = 0, away = 0, ends = 0 }
  changes.jobs, totals.jobs_due = found, totals.jobs_due or microseconds
  return found
end

local function list(order, job, sign)
  local all, place = backlog(), rank(job.priority) .. order
  changes['j:' .. order], all.count = sign == ADD and job, all.count + sign
  index.change(sign, require('time_members').write_timer(JOB_TIMERS, job.ends, order))
  if job.state == 'waiting' then
    index.change(sign, of_key(JOBS_WAITING, job.key) .. order)
  else
    all.away = all.away + sign
    index.change(sign, JOBS_BY_AGE .. order)
  end
  if job.state == 'overdue' then return end
  index.change(sign, JOB_LINE .. place)
  if job.by_key then
    local length = count(of_key(KEY_LINES, job.key))
    index.replace(write_length(length, job.key), write_length(length + sign, job.key))
    index.change(sign, of_key(KEY_LINES, job.key) .. place)
  end
end

local function forget(order)
  local job = records.fetch('j:' .. digits(order))
  if job then list(digits(order), job, REMOVE) end
end

-- `ends` is when it is overdue or, if it is waiting, when it has surely gone.
local function remember(order, state, key, priority, ends)
  forget(order)
  local all = backlog()
  all.ends = math.max(all.ends, ends)
  if state == 'away' and all.count >= MOST_JOBS then return end
  totals.jobs_due = math.min(totals.jobs_due, ends)
  list(digits(order), { state = state, key = key, priority = priority, ends = ends, by_key = keys_matter() }, ADD)
end

-- Looks at so many jobs at most, and returns how many it did.
local function sweep(most)
  local all, found = backlog(), index.first(JOB_TIMERS, most + 1)
  local next_due, swept = math.max(all.ends, microseconds + OVERDUE_KEPT), 0
  for _, timer in ipairs(found) do
    local ends, order = require('time_members').read_timer(timer)
    if ends > microseconds or swept == most then
      next_due = math.min(next_due, ends)
      break
    end
    local job = records.fetch('j:' .. order)
    list(order, job, REMOVE)
    if job.state == 'away' and ends + OVERDUE_KEPT > microseconds then
      list(order, { state = 'overdue', priority = 0, ends = ends + OVERDUE_KEPT }, ADD)
      next_due = math.min(next_due, ends + OVERDUE_KEPT)
    end
    swept = swept + 1
  end
  totals.jobs_due, changes.totals = all.count > 0 and next_due or all.ends, totals
  if all.count == 0 and all.ends <= microseconds then
    changes.jobs, totals.jobs_due = false, nil
  end
  return swept
end

-- How many go before this place: of all jobs, or of those in the line of its key. Of its own priority, those
-- from before `floor` do not count.
local function count_ahead(is_by_key, key, priority, order, floor)
  local line = is_by_key and of_key(KEY_LINES, key) or JOB_LINE
  local peers = line .. rank(priority)
  return count(line, peers) + count(peers .. digits(floor), peers .. digits(order))
end

-- How many other keys have a line of this length or more.
local function count_other_lines(key, length)
  local is_own_counted = count(of_key(KEY_LINES, key)) >= length
  return count(write_length(length, ''), LINE_LENGTHS .. '\255') - (is_own_counted and 1 or 0)
end

-- Those of one key or, without a key, all.
local function count_waiting(key)
  return count(key and of_key(JOBS_WAITING, key) or JOBS_WAITING)
end

-- Returns how many are away or overdue, and the milliseconds since the oldest of them first came.
local function describe()
  local oldest = index.first(JOBS_BY_AGE, '1')[1]
  return { records.fetch('jobs').away, oldest and math.max(microseconds - oldest:sub(2), 0) / 1000 or 0 }
end

return {
  backlog = backlog,
  keys_matter = keys_matter,
  remember = remember,
  forget = forget,
  sweep = sweep,
  count_ahead = count_ahead,
  count_other_lines = count_other_lines,
  count_waiting = count_waiting,
  describe = describe,
}
