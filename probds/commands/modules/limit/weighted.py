"""The sliding window with one member a hit, whatever its cost.

Its key is a sorted set of members "<n>:<sum>", scored by their time. n numbers the hits from 1, in
16 digits. The sums are a Fenwick tree (1994) that looks forward: hit n has the cost of the hits
from n up to n + lowbit(n). So any suffix's cost, a change to one hit and the search for a wait each
touch O(log N) members, and no sum depends on hits that have left. It expires a window after its
newest member.
"""

import re

from probds._native.limiter import NEVER
from probds.commands.command import FAST, GROWS, OVERRIDABLE, TIMED
from probds.commands.context import Context
from probds.commands.grammar import Flag
from probds.commands.modules.limit.common import (
    COST,
    EARLIEST,
    NOT_A_LIMITER,
    RATE,
    Correction,
    members_of,
    module,
    newest_time,
)
from probds.commands.replies import CommandError

MEMBER = re.compile(rb"(\d{16}):(\d{1,30})")


class Log:
    """The hits from `first` to `last` are in the window."""

    def __init__(self, db: Context, key: bytes, window: int) -> None:
        self._db, self._key, self._window = db, key, window
        self._zset = zset = members_of(db, key)
        self.now, self.first, self.last, self._expired = db.now, 1, 0, 0
        if held := len(zset):
            self.now, self.last = max(db.now, newest_time(zset)), self._parsed(-1)[0]
            self._expired = zset.count(EARLIEST, self.now - window)
            self.first = self.last - (held - self._expired) + 1
            if self.last < held:
                raise CommandError(NOT_A_LIMITER)

    def _parsed(self, rank: int) -> tuple[int, int]:
        if not (match := MEMBER.fullmatch(self._zset.member_at(rank))):
            raise CommandError(NOT_A_LIMITER)
        return int(match[1]), int(match[2])

    def _sum_at(self, n: int) -> int:
        number, total = self._parsed(n - self.last - 1)
        if number != n:
            raise CommandError(NOT_A_LIMITER)
        return total

    def time_of(self, n: int) -> float:
        return self._zset.score_at(n - self.last - 1)

    def used(self) -> int:
        total, n = 0, self.first
        while n <= self.last:
            total += self._sum_at(n)
            n += n & -n
        return total

    def wait_until(self, room: int) -> int:
        """How long until the hits that are left cost at most `room`. They cost more now."""
        staying = step = 1 << self.last.bit_length()
        while step := step // 2:
            if (n := staying - step) > self.last:
                staying = n
            elif n > self.first and (total := self._sum_at(n)) <= room:
                staying, room = n, room - total
        return int(self.time_of(staying - 1)) + self._window - self.now

    def change(self, n: int, amount: int) -> None:
        """Add to the cost of hit `n`, which may be the one after the last."""
        sums = []
        if is_new := n > self.last:
            n -= n & -n
        while n >= self.first:
            sums.append((n, self._sum_at(n), self.time_of(n)))
            n -= n & -n
        if is_new:
            self._zset.add(b"%016d:%d" % (self.last + 1, amount), self.now)
            self._db.expire(self._key, self.now + self._window)
        for n, total, time in sums:
            if (changed := max(total + amount, 0)) != total:
                self._zset.add(b"%016d:%d" % (n, changed), time)
                self._zset.remove(b"%016d:%d" % (n, total))
        if self._expired:  # or a clock that steps back would bring back their outdated sums
            self._zset.remove_lowest(self._expired)

    def trim(self) -> None:
        """Remove the newest hits while they cost nothing."""
        while self.last >= self.first and self._zset.member_at(-1) == b"%016d:0" % self.last:
            self._zset.remove(b"%016d:0" % self.last)
            self.last -= 1


@module.command(
    "RL.WEIGH",
    flags=GROWS | FAST | TIMED | OVERRIDABLE,
    args=RATE,
    options=[COST, Flag("PEEK")],
    reply="as RL.HIT",
    complexity="O(log N) members, whatever the cost",
)
def weigh(
    db: Context, key: bytes, limit: int, window: int, *, cost: int = 1, peek: bool = False
) -> list[int]:
    """Decide as RL.HIT does, in a key that has one member for each hit of any cost.

    With PEEK, it uses none of the limit.
    """
    log = Log(db, key, window)
    used, retry_after = log.used(), 0
    if cost > limit - used:
        retry_after = NEVER if cost > limit else log.wait_until(limit - cost)
    elif cost and not peek:
        log.change(log.last + 1, cost)
        return [1, limit - used - cost, 0, window]
    return [int(not retry_after), max(limit - used, 0), retry_after, used and log.wait_until(0)]


def settle(db: Context, key: bytes, limit: int, window: int, hit: Correction) -> None:
    log, n, change = Log(db, key, window), int(hit.mark), min(hit.change, limit)
    is_there = hit.is_held and log.first <= n <= log.last and log.time_of(n) == hit.time
    if change > 0 and (not is_there or hit.time <= log.now - hit.within):
        log.change(log.last + 1, change)
    elif change and is_there:
        log.change(n, change)
        log.trim()
