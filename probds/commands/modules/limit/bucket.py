"""GCRA.

Its key is a string "<ms> <level>": the part of the burst in use at that time, which drains at
limit / window. It expires when drained.
"""

import math

from probds._native.gcra import gcra_step
from probds._native.limiter import MAX_IN_REDIS, NEVER, TOLERANCE
from probds._native.numbers import parse_float, parse_int
from probds.commands.command import FAST, GROWS, TIMED
from probds.commands.context import STRING, Context
from probds.commands.modules.limit.common import (
    BURST,
    COST,
    NOT_A_LIMITER,
    RATE,
    Correction,
    module,
)
from probds.commands.replies import CommandError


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
    options=[BURST, COST],
    reply="as RL.HIT",
)
def gcra(
    db: Context, key: bytes, limit: int, window: int, *, burst: int | None = None, cost: int = 1
) -> list[int]:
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


def settle(db: Context, key: bytes, limit: int, window: int, hit: Correction) -> float:
    """Return the refund, which is at most what is surely left of the hit."""
    then, level = read_bucket(db, key)
    now, refund = max(db.now, then), 0.0
    level = max(level - float(now - then) * limit / window, 0)
    if hit.change > 0:
        level = min(level + hit.change, 2 * MAX_IN_REDIS)
    elif hit.is_held:
        left = max(hit.cost, hit.mark) - float(max(now - hit.time, 0)) * limit / window
        refund = max(min(-hit.change, left, level), 0)
        level -= refund
    if (reset_after := math.ceil((level - TOLERANCE) * window / limit)) <= 0:
        db.delete(key)
    else:
        db.put(key, STRING, b"%d %.17g" % (now, level), keep_expiry=True)
        db.expire(key, now + min(reset_after, MAX_IN_REDIS))
    return refund
