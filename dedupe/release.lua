-- Deletes a batch's lock if it holds the given token. Returns 1 if it did.
--
-- KEYS: the lock, the live batches
local lock, live, token = KEYS[1], KEYS[2], ARGV[1]

if redis.call('GETRANGE', lock, 0, #token - 1) ~= token then
  return 0
end
redis.call('ZREM', live, token)
return redis.call('UNLINK', lock)
