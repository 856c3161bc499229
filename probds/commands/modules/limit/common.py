"""What the limiters' commands share."""

import math
from typing import NamedTuple, cast

from probds._native.limiter import MAX_IN_REDIS
from probds.commands.command import Module
from probds.commands.context import Context, ZsetAccess, ZsetMembers
from probds.commands.grammar import Int, Key
from probds.commands.replies import CommandError

module = Module("limit", "Rate limits: exact sliding windows and GCRA, with reservations.")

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
BURST = Int("BURST", least=1, most=MAX_IN_REDIS)


class Correction(NamedTuple):
    """How a reserved hit is to change."""

    time: int
    mark: float  # the hit's number in a weighted log; in GCRA, its level less the refunds since
    cost: int
    change: int
    is_held: bool  # not if it is too old, is settled already, or its key was reset
    within: int  # after this long, a higher cost is a new hit


def members_of(db: Context, key: bytes) -> ZsetMembers:
    if not hasattr(zset := db.zset(key), "member_at"):
        raise CommandError("ERR unknown command for this host, whose sorted sets lack member_at")
    return cast(ZsetMembers, zset)


def newest_time(log: ZsetAccess) -> int:
    if not -LATEST <= (score := log.score_at(-1)) <= LATEST:
        raise CommandError(NOT_A_LIMITER)
    return math.ceil(score)
