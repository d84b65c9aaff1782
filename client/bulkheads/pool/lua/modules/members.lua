-- The members of the index, which sort as text. Nothing else knows how they are spelled, but for
-- those of modules/job_lists.lua.
--
--   A waiter: a prefix, and then its place: its rank (4 characters), its order of arrival (16) and its field (20).
--   A review: a prefix, and then its time (13) and its session's field.
--   A timer: a prefix, and then its time in microseconds (16), and a ticket's field or a key.
--   An eligible waiter under fair share: a prefix, its rank, its key's load and turn (20 each), and its place.
--   A key's length: a prefix, and then the count of its waiters (8) and the key.

local RANK_LENGTH = 4
local ORDER_LENGTH = 16
local FIELD_LENGTH = 20
local PLACE_LENGTH = RANK_LENGTH + ORDER_LENGTH + FIELD_LENGTH
local TIME_LENGTH = 13
local TIMER_LENGTH = 16
local COUNT_LENGTH = 8
-- A rank is this less the priority, so that the highest priority sorts first.
local HIGHEST_PRIORITY = 1000
local LARGEST_NEGATIVE_RANK = 999

local function key_prefix(key)
  return SPECIAL .. #key .. ':' .. key
end

-- A nested waiter is stored with a priority above any that a caller can ask for. Its rank is then its weight,
-- negated, so that it sorts before all other waiters, and before heavier nested ones.
local function nested_priority(ticket)
  return HIGHEST_PRIORITY + math.min(ticket.weight, LARGEST_NEGATIVE_RANK)
end

local function place(field, ticket)
  return string.format('%04d%016d%s', HIGHEST_PRIORITY - ticket.priority, ticket.order, field)
end

local function place_of(waiter)
  return waiter:sub(-PLACE_LENGTH)
end

local function field_of(waiter)
  return waiter:sub(-FIELD_LENGTH)
end

local function priority_of(waiter)
  return HIGHEST_PRIORITY - waiter:sub(-PLACE_LENGTH, -PLACE_LENGTH + RANK_LENGTH - 1)
end

local function write_review(kind, due, session_field)
  return string.format('%s%013d%s', kind, due, session_field)
end

-- Returns its time and its session's field.
local function read_review(review)
  return tonumber(review:sub(2, 1 + TIME_LENGTH)), review:sub(2 + TIME_LENGTH)
end

local function write_timer(prefix, due, name)
  return string.format('%s%016d', prefix, due) .. name
end

local function read_timer(timer)
  return tonumber(timer:sub(2, 1 + TIMER_LENGTH)), timer:sub(2 + TIMER_LENGTH)
end

local function write_fair(prefix, waiter_place, load, turn)
  return string.format('%s%s%020.6f%020.6f%s', prefix, waiter_place:sub(1, RANK_LENGTH), load, turn, waiter_place)
end

local function write_length(waiters, key)
  return string.format('%s%08d', BY_WAITERS, waiters) .. key
end

local function read_length(length)
  return tonumber(length:sub(2, 1 + COUNT_LENGTH)), length:sub(2 + COUNT_LENGTH)
end

return {
  key_prefix = key_prefix,
  nested_priority = nested_priority,
  place = place,
  place_of = place_of,
  field_of = field_of,
  priority_of = priority_of,
  write_review = write_review,
  read_review = read_review,
  write_timer = write_timer,
  read_timer = read_timer,
  write_fair = write_fair,
  write_length = write_length,
  read_length = read_length,
}
