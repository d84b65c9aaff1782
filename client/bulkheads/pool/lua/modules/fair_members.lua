-- How the index spells the lists of fair share. modules/members.lua says what a waiter's rank and place are.
--
--   An eligible waiter: a prefix, its rank, its key's load and turn (20 characters each), and its place.
--   A key's length: a prefix, and then the count of its waiters (8) and the key.

local COUNT_LENGTH = 8

local function write_fair(prefix, waiter_place, load, turn)
  return string.format('%s%s%020.6f%020.6f%s', prefix, waiter_place:sub(1, RANK_LENGTH), load, turn, waiter_place)
end

local function write_length(waiters, key)
  return string.format('%s%08d', BY_WAITERS, waiters) .. key
end

local function read_length(length)
  return tonumber(length:sub(2, 1 + COUNT_LENGTH)), length:sub(2 + COUNT_LENGTH)
end

return { write_fair = write_fair, write_length = write_length, read_length = read_length }
