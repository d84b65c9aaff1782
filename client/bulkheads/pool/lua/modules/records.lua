-- Reading records, and the names of their fields.
-- A session's field is 's:' and its id, and its identity's is 'w:' and the id. A ticket's is 't:', its
-- session's id, and its index in that session in hexadecimal.

local KIND_LENGTH = 2
local ID_LENGTH = 12

local cache = { ticket = nil, session = nil }

-- Returns false for a record that does not exist. To write one back, put it in `changes`.
local function fetch(field)
  if caller and field == caller.field then return caller end
  local record = changes[field]
  if record == nil then record = cache[field] end
  if record == nil then
    local packed = call('HGET', STATE, field)
    record = packed and cmsgpack.unpack(packed)
    cache[field] = record
  end
  return record
end

-- The id in the field of a session, an identity or a ticket.
local function session_id(field)
  return field:sub(KIND_LENGTH + 1, KIND_LENGTH + ID_LENGTH)
end

local function ticket_index(field)
  return field:sub(KIND_LENGTH + ID_LENGTH + 1)
end

local function ticket_field(session, index)
  return string.format('t:%s%06x', session_id(session.field), index)
end

-- `name` is a session's id, or 'host:' and a host's.
local function channel(name)
  return STATE:sub(1, -#'state' - 1) .. name
end

-- Counts something that happens too seldom to deserve a place in `totals`.
local function tally(name, amount)
  local tallies = fetch('tallies') or {}
  tallies[name] = (tallies[name] or 0) + amount
  changes.tallies = tallies
end

return {
  fetch = fetch,
  session_id = session_id,
  ticket_index = ticket_index,
  ticket_field = ticket_field,
  channel = channel,
  tally = tally,
}
