"""A limiter's calls to its server: by script or by command, and what an outage makes of them.

Keys  "<name>:<w|c|g><limit>/<window ms>:{:<key>}", one for each rate: w is the sliding window, c
      the weighted one and g GCRA. The braces keep a key's rates in one cluster slot, and the colon
      inside keeps them doing so for a key that is empty or starts with a brace. While a key has
      open reservations, each has a twin that ends in ":holds".
"""

from __future__ import annotations

import functools
import logging
import math
import warnings
from collections.abc import Callable, Sequence
from secrets import token_hex
from typing import Any, TypeAlias

from probds._limiting.reservation import LARGEST_COST
from probds._native.arguments import whole
from probds._native.items import item_bytes
from probds._native.limiter import MAX_COST_IN_REDIS, MAX_IN_REDIS
from probds._types import Item
from probds.rates import UNCOUNTED, Decision, Rate, Seconds
from probds.remote._arguments import one_of
from probds.remote._client.link import Argv, Encodable, Link
from probds.remote._client.outage import Outage, Supervisor
from probds.remote._client.transaction import watch
from probds.remote._concurrency.backoff import backoff
from probds.remote._concurrency.driven import ClientT, Driven
from probds.remote._concurrency.runtime import Coro
from probds.remote._errors import CLIENT_ERRORS, is_unsupported
from probds.remote._keys import prefix_bytes
from probds.remote._limit_rules import ALGORITHMS, decision_of, rule_fields, standings
from probds.remote._limit_scripts import REPLY, REQUEST, RULE

Tickets: TypeAlias = Sequence[bytes | str]  # one for each rate, or none if nothing can be settled

_log = logging.getLogger("probds")

_OUTAGE_RETRY = 1.0  # seconds that a caller refused by an outage is told to wait
_LARGE_COST = 1000  # so many members keep a server busy for a millisecond or two


def holds_of(keys: list[bytes]) -> list[bytes]:
    return [key + b":holds" for key in keys]


