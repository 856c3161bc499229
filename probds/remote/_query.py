"""Looking a batch up in one generation of a remote filter, or adding it, a round trip at a time.

The items are grouped by shard, and each group takes the cheapest request that the server allows.
A shard's items stay in their order, so a repeated item is new just the first time.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

import mmh3

from probds.remote import _errors
from probds.remote._client.link import Argv
from probds.remote._requests import ByFields, ByFilterCommands, ByScript, ByWholeString, Request
from probds.remote._shards import Generation

ROUND_TRIP_ITEMS = 1024  # a few milliseconds of the server's time
_MOST_FIELDS = 21  # that cost less to spell out than a script does to start
# Over loopback a probe costs about as much as 60 bytes of a whole string, and over 1 Gb/s as 30.
_BYTES_PER_PROBE = 48
_LARGEST_WHOLE_STRING = 4 << 20  # any default shard; it holds the server for 10 to 20 ms

Refusals = set[tuple[type[Request], bool]]  # kinds of request, and whether they were adding


class Query:
    """Send `next_commands` and pass their replies to `take`, until `is_done`.

    `found` then says whether each item was there already, or is None if a shard is gone. What the
    server will refuse for good is added to `refusals`.
    """

    def __init__(
        self,
        generation: Generation,
        name: bytes,
        items: Sequence[bytes | None],
        refusals: Refusals,
        *,
        adding: bool,
        wants_answers: bool,
    ) -> None:
        self._generation, self._name, self._items = generation, name, items
        self._adding, self._wants_answers = adding, wants_answers
        self._refusals, self._avoided = refusals, refusals.copy()
        rows_by_shard: dict[int, list[int]] = defaultdict(list)
        hash128, shards = mmh3.hash128, generation.shards
        for row, item in enumerate(items):
            if item is not None:
                rows_by_shard[hash128(item) % shards].append(row)
        self._unsent = deque(rows_by_shard.items())
        self._sent: list[tuple[int, list[int], Request, int]] = []
        self.found: list[bool] | None = [adding] * len(items)  # a null is neither new nor present

    @property
    def is_done(self) -> bool:
        return self.found is None or not self._unsent

    def next_commands(self) -> list[Argv]:
        commands: list[Argv] = []
        room = ROUND_TRIP_ITEMS
        while room > 0 and not self.is_done:
            shard, rows = self._unsent.popleft()
            kind, cost = self._cheapest(len(rows))
            if kind is not ByWholeString and len(rows) > room:
                self._unsent.appendleft((shard, rows[room:]))
                del rows[room:]
            room -= cost
            items: tuple[Any, ...] = tuple(map(self._items.__getitem__, rows))
            key = self._generation.key(self._name, shard)
            request = kind(self._generation, key, items, self._adding, self._wants_answers)
            commands += (own := request.commands())
            self._sent.append((shard, rows, request, len(own)))
        return commands

    def take(self, replies: list[Any]) -> None:
        """Remove the replies to the last commands from the front of `replies`."""
        sent, self._sent = self._sent, []
        for shard, rows, request, count in sent:
            own, replies[:count] = replies[:count], []
            error = own[0] if isinstance(own[0], Exception) else own[-1]  # there are two at most
            if not isinstance(error, Exception):
                self._record(rows, request.found(own))
            elif isinstance(request, ByScript | ByWholeString) and _did_not_run(error):
                # If the trouble is not the script's, BITFIELD will meet it too, and raise it.
                self._avoided.add(refused := (type(request), self._adding))
                if _is_forbidden(error):
                    self._refusals.add(refused)
                self._unsent.appendleft((shard, rows))
            elif "not found" in str(error):
                self.found = None
            else:
                raise error

    def _cheapest(self, count: int) -> tuple[type[Request], int]:
        """The request for `count` items of a shard, and how much of a round trip it takes."""
        if self._generation.storage == "bf":
            return ByFilterCommands, count
        if count == 1 or count * self._generation.probes <= _MOST_FIELDS:
            return ByFields, count
        size = self._generation.bits // 8 + 1
        cost = 1 + size // (_BYTES_PER_PROBE * self._generation.probes)
        is_worth_it = cost <= count and size <= _LARGEST_WHOLE_STRING
        if is_worth_it and (ByWholeString, self._adding) not in self._avoided:
            return ByWholeString, cost
        return ByFields if (ByScript, self._adding) in self._avoided else ByScript, count

    def _record(self, rows: list[int], answers: list[bool] | None) -> None:
        if answers is None:
            self.found = None
        elif self._wants_answers and (found := self.found) is not None:
            for row, answer in zip(rows, answers, strict=True):
                found[row] = answer


def _did_not_run(error: Exception) -> bool:
    """While a slot moves, a cluster redirects a script of two keys until its client gives up."""
    return isinstance(error, _errors.REPLY_ERRORS) or "TTL exhausted" in str(error)


def _is_forbidden(error: Exception) -> bool:
    signs = "no permissions", "can't run this command"  # the second is Redis 7.0's, in a script
    return _errors.is_unsupported(error) or any(sign in str(error) for sign in signs)
