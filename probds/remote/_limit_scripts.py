"""The RL.* commands as scripts, on the same keys, for servers that load no modules.

This is the one copy of the commands' decisions, and the tests hold it to them. The modules in
probds/commands/modules/limit explain the keys.

KEYS holds a key for each rate, and either all are charged or none is; to reserve or settle, each
one's key of holds follows. The first argument is REQUEST and then a RULE for each rate. The reply
is a REPLY for each. They are packed, and constants are spelt as strings, because converting numbers
and tables is much of a short script's time.
"""

import struct
from typing import NamedTuple

from probds._native.limiter import MAX_IN_REDIS, TOLERANCE
from probds.remote._client.script import Script

REQUEST = struct.Struct("<?d")  # whether to charge, cost
RULE = struct.Struct("<ddd")  # limit, window in milliseconds, burst
REPLY = struct.Struct("<ddd")  # remaining, retry after and reset after in milliseconds


class Scripts(NamedTuple):
    hit: Script
    reserve: Script  # it also takes an id and HOLD, and replies with the tickets too
    settle: Script  # it also takes WITHIN and the tickets


_START = """
local call, max = redis.call, math.max
local time = call('TIME')
local clock = time[1] * 1000 + math.floor(time[2] / 1000)
local charging, cost = struct.unpack('<Bd', ARGV[1])
"""

# Each call looks at its key on the way down and, if all had room, charges it on the way back.
_DECIDE = """
local function decide(i, at, passes)
  local key, limit, window, burst, next_at = KEYS[i], struct.unpack('<ddd', ARGV[1], at)
  local now, remaining, retry_after, reset_after, others = clock, burst, 0, 0, ''
  {look}
  if cost > burst then retry_after = math.huge end
  passes = passes and retry_after == 0
  if i < {rates} then passes, others = decide(i + 1, next_at, passes) end
  if passes and charging == 1 then
    {charge}
  else
    {decline}
  end
  return passes, struct.pack('<ddd', max(remaining, 0), retry_after, reset_after) .. others
end
local _, packed = decide(1, 10, true)
"""

_HOLDS = """
local rates, reply = #KEYS / 2, {''}
local function ledger_of(holds)
  local last = call('ZRANGE', holds, '-1', '-1', 'WITHSCORES')
  local ledger = last[1] or '~0'
  return ledger, string.sub(ledger, 2) + 0, (last[2] or 0) + 0
end
"""

_HOLD = """
    local holds = KEYS[rates + i]
    local ledger, refunded, expiry = ledger_of(holds)
    local ticket = string.format('%d %.17g %d %s', now, {mark}, cost, ARGV[2])
    local lapses_at = now + math.min(ARGV[3], math.ceil(window * max(1, burst / limit)))
    expiry = string.format('%d', max(expiry, lapses_at))
    call('ZREMRANGEBYSCORE', holds, '-inf', now - 1)
    call('ZADD', holds, lapses_at, ticket, expiry, ledger)
    call('PEXPIREAT', holds, expiry)
    reply[i + 1] = ticket"""

_SETTLE = """
for i = 1, rates do
  local key, holds, ticket, within = KEYS[i], KEYS[rates + i], ARGV[i + 2], ARGV[2] + 0
  local limit, window = struct.unpack('<dd', ARGV[1], 24 * i - 14)
  local ledger, refunded, expiry = ledger_of(holds)
  local stamp, mark, estimate = string.match(ticket, '^(%S+) (%S+) (%S+)')
  local now, change, refund = clock, cost - estimate, 0
  local is_held = call('ZSCORE', holds, ticket)
  stamp, mark = stamp + 0, mark + 0
  {settle}
  if is_held then
    call('ZREM', holds, ticket)
    local changed = string.format('~%.17g', refunded + refund)
    if call('ZCARD', holds) == 1 then
      call('ZREM', holds, ledger)
    elseif changed ~= ledger then
      call('ZADD', holds, expiry, changed)
      call('ZREM', holds, ledger)
    end
  end
end
return 1
"""


def _scripts(
    *, look: str, charge: str, mark: str, settle: str, decline: str = "", helpers: str = ""
) -> Scripts:
    hold = _HOLD.format(mark=mark)
    hit = _DECIDE.format(look=look, charge=charge, decline=decline, rates="#KEYS")
    reserve = _DECIDE.format(look=look, charge=charge + hold, decline=decline, rates="rates")
    return Scripts(
        Script(f"{_START}{helpers}{hit}return packed"),
        Script(f"{_START}{helpers}{_HOLDS}{reserve}reply[1] = packed\nreturn reply"),
        Script(f"{_START}{helpers}{_HOLDS}{_SETTLE.format(settle=settle)}"),
    )


