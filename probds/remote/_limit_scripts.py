"""RL.HIT and RL.GCRA as scripts, on the same keys, for servers that load no modules.

KEYS holds a key for each limit. ARGV holds 1 to charge or 0 to peek, the cost, and then for each
key its limit, window in milliseconds and burst. Either every limit is charged or none is. The
reply has, for each key: allowed, remaining, retry after and reset after, as the commands give them.
"""

from probds.remote._link import Script

# `judge` looks at one key and returns its reply, and a function that charges it and updates that.
_FRAME = """
local time = redis.call('TIME')
local clock = time[1] * 1000 + math.floor(time[2] / 1000)
local cost = tonumber(ARGV[2])
JUDGE
local replies, charges, passes = {}, {}, ARGV[1] == '1'
for i, key in ipairs(KEYS) do
  local at = 3 * i
  replies[i], charges[i] = judge(key, ARGV[at] + 0, ARGV[at + 1] + 0, ARGV[at + 2] + 0)
  passes = passes and replies[i][1] == 1
end
if passes and cost > 0 then
  for _, charge in ipairs(charges) do charge() end
end
return replies
"""

# A sorted set with a member "<ms>-<n>", scored by its time, for each unit of cost.
_SLIDING_WINDOW = """
local function time_of(key, nth_newest)
  return tonumber(redis.call('ZRANGE', key, -nth_newest, -nth_newest, 'WITHSCORES')[2])
end

local function judge(key, limit, window)
  local newest = time_of(key, 1)
  local now = math.max(clock, newest or clock)
  local used = newest and redis.call('ZCOUNT', key, now - window + 1, '+inf') or 0
  local reply = {0, math.max(limit - used, 0), 0, used > 0 and newest + window - now or 0}
  if cost > limit then
    reply[3] = -1
  elseif used + cost > limit then
    reply[3] = time_of(key, limit - cost + 1) + window - now
  else
    reply[1] = 1
  end
  return reply, function()
    if newest then redis.call('ZREMRANGEBYSCORE', key, '-inf', now - window) end
    local first = newest == now and redis.call('ZCOUNT', key, now, now) or 0
    local stamp = string.format('%d', now)
    for n = first, first + cost - 1 do redis.call('ZADD', key, stamp, stamp .. '-' .. n) end
    redis.call('PEXPIREAT', key, now + window)
    reply[2], reply[4] = reply[2] - cost, window
  end
end
"""

# A string "<ms> <level>": how much of the burst was in use at that time.
_GCRA = """
local function judge(key, limit, window, burst)
  local now, level, state = clock, 0, redis.call('GET', key)
  if state then
    local at, was = string.match(state, '^(%d+) (%S+)$')
    if not tonumber(was or '') then error({err = 'WRONGTYPE Key is not a GCRA limit'}) end
    now = math.max(clock, tonumber(at))
    level = math.max(was - (now - at) * limit / window, 0)
  end
  local function drained_in(amount) return math.ceil((amount - 1e-9) * window / limit) end
  local function room() return math.max(math.floor(burst - level + 1e-9), 0) end
  local reply = {0, room(), 0, math.max(drained_in(level), 0)}
  if cost > burst then
    reply[3] = -1
  elseif level + cost > burst + 1e-9 then
    reply[3] = drained_in(level + cost - burst)
  else
    reply[1] = 1
  end
  return reply, function()
    level = level + cost
    reply[2], reply[4] = room(), drained_in(level)
    redis.call('SET', key, string.format('%d %.17g', now, level), 'PXAT', now + reply[4])
  end
end
"""

SLIDING_WINDOW = Script(_FRAME.replace("JUDGE", _SLIDING_WINDOW))
GCRA = Script(_FRAME.replace("JUDGE", _GCRA))
