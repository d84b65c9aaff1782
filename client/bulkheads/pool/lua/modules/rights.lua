-- Redis does not roll a script back, so a missing right must show before the first write.
-- Every script checks all of them but exchange.lua, which follows a restatement on the same connection.
local function check()
  local may = redis.acl_check_cmd
  local denied = not may('HSET', STATE, '', '') and 'HSET'
    or not may('HDEL', STATE, '') and 'HDEL'
    or not may('HGET', STATE, '') and 'HGET'
    or not may('ZADD', INDEX, '0', '') and 'ZADD'
    or not may('ZREM', INDEX, '') and 'ZREM'
    or not may('ZRANGE', INDEX, '0', '0') and 'ZRANGE'
  if denied then error({ err = 'NOPERM this user may not run ' .. denied .. ', which a pool needs' }) end
end

return { check = check }
