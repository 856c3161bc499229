"""A limiter's rates in the terms of the RL.* commands, and their replies as one Decision."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from probds._native.arguments import whole
from probds._native.limiter import MAX_COST_IN_REDIS, MAX_IN_REDIS, NEVER
from probds.rates import Decision, Rate
from probds.remote import _limit_scripts
from probds.remote._arguments import milliseconds, seconds
from probds.remote._client.link import Argv, Link
from probds.remote._client.transaction import Transaction

# Allowed, remaining, retry after (or NEVER) and reset after, the last two in milliseconds.
_LimitReply: TypeAlias = Sequence[Any]
Standing: TypeAlias = tuple[float, float, float]  # the last three, with an infinite wait as it is


class _Rule(NamedTuple):
    """One rate, in the terms of the RL.* commands. Each algorithm is a subclass."""

    limit: int
    window_ms: int
    burst: int


class _SlidingWindow(_Rule):
    command = "RL.HIT"
    scripts = _limit_scripts.SLIDING_WINDOW
    letter = b"w"
    max_cost = MAX_COST_IN_REDIS

    def hit(self, key: bytes, cost: int) -> Argv:
        return self.command, key, self.limit, self.window_ms, "COST", cost

    async def peek(self, server: Link | Transaction, key: bytes, cost: int) -> _LimitReply:
        return list(await server.call("RL.PEEK", *self.hit(key, cost)[1:]))


class _WeightedWindow(_SlidingWindow):
    command = "RL.WEIGH"
    scripts = _limit_scripts.WEIGHTED_WINDOW
    letter = b"c"
    max_cost = MAX_IN_REDIS

    async def peek(self, server: Link | Transaction, key: bytes, cost: int) -> _LimitReply:
        return list(await server.call(*self.hit(key, cost), "PEEK"))


class _Gcra(_Rule):
    command = "RL.GCRA"
    scripts = _limit_scripts.GCRA
    letter = b"g"
    max_cost = MAX_IN_REDIS

    def hit(self, key: bytes, cost: int) -> Argv:
        return self.command, key, self.limit, self.window_ms, "BURST", self.burst, "COST", cost

    async def peek(self, server: Link | Transaction, key: bytes, cost: int) -> _LimitReply:
        _, remaining, _, reset_after = await server.call(*self.hit(key, 0))
        if cost <= remaining:
            return 1, remaining, 0, reset_after
        if cost >= self.burst:
            return 0, remaining, reset_after if cost == self.burst else NEVER, reset_after
        # The hit fits once what is in use would fit a burst that is smaller by its cost.
        smaller = self._replace(burst=self.burst - cost)
        _, _, retry_after, _ = await server.call(*smaller.hit(key, 0))
        return 0, remaining, max(retry_after, 1), reset_after


Rule: TypeAlias = _SlidingWindow | _Gcra
ALGORITHMS: dict[str, type[Rule]] = {
    "weighted": _WeightedWindow,
    "sliding": _SlidingWindow,
    "gcra": _Gcra,
}


def rule_fields(rate: Rate, burst: int | None) -> tuple[int, int, int]:
    window = seconds(rate.window, "window")
    burst = rate.limit if burst is None else whole(burst, "burst", 1, MAX_IN_REDIS - 1)
    seconds(window * burst / rate.limit, "the time that a burst takes to refill", least=0)
    return whole(rate.limit, "limit", 1, MAX_IN_REDIS - 1), milliseconds(window), burst


def standings(replies: Iterable[_LimitReply]) -> list[Standing]:
    return [
        (left, math.inf if wait == NEVER else wait, reset) for _, left, wait, reset, *_ in replies
    ]


def decision_of(rules: Sequence[Rule], each: Sequence[Standing]) -> Decision:
    if len(each) == 1:
        remaining, wait, reset = each[0]
        return Decision(not wait, int(remaining), wait / 1000, reset / 1000)
    remainders, waits, resets = zip(*each, strict=True)
    decision = Decision(not any(waits), int(min(remainders)), max(waits) / 1000, max(resets) / 1000)
    binding = min(range(len(each)), key=lambda i: (remainders[i], -waits[i], -resets[i]))
    _, wait, reset = each[binding]
    decision._binding_limit = rules[binding].limit
    decision._binding_reset = (wait if 0 < wait < math.inf else reset) / 1000
    return decision
