-- Every operation of the Redis store. Redis runs a script as a whole, which makes each one atomic.
--
-- An entry's name is its key, a zero byte and its owner. Redis itself expires the value, and each
-- write clears some of what that leaves behind in the indexes.
local VALUE = 'ptc-bridge:value:' -- and the name
local OWNED = 'ptc-bridge:owned:' -- and the owner: that owner's names, in order
local NAMES = 'ptc-bridge:names' -- all names, in order
local USED = 'ptc-bridge:used' -- names without a ttl, by last use
local EXPIRES = 'ptc-bridge:expires' -- names with a ttl, by deadline
local SIZES = 'ptc-bridge:sizes'
local TOTAL = 'ptc-bridge:total'
local FORMAT = 'ptc-bridge:format'
local LIMITS = 'ptc-bridge:limits' -- the store's own: as bridges read them, and as this script does

-- One argument has all but the values, as the client is slow to send many.
local terms, operation, owner, keys, option = unpack(cjson.decode(ARGV[1]))
local format, overhead, limits, follows_store = unpack(terms)
local call = redis.call
local clock = call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000

local found = call('GET', FORMAT)
if found and (tonumber(found) or math.huge) > format then
  return redis.error_reply('FORMAT ' .. found)
end
-- The mark shuts older replicas out. Only a turn sets it, so that `doctor` or `report` can run beside them.
local kind = string.match(keys[1] or '', '^%a+')
if not found or (tonumber(found) < format and (kind == 'record' or kind == 'jobs')) then
  call('SET', FORMAT, format)
end

local recorded = follows_store and call('HGET', LIMITS, 'script')
if recorded then
  local starts, after, before = unpack(cjson.decode(recorded))
  limits = now >= starts and after or before
end
local max_bytes, idle, refresh = unpack(limits)

local function name_of(key)
  return key .. '\0' .. owner
end

local function owned(name)
  return OWNED .. string.sub(name, string.find(name, '\0', 1, true) + 1)
end

local function resize(name, size)
  call('INCRBY', TOTAL, size - (call('HGET', SIZES, name) or 0))
  if size > 0 then call('HSET', SIZES, name, size) else call('HDEL', SIZES, name) end
end

local function delete(name)
  local existed = call('UNLINK', VALUE .. name)
  for _, index in ipairs({ NAMES, owned(name), USED, EXPIRES }) do call('ZREM', index, name) end
  resize(name, 0)
  return existed
end

local written = 0

local function write(name, value, ttl)
  local timed = ttl ~= cjson.null
  call('SET', VALUE .. name, value, 'PX', timed and ttl or idle)
  call('ZADD', NAMES, 0, name)
  call('ZADD', owned(name), 0, name)
  call('ZREM', timed and USED or EXPIRES, name)
  call('ZADD', timed and EXPIRES or USED, timed and now + ttl or now, name)
  resize(name, #value + overhead)
  written = written + #value
end

local function use(name)
  local value = call('GET', VALUE .. name)
  local used = value and call('ZSCORE', USED, name)
  if used and now - used > refresh then
    call('ZADD', USED, now, name)
    call('PEXPIRE', VALUE .. name, idle)
  end
  return value
end

local function sweep()
  -- More than was written, so that sweeping keeps up.
  local batch = #keys + 100
  for index, due in pairs({ [EXPIRES] = now, [USED] = now - idle }) do
    for _, name in ipairs(call('ZRANGEBYSCORE', index, '-inf', due, 'LIMIT', 0, batch)) do delete(name) end
  end
  -- Bounded as well, so that lowering the limit does not hold Redis up.
  for _ = 1, batch + written / overhead do
    local name = tonumber(call('GET', TOTAL) or 0) > max_bytes and call('ZRANGE', USED, 0, 0)[1]
    if not name then break end
    delete(name)
  end
end

-- Two strings, as the client is also slow to read many: the lengths, with -1 for none, and the bytes.
local function pack(values)
  local lengths = {}
  for i, value in ipairs(values) do
    lengths[i] = value and #value or -1
    values[i] = value or ''
  end
  return { table.concat(lengths, ' '), table.concat(values) }
end

local operations = {}

function operations.get()
  local values = {}
  for i, key in ipairs(keys) do values[i] = use(name_of(key)) end
  return pack(values)
end

function operations.put()
  for i, key in ipairs(keys) do write(name_of(key), ARGV[i + 1], option) end
  sweep()
end

function operations.add()
  local held = {}
  for i, key in ipairs(keys) do
    held[i] = use(name_of(key))
    if not held[i] then write(name_of(key), ARGV[i + 1], cjson.null) end
  end
  sweep()
  return pack(held)
end

function operations.swap()
  local name = name_of(keys[1])
  local ttl, has_old, has_new = unpack(option)
  if call('GET', VALUE .. name) ~= (has_old and ARGV[2]) then return 0 end
  if has_new then write(name, ARGV[3], ttl) else delete(name) end
  sweep()
  return 1
end

function operations.increment()
  local name = name_of(keys[1])
  if call('EXISTS', VALUE .. name) == 1 then return call('INCRBY', VALUE .. name, ARGV[2]) end
  write(name, ARGV[2], option)
  sweep()
  return tonumber(ARGV[2])
end

function operations.scan()
  local index = owner == cjson.null and NAMES or OWNED .. owner
  local low, high, results = '[' .. ARGV[2], '(' .. ARGV[3], {}
  while #results / 2 < option do
    local names = call('ZREVRANGEBYLEX', index, high, low, 'LIMIT', 0, option - #results / 2)
    if #names == 0 then break end
    for _, name in ipairs(names) do
      local value = call('GET', VALUE .. name)
      if value then
        results[#results + 1] = name
        results[#results + 1] = value
      else
        delete(name)
      end
    end
    high = '(' .. names[#names]
  end
  return pack(results)
end

function operations.erase()
  local count = 0
  for _, name in ipairs(call('ZRANGE', OWNED .. owner, 0, -1)) do count = count + delete(name) end
  return count
end

function operations.rewrite()
  local name = name_of(keys[1])
  local held = call('GET', VALUE .. name)
  if held ~= ARGV[2] then return { 0, held } end
  call('SET', VALUE .. name, ARGV[3], 'PX', math.max(call('PTTL', VALUE .. name), 1))
  resize(name, #ARGV[3] + overhead)
  return { 1 }
end

function operations.read_limits()
  return { call('HGET', LIMITS, 'record') or '', call('EXISTS', USED) }
end

function operations.write_limits()
  if (call('HGET', LIMITS, 'record') or '') ~= ARGV[2] then return 0 end
  call('HSET', LIMITS, 'record', ARGV[3], 'script', ARGV[4])
  return 1
end

return operations[operation]()
