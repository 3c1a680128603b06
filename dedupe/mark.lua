-- Marks one chunk of a batch and says which of its members were marked before.
--
-- KEYS: the receipt; each run's current and previous slice; and the marking
--       turn (left out to mark without it)
-- runs: for each run of members, its shard (1 byte) and its length (2 bytes)
-- Returns two bytes a member, 1 or 0: for each run, whether each member is in
-- the current slice, then whether each is in the previous one. Returns false,
-- having done nothing, unless the batch has the turn.
local token, lease, turn_lease, ttl = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local last, runs, members = ARGV[5] == '1', ARGV[6], ARGV[7]
local call, unpack, char, rep = redis.call, unpack, string.char, string.rep
local count = #runs / 3
local receipt, turn = KEYS[1], KEYS[2 * count + 2]

-- A slice takes marks for one ttl and then keeps them for another. Under
-- traffic it is unlinked, off the main thread, within its grace. The grace
-- differs by shard so that idle slices do not all expire at once.
local function mark(current, previous, shard, n, list)
  local grace = math.ceil(ttl * (256 + shard) / 4096)
  local left = call('PTTL', current)
  if left ~= -2 and left <= ttl + grace then
    call('UNLINK', previous)
    call('RENAME', current, previous)
    left = -2
  end

  local in_current = char(unpack(call('SMISMEMBER', current, unpack(list, 1, n))))
  if not string.find(in_current, '\0', 1, true) then
    return in_current, in_current
  end
  call('SADD', current, unpack(list, 1, n))
  if left == -2 then
    call('PEXPIRE', current, 2 * ttl + grace)
  end
  if call('EXISTS', previous) == 0 then
    return in_current, in_current
  end
  return in_current, char(unpack(call('SMISMEMBER', previous, unpack(list, 1, n))))
end

if turn and call('GET', turn) ~= token then
  return false
end

-- The receipt gives a second run the first run's answer. Without it a batch
-- would see its own marks.
local answer = call('GET', receipt)
if not answer then
  local parts, at = {}, 1
  for i = 1, count do
    local shard, n = struct.unpack('<BH', runs, 3 * i - 2)
    local list = { struct.unpack(rep('c6', n), members, at) }
    at = list[n + 1]
    parts[2 * i - 1], parts[2 * i] = mark(KEYS[2 * i], KEYS[2 * i + 1], shard, n, list)
  end
  answer = table.concat(parts)
  call('SET', receipt, answer, 'PX', lease)
end

if turn and last then
  call('UNLINK', turn)
elseif turn then
  call('PEXPIRE', turn, turn_lease)
end
return answer
