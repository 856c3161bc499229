"""RL.HIT and RL.GCRA as scripts, on the same keys, for servers that load no modules.

This is the one copy of the kernels' decisions, and the tests hold it to them.

KEYS holds a key for each rate, and either all are charged or none is. The one argument is REQUEST
followed by a RULE for each key, and the reply is REPLY. They are packed, and constants are spelt
as strings, because converting numbers and tables is much of a short script's time.
"""

import struct

from probds._native.limiter import TOLERANCE
from probds.remote._client.script import Script

REQUEST = struct.Struct("<?d")  # whether to charge, cost
RULE = struct.Struct("<ddd")  # limit, window in milliseconds, burst
REPLY = struct.Struct("<?ddd")  # allowed, remaining, retry after and reset after in milliseconds

# Each call looks at its key on the way down and, if all had room, charges it on the way back.
_FRAME = """
local call, max = redis.call, math.max
local time = call('TIME')
local clock = time[1] * 1000 + math.floor(time[2] / 1000)
local charging, cost = struct.unpack('<Bd', ARGV[1])

local function decide(i, at, retry_after)
  local key, limit, window, burst, next_at = KEYS[i], struct.unpack('<ddd', ARGV[1], at)
  local now, remaining, reset_after = clock, burst, 0
  {look}
  if cost > burst then retry_after = math.huge end
  local others_remaining, others_reset = math.huge, 0
  if i < #KEYS then
    others_remaining, retry_after, others_reset = decide(i + 1, next_at, retry_after)
  end
  if retry_after == 0 and charging == 1 then
    {charge}
  end
  return math.min(max(remaining, 0), others_remaining), retry_after, max(reset_after, others_reset)
end

local remaining, retry_after, reset_after = decide(1, 10, 0)
return struct.pack('<Bddd', retry_after == 0 and 1 or 0, remaining, retry_after, reset_after)
"""

# A sorted set with a member "<ms>-<n>", scored by its time, for each unit of cost.
SLIDING_WINDOW = Script(
    _FRAME.format(
        look="""
  local newest = tonumber(call('ZRANGE', key, '-1', '-1', 'WITHSCORES')[2])
  if newest then
    now = max(clock, newest)
    remaining = limit - call('ZCOUNT', key, now - window + 1, '+inf')
    reset_after = max(newest + window - now, 0)
    if cost > remaining and cost <= limit then
      local last_to_leave = cost - limit - 1
      local left_at = call('ZRANGE', key, last_to_leave, last_to_leave, 'WITHSCORES')[2] + window
      retry_after = max(retry_after, left_at - now)
    end
  end""",
        charge="""
    local stamp = string.format('%d', now)
    if newest then call('ZREMRANGEBYSCORE', key, '-inf', now - window) end
    local first = newest == now and call('ZCOUNT', key, stamp, stamp) or 0
    for n = first, first + cost - 1 do
      call('ZADD', key, stamp, string.format('%s-%d', stamp, n))
    end
    call('PEXPIREAT', key, string.format('%d', now + window))
    remaining, reset_after = remaining - cost, window""",
    )
)

# A string "<ms> <level>": how much of the burst was in use at that time.
GCRA = Script(
    _FRAME.format(
        look=f"""
  local level, state = 0, call('GET', key)
  if state then
    local stamp, stored = string.match(state, '^(%d+) (%S+)$')
    level = tonumber(stored) or error({{err = 'WRONGTYPE The value at this key is not a limit'}})
    now = max(clock, stamp + 0)
    level = max(level - (now - stamp) * limit / window, 0)
    remaining = math.floor(burst - level + {TOLERANCE})
    reset_after = max(math.ceil((level - {TOLERANCE}) * window / limit), 0)
    if level + cost > burst + {TOLERANCE} then
      local excess = level + cost - burst - {TOLERANCE}
      retry_after = max(retry_after, math.ceil(excess * window / limit), 1)
    end
  end""",
        charge=f"""
    level = level + cost
    remaining = math.floor(burst - level + {TOLERANCE})
    reset_after = math.ceil((level - {TOLERANCE}) * window / limit)
    local drained_at = string.format('%d', now + reset_after)
    call('SET', key, string.format('%d %.17g', now, level), 'PXAT', drained_at)""",
    )
)