class LimitCalls(Driven[ClientT]):
    def __init__(
        self,
        client: ClientT,
        rates: tuple[Rate, ...],
        algorithm: str,
        burst: int | None,
        name: str | bytes,
        timeout: Seconds | None,
        on_outage: str,
    ) -> None:
        self._link = Link(client)
        self._runtime, self._rates = self._link.runtime, rates
        self._algorithm = one_of(algorithm, "algorithm", *ALGORITHMS)
        if burst is not None and (algorithm != "gcra" or len(rates) > 1):
            raise ValueError('burst needs algorithm="gcra" and a single rate')
        kind = ALGORITHMS[algorithm]
        self._rules = list(dict.fromkeys(kind(*rule_fields(rate, burst)) for rate in rates))
        self._script, self._reserve_script, self._settle_script = kind.scripts
        self._packed_rules = b"".join(RULE.pack(*rule) for rule in self._rules)
        self._most_cost = min(rule.burst for rule in self._rules)
        self._warns_above = _LARGE_COST if algorithm == "sliding" else math.inf
        prefix = b"%b:%b" % (prefix_bytes(name), kind.letter)
        self._prefixes = [b"%b%d/%d:{:" % (prefix, *rule[:2]) for rule in self._rules]
        strategies = [(kind.command, self._by_commands), ("EVALSHA", self._by_script)]
        # Only a script decides several rates in one trip. For one, RL.HIT and RL.GCRA are faster.
        prefers_script = len(self._rules) > 1 or algorithm == "weighted"
        self._strategies = dict(reversed(strategies) if prefers_script else strategies)
        self._strategy: Callable[..., Coro[Decision]] = self._negotiate
        self._supervisor = Supervisor(self._link, timeout)
        self._on_outage = one_of(on_outage, "on_outage", "allow", "refuse", "raise")
        self._is_supervised = timeout is not None or on_outage != "raise"
        self._is_degraded = False

    def _keys(self, key: Item) -> list[bytes]:
        ending = item_bytes(key) + b"}"
        return [prefix + ending for prefix in self._prefixes]

    def _checked(self, cost: int, *, charge: bool) -> int:
        cost = min(whole(cost, "cost", 1, LARGEST_COST), MAX_IN_REDIS)
        if _LARGE_COST < cost <= self._most_cost:
            self._check_units(cost, warn=charge)
        return cost

    def _check_units(self, units: int, *, warn: bool) -> None:
        """Refuse, or warn of, a cost that a sliding window would store member by member."""
        if units > self._rules[0].max_cost:
            raise ValueError(
                f"a sliding window stores each unit of cost, so a hit can cost at most "
                f'{MAX_COST_IN_REDIS:,}, not {units:,}; use algorithm="weighted" or "gcra"'
            )
        if warn and units > self._warns_above:
            self._warns_above = math.inf
            warnings.warn(
                f"a cost of {units:,} stores as many members in Redis, which stalls the server; "
                'RedisLimiter(..., algorithm="weighted") has the same rule with one entry a hit',
                RuntimeWarning,
                stacklevel=1,
            )

    async def _decide(self, key: Item, cost: int, charge: bool) -> Decision:
        keys, cost, strategy = self._keys(key), self._checked(cost, charge=charge), self._strategy
        try:
            if self._is_supervised:
                work = functools.partial(strategy, keys, cost, charge)
                decision = await self._supervisor.run(keys[0], work)
            else:
                decision = await strategy(keys, cost, charge)
        except Outage as outage:
            return self._fallback(cost, outage)
        except CLIENT_ERRORS as error:
            if not is_unsupported(error) or strategy == self._negotiate:
                raise
            self._strategy = self._negotiate  # another kind of server has taken over
            return await self._decide(key, cost, charge)
        if self._is_degraded:
            self._recover()
        return decision

    async def _hold(self, key: Item, cost: int, hold_ms: int | None) -> tuple[Decision, Tickets]:
        """Reserve. A hit that is held only for `hold_ms` will do unheld, on an older server."""
        keys, cost = self._keys(key), self._checked(cost, charge=True)
        details = keys, cost, token_hex(8), hold_ms or MAX_IN_REDIS

        async def unheld() -> tuple[Decision, Tickets]:
            return await self._by_commands(keys, cost, True), ()

        strategies: dict[str, Any] = {
            "EVALSHA": functools.partial(self._hold_by_script, *details),
            "RL.RESERVE": functools.partial(self._hold_by_commands, *details),
        }
        try:
            try:
                held: tuple[Decision, Tickets] = await self._by_any(keys, strategies)
            except CLIENT_ERRORS as error:
                if not (hold_ms and is_unsupported(error)):
                    raise
                held = await self._by_any(keys, {self._rules[0].command: unheld})
        except Outage as outage:
            return self._fallback(cost, outage), ()
        return held

    async def _settle(self, key: Item, tickets: Tickets, actual: int) -> None:
        keys, actual = self._keys(key), min(actual, MAX_IN_REDIS)
        within = min(rule.window_ms for rule in self._rules)
        request = REQUEST.pack(True, actual) + self._packed_rules
        commands = [
            ("RL.SETTLE", *subject, ticket, actual, "WITHIN", within)
            for subject, ticket in zip(self._subjects(keys), tickets, strict=True)
        ]
        link, all_keys = self._link, keys + holds_of(keys)
        strategies = {
            "EVALSHA": lambda: link.run(self._settle_script, all_keys, request, within, *tickets),
            "RL.SETTLE": lambda: link.pipeline(*commands),
        }
        try:
            await self._by_any(keys, strategies)
        except Outage as outage:
            self._fallback(actual, outage)

    async def _by_any(self, keys: list[bytes], strategies: dict[str, Any]) -> Any:
        work = functools.partial(self._link.state.capabilities.first_supported, strategies)
        result = await (self._supervisor.run(keys[0], work) if self._is_supervised else work())
        if self._is_degraded:
            self._recover()
        return result

    def _recover(self) -> None:
        self._is_degraded = False
        _log.warning("the rate limiter's server is back")

    def _fallback(self, cost: int, outage: Outage) -> Decision:
        if self._on_outage == "raise":
            raise outage.error from None
        if not self._is_degraded:
            self._is_degraded = True
            _log.warning("the rate limiter will %s every hit for now: %s", self._on_outage, outage)
        if cost > self._most_cost:
            decision = Decision(False, 0, math.inf, 0)
        elif self._on_outage == "allow":
            decision = Decision(True, 0, 0, 0)
        else:
            decision = Decision(False, 0, _OUTAGE_RETRY, _OUTAGE_RETRY)
        decision._binding_limit = UNCOUNTED
        return decision

    async def _negotiate(self, keys: list[bytes], cost: int, charge: bool) -> Decision:
        """Find the strategy that works, and take it directly from now on."""

        async def attempt(strategy: Callable[..., Coro[Decision]]) -> Decision:
            decision = await strategy(keys, cost, charge)
            self._strategy = strategy
            return decision

        attempts = {name: functools.partial(attempt, s) for name, s in self._strategies.items()}
        return await self._link.state.capabilities.first_supported(attempts)

    async def _by_script(self, keys: list[bytes], cost: int, charge: bool) -> Decision:
        request = REQUEST.pack(charge, cost) + self._packed_rules
        reply = await self._link.run(self._script, keys, request)
        return decision_of(self._rules, [*REPLY.iter_unpack(reply)])

    async def _hold_by_script(
        self, keys: list[bytes], cost: int, name: str, hold_ms: int
    ) -> tuple[Decision, Tickets]:
        arguments = REQUEST.pack(True, cost) + self._packed_rules, name, hold_ms
        reply, *tickets = await self._link.run(
            self._reserve_script, keys + holds_of(keys), *arguments
        )
        return decision_of(self._rules, [*REPLY.iter_unpack(reply)]), tickets

    async def _by_commands(self, keys: list[bytes], cost: int, charge: bool) -> Decision:
        pairs = zip(self._rules, keys, strict=True)
        if charge:
            replies = await self._all_or_none(
                keys, cost, [rule.hit(key, cost) for rule, key in pairs]
            )
        else:
            replies = [await rule.peek(self._link, key, cost) for rule, key in pairs]
        return decision_of(self._rules, standings(replies))

    async def _hold_by_commands(
        self, keys: list[bytes], cost: int, name: str, hold_ms: int
    ) -> tuple[Decision, Tickets]:
        options: list[Encodable] = [name, "COST", cost, "HOLD", hold_ms]
        if self._rules[0].burst != self._rules[0].limit:
            options += "BURST", self._rules[0].burst
        hits = [("RL.RESERVE", *subject, *options) for subject in self._subjects(keys)]
        replies = await self._all_or_none(keys, cost, hits)
        decision = decision_of(self._rules, standings(replies))
        return decision, [reply[4] for reply in replies] if decision else ()

    def _subjects(self, keys: list[bytes]) -> list[Argv]:
        rows = zip(keys, holds_of(keys), self._rules, strict=True)
        return [(key, holds, self._algorithm, *rule[:2]) for key, holds, rule in rows]

    async def _all_or_none(self, keys: list[bytes], cost: int, hits: Sequence[Argv]) -> list[Any]:
        """Return the replies to `hits`, or to looks if one would be refused."""
        link, pairs = self._link, list(zip(self._rules, keys, strict=True))
        if len(hits) == 1:
            return [await link.call(*hits[0])]
        delays = backoff(0.001, 0.05)
        while True:  # time only ever makes room, so hits that fit now still fit at the commit
            async with watch(link, *keys) as txn:
                looks = [await rule.peek(txn, key, cost) for rule, key in pairs]
                if not all(look[0] for look in looks):
                    return looks
                if replies := await txn.commit(*hits):
                    return replies
            await link.runtime.sleep(next(delays))
