"""The sliding window with a member for each unit of cost.

Its key is a sorted set of members "<ms>-<n>", scored by their time; n counts from 0 within a
millisecond. It expires a window after its newest member.
"""

from probds._native.limiter import MAX_COST_IN_REDIS
from probds._native.window import window_step
from probds.commands.command import FAST, GROWS, TIMED
from probds.commands.context import Context, ZsetAccess
from probds.commands.modules.limit.common import (
    BYTES_PER_MEMBER,
    COST,
    DECISION,
    EARLIEST,
    RATE,
    Correction,
    members_of,
    module,
    newest_time,
)
from probds.commands.replies import CommandError, Reply

TOO_COSTLY = f"ERR a hit can cost at most {MAX_COST_IN_REDIS}; use RL.GCRA for more, or RL.WEIGH"


def judge(
    log: ZsetAccess, now: int, limit: int, window: int, cost: int, charge: bool
) -> tuple[list[int], int, float, int]:
    """Return the reply, the time that a hit would get, the newest hit's, and how many expired."""
    newest, expired = EARLIEST, 0
    if held := len(log):
        if (newest := newest_time(log)) > now:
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
def hit(db: Context, key: bytes, limit: int, window: int, *, cost: int = 1) -> list[int]:
    """Admit a hit if the cost admitted in the last window leaves room for it.

    A refused hit uses nothing. The key holds a member for each unit of cost, so one hit may cost
    at most 1,000,000, and RL.WEIGH suits large costs better.
    """
    if MAX_COST_IN_REDIS < cost <= limit:
        raise CommandError(TOO_COSTLY)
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


def settle(db: Context, key: bytes, limit: int, window: int, hit: Correction) -> None:
    """A millisecond's units are alike. The last go, since the next hit numbers from their count."""
    log, change = members_of(db, key), min(hit.change, limit)
    if change > MAX_COST_IN_REDIS:
        raise CommandError(TOO_COSTLY)
    newest = newest_time(log) if len(log) else hit.time
    now, time = max(db.now, newest), hit.time
    count = log.count(time, time) if hit.is_held else 0
    for number in range(max(count + change, 0), count):
        log.remove(b"%d-%d" % (time, number))
    if change > 0:
        if not count or time <= now - hit.within:
            time, count = now, log.count(now, now)
        db.reserve(change * BYTES_PER_MEMBER)
        for number in range(count, count + change):
            log.add(b"%d-%d" % (time, number), time)
        db.expire(key, max(newest, time) + window)
