-- How the index spells what it lists by time.
--
--   A review: a prefix, and then its time (13 characters) and its session's field.
--   A timer: a prefix, and then its time in microseconds (16), and a ticket's field or a key.

local TIME_LENGTH = 13
local TIMER_LENGTH = 16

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

return { write_review = write_review, read_review = read_review, write_timer = write_timer, read_timer = read_timer }