SLIDING_WINDOW = _scripts(
    look="""
  local newest = tonumber(call('ZRANGE', key, '-1', '-1', 'WITHSCORES')[2])
  if newest then
    now = max(clock, newest)
    remaining = limit - call('ZCOUNT', key, now - window + 1, '+inf')
    reset_after = max(newest + window - now, 0)
    if cost > remaining and cost <= limit then
      local last_to_leave = cost - limit - 1
      local left_at = call('ZRANGE', key, last_to_leave, last_to_leave, 'WITHSCORES')[2] + window
      retry_after = left_at - now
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
    mark="0",
    settle="""
  local newest = tonumber(call('ZRANGE', key, '-1', '-1', 'WITHSCORES')[2]) or stamp
  local count = is_held and call('ZCOUNT', key, stamp, stamp) or 0
  now, change = max(clock, newest), math.min(change, limit)
  for n = max(count + change, 0), count - 1 do
    call('ZREM', key, string.format('%d-%d', stamp, n))
  end
  if change > 0 then
    if count == 0 or stamp <= now - within then
      stamp, count = now, call('ZCOUNT', key, now, now)
    end
    for n = count, count + change - 1 do
      call('ZADD', key, stamp, string.format('%d-%d', stamp, n))
    end
    call('PEXPIREAT', key, string.format('%d', max(newest, stamp) + window))
  end""",
)

WEIGHTED_WINDOW = _scripts(
    helpers="""
local function open(key, window)
  local log = {key = key, window = window, now = clock, first = 1, last = 0}
  local newest = call('ZRANGE', key, '-1', '-1', 'WITHSCORES')
  if newest[1] then
    local last = string.match(newest[1], '^(%d+):%d+$')
    log.last = tonumber(last) or error({err = 'WRONGTYPE The value at this key is not a limit'})
    log.now = max(clock, newest[2] + 0)
    log.first = log.last - call('ZCOUNT', key, log.now - window + 1, '+inf') + 1
  end
  return log
end

local function sum_at(log, n)
  local rank = string.format('%d', n - log.last - 1)
  local hit = call('ZRANGE', log.key, rank, rank, 'WITHSCORES')
  return string.sub(hit[1], 18) + 0, hit[2], hit[1]
end

local function lowbit(n, at_least)
  while n % (2 * at_least) == 0 do at_least = 2 * at_least end
  return at_least
end

local function wait_until(log, room)
  local step = 1
  while step <= log.last do step = 2 * step end
  local staying = step
  while step > 1 do
    step = step / 2
    local n = staying - step
    if n > log.last then
      staying = n
    elseif n > log.first then
      local sum = sum_at(log, n)
      if sum <= room then staying, room = n, room - sum end
    end
  end
  local _, stamp = sum_at(log, staying - 1)
  return stamp + log.window - log.now
end

local function change_hit(log, n, amount)
  local added, removed, step, is_new = {}, {}, 1, n > log.last
  while n >= log.first do
    local sum, stamp, member = 0, log.now
    if n <= log.last then sum, stamp, member = sum_at(log, n) end
    if max(sum + amount, 0) ~= sum then
      added[#added + 1] = stamp
      added[#added + 1] = string.format('%016d:%.0f', n, max(sum + amount, 0))
      removed[#removed + 1] = member
    end
    step = lowbit(n, step)
    n = n - step
  end
  if added[1] then call('ZADD', log.key, unpack(added)) end
  if removed[1] then call('ZREM', log.key, unpack(removed)) end
  if log.first > 1 then call('ZREMRANGEBYSCORE', log.key, '-inf', log.now - log.window) end
  if is_new then call('PEXPIREAT', log.key, string.format('%d', log.now + log.window)) end
end
""",
    look="""
  local log = open(key, window)
  local n, step = log.first, 1
  now = log.now
  while n <= log.last do
    remaining, step = remaining - sum_at(log, n), lowbit(n, step)
    n = n + step
  end
  if cost > remaining and cost <= limit then retry_after = wait_until(log, limit - cost) end""",
    charge="""
    change_hit(log, log.last + 1, cost)
    remaining, reset_after = remaining - cost, window""",
    decline="""
    if remaining < limit then reset_after = wait_until(log, 0) end""",
    mark="log.last + 1",
    settle="""
  local log = open(key, window)
  local is_there = is_held and log.first <= mark and mark <= log.last
    and select(2, sum_at(log, mark)) + 0 == stamp
  change = math.min(change, limit)
  if change > 0 and (not is_there or stamp <= log.now - within) then
    change_hit(log, log.last + 1, change)
  elseif change ~= 0 and is_there then
    change_hit(log, mark, change)
    while log.last >= log.first and sum_at(log, log.last) == 0 do
      call('ZREMRANGEBYRANK', key, '-1', '-1')
      log.last = log.last - 1
    end
  end""",
)

_READ_LEVEL = """
  local level, state = 0, call('GET', key)
  if state then
    local stored_at, stored = string.match(state, '^(%d+) (%S+)$')
    level = tonumber(stored) or error({err = 'WRONGTYPE The value at this key is not a limit'})
    now = max(clock, stored_at + 0)
    level = max(level - (now - stored_at) * limit / window, 0)"""

GCRA = _scripts(
    look=f"""{_READ_LEVEL}
    remaining = math.floor(burst - level + {TOLERANCE})
    reset_after = max(math.ceil((level - {TOLERANCE}) * window / limit), 0)
    if level + cost > burst + {TOLERANCE} then
      local excess = level + cost - burst - {TOLERANCE}
      retry_after = max(math.ceil(excess * window / limit), 1)
    end
  end""",
    charge=f"""
    level = level + cost
    remaining = math.floor(burst - level + {TOLERANCE})
    reset_after = math.ceil((level - {TOLERANCE}) * window / limit)
    local drained_at = string.format('%d', now + reset_after)
    call('SET', key, string.format('%d %.17g', now, level), 'PXAT', drained_at)""",
    mark="level + refunded",
    settle=f"""{_READ_LEVEL}
  end
  if change > 0 then
    level = math.min(level + change, {2 * MAX_IN_REDIS})
  elseif is_held then
    local left = max(estimate + 0, mark - refunded) - max(now - stamp, 0) * limit / window
    refund = max(math.min(-change, left, level), 0)
    level = level - refund
  end
  local reset_after = math.ceil((level - {TOLERANCE}) * window / limit)
  if reset_after <= 0 then
    call('UNLINK', key)
  else
    local drained_at = string.format('%d', now + math.min(reset_after, {MAX_IN_REDIS}))
    call('SET', key, string.format('%d %.17g', now, level), 'PXAT', drained_at)
  end""",
)
