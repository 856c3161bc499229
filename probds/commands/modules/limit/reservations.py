"""Hits whose cost can be corrected, under any of the algorithms.

Ticket  "<ms> <mark> <cost> <id>". The mark is the hit's number in a weighted log; in GCRA it is the
        level just after the hit, plus the refunds until then.
Holds   A second key, a sorted set of the open tickets, scored by when they lapse. Only a ticket in
        it gets a refund, so none does twice, nor after both keys are deleted. Its last member is
        "~<sum of GCRA's refunds>", scored by the key's expiry.
"""

import math
import re

from probds._native.limiter import MAX_IN_REDIS
from probds._native.numbers import parse_float
from probds.commands.command import GROWS, OVERRIDABLE, TIMED
from probds.commands.context import Context
from probds.commands.grammar import Choice, Int, Key, Text
from probds.commands.modules.limit import bucket, weighted, window
from probds.commands.modules.limit.common import (
    BURST,
    EARLIEST,
    NOT_A_LIMITER,
    RATE,
    Correction,
    members_of,
    module,
    newest_time,
)
from probds.commands.replies import OK, CommandError, Reply

KEY, *LIMIT_AND_WINDOW = RATE
SUBJECT = (
    KEY,
    Key("holds-key"),
    Choice("algorithm", ["SLIDING", "WEIGHTED", "GCRA"]),
    *LIMIT_AND_WINDOW,
)
TICKET = re.compile(rb"(\d{1,15}) (\d[\d.e+-]{0,30}) (\d{1,16}) .*", re.DOTALL)


class Holds:
    def __init__(self, db: Context, key: bytes, limited_key: bytes) -> None:
        if key == limited_key:
            raise CommandError("ERR the holds need a key of their own")
        self._db, self._key, self.tickets = db, key, members_of(db, key)
        self._ledger, self._expiry, self.refunded = b"~0", 0, 0.0
        if len(self.tickets):
            self._ledger, self._expiry = self.tickets.member_at(-1), newest_time(self.tickets)
            refunded = parse_float(self._ledger[1:])
            if self._ledger[:1] != b"~" or refunded is None or not 0 <= refunded < math.inf:
                raise CommandError(NOT_A_LIMITER)
            self.refunded = refunded

    def open(self, ticket: bytes, now: int, life: int) -> None:
        self.tickets.remove_lowest(self.tickets.count(EARLIEST, now - 1))
        lapses_at = min(now + life, MAX_IN_REDIS)
        expiry = max(lapses_at, self._expiry)
        self.tickets.add(ticket, lapses_at)
        self.tickets.add(self._ledger, expiry)
        self._db.expire(self._key, expiry)

    def close(self, ticket: bytes, refund: float) -> None:
        self.tickets.remove(ticket)
        if len(self.tickets) == 1:
            self.tickets.remove(self._ledger)
        elif (ledger := b"~%.17g" % (self.refunded + refund)) != self._ledger:
            self.tickets.add(ledger, self._expiry)
            self.tickets.remove(self._ledger)


@module.command(
    "RL.RESERVE",
    flags=GROWS | TIMED | OVERRIDABLE,
    args=[*SUBJECT, Text("id")],
    options=[BURST, Int("COST", least=1, most=MAX_IN_REDIS), Int("HOLD", least=1)],
    reply="as RL.HIT, and then a ticket for RL.SETTLE, or nil if refused",
    complexity="as the algorithm's hit",
)
def reserve(
    db: Context,
    key: bytes,
    holds_key: bytes,
    algorithm: str,
    limit: int,
    length: int,
    name: bytes,
    *,
    burst: int | None = None,
    cost: int = 1,
    hold: int = MAX_IN_REDIS,
) -> Reply:
    """Make a hit as RL.HIT, RL.WEIGH or RL.GCRA does, and hold it open for RL.SETTLE.

    `id` must be unique. The hit can be refunded while it counts, and for at most HOLD milliseconds.
    """
    if burst is not None and algorithm != "gcra":
        raise CommandError("ERR only GCRA has a BURST")
    holds, burst = Holds(db, holds_key, key), burst or limit
    if algorithm == "gcra":
        reply = bucket.gcra(db, key, limit, length, burst=burst, cost=cost)
    else:
        charge = window.hit if algorithm == "sliding" else weighted.weigh
        reply = charge(db, key, limit, length, cost=cost)
    if not reply[0]:
        return [*reply, None]
    if algorithm == "gcra":
        now, mark = bucket.read_bucket(db, key)
        mark += holds.refunded
    else:
        now = newest_time(db.zset(key))
        mark = weighted.Log(db, key, length).last if algorithm == "weighted" else 0
    ticket = b"%d %.17g %d %b" % (now, mark, cost, name)
    holds.open(ticket, now, min(hold, math.ceil(length * max(1, burst / limit))))
    return [*reply, ticket]


@module.command(
    "RL.SETTLE",
    flags=GROWS | TIMED | OVERRIDABLE,
    args=[*SUBJECT, Text("ticket"), Int("cost", least=0, most=MAX_IN_REDIS)],
    options=[Int("WITHIN", least=1, most=MAX_IN_REDIS)],
    reply="OK",
    complexity="as a hit of the difference",
)
def settle(
    db: Context,
    key: bytes,
    holds_key: bytes,
    algorithm: str,
    limit: int,
    length: int,
    ticket: bytes,
    actual: int,
    *,
    within: int | None = None,
) -> Reply:
    """Change the cost of a hit that RL.RESERVE admitted, down to 0 or up past the limit.

    A ticket refunds once. What it costs above the estimate counts from now if the hit is as old as
    the window, or WITHIN milliseconds, and always in GCRA.
    """
    match = TICKET.fullmatch(ticket)
    if not match or (mark := parse_float(match[2])) is None:
        raise CommandError("ERR that is not a ticket of RL.RESERVE")
    holds, time, cost = Holds(db, holds_key, key), int(match[1]), int(match[3])
    is_held, refund = ticket in holds.tickets, 0.0
    hit = Correction(time, mark, cost, actual - cost, is_held, min(within or length, length))
    if algorithm == "gcra":
        refund = bucket.settle(db, key, limit, length, hit._replace(mark=mark - holds.refunded))
    else:
        (window if algorithm == "sliding" else weighted).settle(db, key, limit, length, hit)
    if is_held:
        holds.close(ticket, refund)
    return OK
