-- How the index spells a waiter: a prefix, and then its place, which is its rank (4 characters), its order of
-- arrival (16) and its field (20). Members sort as text. Only the modules named *members and job_lists spell them.

local ORDER_LENGTH = 16
local FIELD_LENGTH = 20
local PLACE_LENGTH = RANK_LENGTH + ORDER_LENGTH + FIELD_LENGTH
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

return {
  key_prefix = key_prefix,
  nested_priority = nested_priority,
  place = place,
  place_of = place_of,
  field_of = field_of,
  priority_of = priority_of,
}
