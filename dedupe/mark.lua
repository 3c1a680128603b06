-- Marks one chunk of a batch and says which of its members were marked before.
--
-- KEYS: the receipt; for each group, its sizes and then the current and previous
--       slice of each of its runs; and the marking turn (left out to do without)
-- runs: for each run of members, its shard (1 byte) and its length (2 bytes)
-- Returns two bytes a member, 1 or 0: for each run, whether each member is in
-- the current slice, then whether each is in the previous one. Returns false,
-- having done nothing, unless the batch has the turn.
local token, lease, turn_lease, ttl, capacity = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5])
local last, runs, members = ARGV[6] == '1', ARGV[7], ARGV[8]
local call, unpack, char, rep = redis.call, unpack, string.char, string.rep
local receipt = KEYS[1]
local turn = string.sub(KEYS[#KEYS], -5) == ':turn' and KEYS[#KEYS]

-- A group's sizes count the marks in each of its eight current slices, so that
-- the user needs no right to SCARD. They outlast those slices; if Redis evicts
-- them, the slices count as full.
local sizes_format, all_full = '<IIIIIIII', rep('\255', 32)
local sizes_ttl = string.format('%d', math.ceil(ttl * 2.125))

-- UNLINK frees the old slice off the main thread.
local function rotate(current, previous)
  call('UNLINK', previous)
  call('RENAME', current, previous)
end

-- A slice takes marks for one ttl, or until it is full, and keeps them until the
-- next one has done the same. Under traffic it is unlinked within its grace. The
-- grace differs by shard so that idle slices do not all expire at once.
-- Returns the two answers and the current slice's new size.
local function mark(current, previous, size, shard, n, list)
  local grace = math.ceil(ttl * (256 + shard) / 4096)
  local left = call('PTTL', current)
  if left == -2 then
    size = 0
  elseif left <= ttl + grace then
    rotate(current, previous)
    size = 0
  end

  local in_current = char(unpack(call('SMISMEMBER', current, unpack(list, 1, n))))
  if not string.find(in_current, '\0', 1, true) then
    return in_current, in_current, size
  end
  local in_previous = in_current
  if call('EXISTS', previous) == 1 then
    in_previous = char(unpack(call('SMISMEMBER', previous, unpack(list, 1, n))))
  end

  if size > 0 and size + n > capacity then
    rotate(current, previous)
    size = 0
  end
  local added = call('SADD', current, unpack(list, 1, n < capacity and n or capacity))
  if size == 0 then
    call('PEXPIRE', current, 2 * ttl + grace)
  end
  return in_current, in_previous, size + added
end

local function mark_runs()
  local parts, at, key = {}, 1, 2
  local group, sizes_key, sizes
  local function save_sizes()
    call('SET', sizes_key, struct.pack(sizes_format, unpack(sizes, 1, 8)), 'PX', sizes_ttl)
  end
  for i = 1, #runs / 3 do
    local shard, n = struct.unpack('<BH', runs, 3 * i - 2)
    local place = shard % 8 + 1
    if shard - place ~= group then
      if group then
        save_sizes()
      end
      group, sizes_key, key = shard - place, KEYS[key], key + 1
      sizes = { struct.unpack(sizes_format, call('GET', sizes_key) or all_full) }
    end
    local list = { struct.unpack(rep('c6', n), members, at) }
    parts[2 * i - 1], parts[2 * i], sizes[place] = mark(KEYS[key], KEYS[key + 1], sizes[place], shard, n, list)
    at, key = list[n + 1], key + 2
  end
  save_sizes()
  return table.concat(parts)
end

if turn and call('GET', turn) ~= token then
  return false
end

-- The receipt gives a second run the first run's answer. Without it a batch
-- would see its own marks.
local answer = call('GET', receipt)
if not answer then
  answer = mark_runs()
  call('SET', receipt, answer, 'PX', lease)
end

if turn and last then
  call('UNLINK', turn)
elseif turn then
  call('PEXPIRE', turn, turn_lease)
end
return answer
