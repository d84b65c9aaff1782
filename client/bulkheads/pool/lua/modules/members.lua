-- The members of the index, which sort as text. Nothing else knows how they are spelled.
--
--   A waiter: a prefix, and then its place: its rank (4 characters), its order of arrival (16) and its field (20).
--   A review: 'l', 's' or 'i', and then its time (13) and its session's field.
local members = {
  ALL = 'q',
  NESTED = 'q-',
  ELIGIBLE = 'e',
  -- Those whom an edit may concern: each key's waiters, and heavy or nested ones without a key.
  SPECIAL = 'k',
  KEYLESS = 'k-',
}

local RANK_LENGTH, ORDER_LENGTH, FIELD_LENGTH, TIME_LENGTH = 4, 16, 20, 13
local PLACE_LENGTH = RANK_LENGTH + ORDER_LENGTH + FIELD_LENGTH
-- A rank is this less the priority, so that the highest priority sorts first.
local HIGHEST_PRIORITY = 1000
local LARGEST_NEGATIVE_RANK = 999

function members.key_prefix(key)
  return 'k' .. #key .. ':' .. key
end

-- A nested waiter is stored with a priority above any that a caller can ask for. Its rank is then its weight,
-- negated, so that it sorts before all other waiters, and before heavier nested ones.
function members.nested_priority(ticket)
  return HIGHEST_PRIORITY + math.min(ticket.weight, LARGEST_NEGATIVE_RANK)
end

function members.place(field, ticket)
  return string.format('%04d%016d%s', HIGHEST_PRIORITY - ticket.priority, ticket.order, field)
end

function members.place_of(waiter)
  return waiter:sub(-PLACE_LENGTH)
end

function members.field_of(waiter)
  return waiter:sub(-FIELD_LENGTH)
end

function members.priority_of(waiter)
  return HIGHEST_PRIORITY - waiter:sub(-PLACE_LENGTH, -PLACE_LENGTH + RANK_LENGTH - 1)
end

function members.review(kind, due, session_field)
  return string.format('%s%013d%s', kind, due, session_field)
end

-- Returns its time and its session's field.
function members.read_review(review)
  return tonumber(review:sub(2, 1 + TIME_LENGTH)), review:sub(2 + TIME_LENGTH)
end

return members
