"""Rate limits. Their keys are ordinary values, so scripts on any Redis can share a limit.

Window  A sorted set with one member "<ms>-<n>" for each unit of cost, scored by its time; n
        counts from 0 within a millisecond. It expires a window after its newest member.
GCRA    A string "<ms> <level>": the part of the burst in use at that time, which drains at
        limit / window. It expires when drained.

Neither takes the time to be earlier than what its key records, so a clock that steps back admits
nothing extra.
"""

import math

from probds._native.gcra import gcra_step
from probds._native.limiter import MAX_COST_IN_REDIS, MAX_IN_REDIS, NEVER, TOLERANCE
from probds._native.numbers import parse_float, parse_int
from probds._native.window import window_step
from probds.commands.command import FAST, GROWS, TIMED, Module
from probds.commands.context import STRING, Context, ZsetAccess
from probds.commands.grammar import Int, Key
from probds.commands.replies import CommandError, Reply

module = Module("limit", "Rate limits: an exact sliding window, and GCRA.")

BYTES_PER_MEMBER = 64
EARLIEST = -math.inf
LATEST = float(MAX_IN_REDIS)  # floats compare much faster with floats
NOT_A_LIMITER = "WRONGTYPE The value at this key is not a rate limiter's"
DECISION = (
    "allowed (1 or 0), remaining, milliseconds until a retry can pass (-1 if never), "
    "milliseconds until the limit is whole again"
)

RATE = (
    Key("key"),
    Int("limit", least=1, most=MAX_IN_REDIS),
    Int("window-ms", least=1, most=MAX_IN_REDIS),
)
COST = Int("COST", least=0, most=MAX_IN_REDIS)


def judge(
    log: ZsetAccess, now: int, limit: int, window: int, cost: int, charge: bool
) -> tuple[list[int], int, float, int]:
    """Return the reply, the time that a hit would get, the newest hit's, and how many expired."""
    newest, expired = EARLIEST, 0
    if held := len(log):
        if not -LATEST <= (score := log.score_at(-1)) <= LATEST:
            raise CommandError(NOT_A_LIMITER)
        if (newest := math.ceil(score)) > now:
            now = newest
        expired = log.count(EARLIEST, now - window)
    reply = window_step(log, held - expired, newest, now, limit, window, cost, charge)
    return reply, now, newest, expired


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
    if MAX_COST_IN_REDIS < cost <= limit:
        raise CommandError(f"ERR a hit can cost at most {MAX_COST_IN_REDIS}; use RL.GCRA for more")
    log = db.zset(key)
    reply, now, newest, expired = judge(log, db.now, limit, window, cost, cost > 0)
    if not (reply[0] and cost):
        return reply
    first = log.count(now, now) if newest == now else 0
    if cost == 1:
        log.add(b"%d-%d" % (now, first), now)
    else:
        db.reserve(cost * BYTES_PER_MEMBER)
        for number in range(first, first + cost):
            log.add(b"%d-%d" % (now, number), now)
    if expired:
        log.remove_lowest(expired)
    db.expire(key, now + window)
    return reply


@module.command(
    "RL.PEEK", flags=FAST, args=RATE, options=[COST], reply="as RL.HIT", complexity="O(log N)"
)
def peek(db: Context, key: bytes, limit: int, window: int, *, cost: int = 1) -> Reply:
    """Say whether RL.HIT would pass, and what remains, without using any of the limit."""
    return judge(db.zset(key), db.now, limit, window, cost, charge=False)[0]


def read_bucket(db: Context, key: bytes) -> tuple[int, float]:
    if (state := db.get(key, STRING)) is None:
        return db.now, 0.0
    time_word, _, level_word = STRING.dump(state).partition(b" ")
    time, level = parse_int(time_word), parse_float(level_word)
    if (
        time is None
        or level is None
        or not (0 <= time <= MAX_IN_REDIS and 0 <= level <= 2 * MAX_IN_REDIS)
    ):
        raise CommandError(NOT_A_LIMITER)
    return time, level


@module.command(
    "RL.GCRA",
    flags=GROWS | FAST | TIMED,
    args=RATE,
    options=[Int("BURST", least=1, most=MAX_IN_REDIS), COST],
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
    slack = TOLERANCE * window / limit
    reset_after = min(max(math.ceil(decision.reset_after - slack), 0), MAX_IN_REDIS)
    retry_after = 0
    if decision.retry_after == math.inf:
        retry_after = NEVER
    elif not decision.allowed:
        retry_after = min(max(math.ceil(decision.retry_after - slack), 1), MAX_IN_REDIS)
    elif cost:
        db.put(key, STRING, b"%d %.17g" % (now, level), keep_expiry=True)
        db.expire(key, now + reset_after)
    return [int(decision.allowed), decision.remaining, retry_after, reset_after]
