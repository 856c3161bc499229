"""Rate limits. Their keys are ordinary values, so scripts on any Redis can share a limit.

Window  A sorted set with one member "<ms>-<n>" for each unit of cost, scored by its time; n
        counts from 0 within a millisecond. It expires a window after its newest member.
GCRA    A string "<ms> <level>": the part of the burst in use at that time, which drains at
        limit / window. It expires when drained.

Neither takes the time to be earlier than what its key records, so a clock that steps back admits
nothing extra.
"""

import math

from probds._native.limiter import gcra_step
from probds._native.numbers import parse_float, parse_int
from probds.commands.command import FAST, GROWS, TIMED, Module
from probds.commands.context import STRING, Context, ZsetAccess
from probds.commands.grammar import Int, Key
from probds.commands.replies import CommandError, Reply

module = Module("limit", "Rate limits: an exact sliding window, and GCRA.")

LARGEST = 2**52
"""For counts and milliseconds, so that a sum of two is exact as a score."""
MOST_LOGGED = 1_000_000
BYTES_PER_MEMBER = 64
ROUNDING = 1e-9
NEVER = -1
EARLIEST = -math.inf
NOT_A_LIMITER = "WRONGTYPE The value at this key is not a rate limiter's"
DECISION = (
    "allowed (1 or 0), remaining, milliseconds until a retry can pass (-1 if never), "
    "milliseconds until the limit is whole again"
)

RATE = (Key("key"), Int("limit", least=1, most=LARGEST), Int("window-ms", least=1, most=LARGEST))
COST = Int("COST", least=0, most=LARGEST)


def judge(
    log: ZsetAccess, now: int, limit: int, window: int, cost: int
) -> tuple[list[int], int, int]:
    """Return the reply of RL.PEEK, the time that a hit would get, and how many have expired."""
    used = expired = reset_after = 0
    if held := len(log):
        score = log.score_at(-1)
        if not -(2.0**52) <= score <= 2.0**52:  # LARGEST, as floats compare much faster
            raise CommandError(NOT_A_LIMITER)
        if (newest := math.ceil(score)) > now:
            now = newest
        expired = log.count(EARLIEST, start := now - window)
        if used := held - expired:
            reset_after = newest - start
    if used + cost <= limit:
        return [1, limit - used, 0, reset_after], now, expired
    if cost > limit:
        retry_after = NEVER
    else:
        last_to_leave = held - (limit - cost) - 1
        retry_after = math.ceil(log.score_at(last_to_leave)) + window - now
    return [0, max(limit - used, 0), retry_after, reset_after], now, expired


@module.command(
    "RL.HIT",
    flags=GROWS | FAST | TIMED,
    args=RATE,
    options=[COST],
    reply=DECISION,
    complexity="O(log N) a unit of cost",
)
def hit(db: Context, key: bytes, limit: int, window: int, *, cost: int = 1) -> Reply:
    """Admit a hit if the cost admitted in the last window leaves room for it.

    A refused hit uses nothing. The key holds a member for each unit of cost, so one hit may cost
    at most 1,000,000.
    """
    if MOST_LOGGED < cost <= limit:
        raise CommandError(f"ERR a hit can cost at most {MOST_LOGGED}; use RL.GCRA for more")
    log = db.zset(key)
    reply, now, expired = judge(log, db.now, limit, window, cost)
    if not (reply[0] and cost):
        return reply
    first = log.count(now, now) if reply[3] == window else 0  # just then is the newest hit at now
    if cost == 1:
        log.add(b"%d-%d" % (now, first), now)
    else:
        db.reserve(cost * BYTES_PER_MEMBER)
        for number in range(first, first + cost):
            log.add(b"%d-%d" % (now, number), now)
    if expired:
        log.remove_lowest(expired)
    db.expire(key, now + window)
    return [1, reply[1] - cost, 0, window]


@module.command(
    "RL.PEEK", flags=FAST, args=RATE, options=[COST], reply="as RL.HIT", complexity="O(log N)"
)
def peek(db: Context, key: bytes, limit: int, window: int, *, cost: int = 1) -> Reply:
    """Say whether RL.HIT would pass, and what remains, without using any of the limit."""
    return judge(db.zset(key), db.now, limit, window, cost)[0]


def read_bucket(db: Context, key: bytes) -> tuple[int, float]:
    if (state := db.get(key, STRING)) is None:
        return db.now, 0.0
    time_word, _, level_word = STRING.dump(state).partition(b" ")
    time, level = parse_int(time_word), parse_float(level_word)
    if time is None or level is None or not (0 <= time <= LARGEST and 0 <= level <= 2 * LARGEST):
        raise CommandError(NOT_A_LIMITER)
    return time, level


@module.command(
    "RL.GCRA",
    flags=GROWS | FAST | TIMED,
    args=RATE,
    options=[Int("BURST", least=1, most=LARGEST), COST],
    reply="as RL.HIT",
)
def gcra(
    db: Context, key: bytes, limit: int, window: int, *, burst: int | None = None, cost: int = 1
) -> Reply:
    """Admit hits at a steady limit per window, and up to BURST at once, in constant memory.

    BURST is the limit unless given. COST 0 looks without using anything.
    """
    then, level = read_bucket(db, key)
    now = max(db.now, then)
    decision, level = gcra_step(level, now - then, limit, window, burst or limit, cost)
    # A wait that rounding took a hair past a whole millisecond is still that millisecond.
    slack = ROUNDING * window / limit
    reset_after = min(max(math.ceil(decision.reset_after - slack), 0), LARGEST)
    retry_after = 0
    if decision.retry_after == math.inf:
        retry_after = NEVER
    elif not decision.allowed:
        retry_after = min(max(math.ceil(decision.retry_after - slack), 1), LARGEST)
    elif cost:
        db.put(key, STRING, b"%d %.17g" % (now, level), keep_expiry=True)
        db.expire(key, now + reset_after)
    return [int(decision.allowed), decision.remaining, retry_after, reset_after]
