-- Opens a batch: takes its lock and returns the tokens of the older batches
-- that still hold theirs. A second run returns no younger batch, so waiting
-- for the answer forms no cycle.
--
-- KEYS: the lock, the live batches, and the marking turn (left out to do without)
-- Returns false, having done nothing, while another batch has the turn.
local lock, live, turn = KEYS[1], KEYS[2], KEYS[3]
local token, lease, turn_lease, members = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

if turn then
  local holder = redis.call('GET', turn)
  if holder and holder ~= token then
    return false
  end
  redis.call('SET', turn, token, 'PX', turn_lease)
end
redis.call('SET', lock, token .. members, 'NX', 'PX', lease)

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
redis.call('ZREMRANGEBYSCORE', live, '-inf', now - lease * 1000)
redis.call('ZADD', live, 'NX', now, token)
redis.call('PEXPIRE', live, lease)
return redis.call('ZRANGE', live, '-inf', '(' .. redis.call('ZSCORE', live, token), 'BYSCORE')
