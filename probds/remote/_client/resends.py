"""Noticing that a client sent commands twice, for those whose second reply would mislead.

Each node's commands follow a SET NX of a key that is new for the call. A client that lost the
replies sends all of them again, and then that SET is refused.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, cast

from probds.remote._client.link import Argv, Link
from probds.remote._client.nodes import node_of
from probds.remote._keys import unique_sibling

_LIFETIME_MS = 600_000  # past any client's retries; it matters only if the caller dies


def _key_of(command: Argv) -> bytes:
    return cast(bytes, command[3 if command[0] == "EVAL" else 1])


class ResendDetector:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._keys: list[bytes] = []
        self.was_resent = False

    async def try_pipeline(self, *commands: Argv) -> list[Any]:
        """Like `Link.try_pipeline`, for EVAL and commands whose first argument is their key."""
        rows_by_node: dict[str | None, list[int]] = defaultdict(list)
        for row, command in enumerate(commands):
            rows_by_node[node_of(self._link, _key_of(command))].append(row)
        # A pipeline for each node, since one for all is sent again whole if any pool is full.
        sent = (self._send([commands[row] for row in rows]) for rows in rows_by_node.values())
        parts = await self._link.runtime.gather(sent)
        replies: list[Any] = [None] * len(commands)
        for rows, part in zip(rows_by_node.values(), parts, strict=True):
            for row, reply in zip(rows, part, strict=True):
                replies[row] = reply
        return replies

    async def _send(self, commands: Sequence[Argv]) -> list[Any]:
        self._keys.append(key := unique_sibling(_key_of(commands[0]), b"receipt"))
        is_first, *replies = await self._link.try_pipeline(
            ("SET", key, b"", "NX", "PX", _LIFETIME_MS), *commands
        )
        self.was_resent |= not is_first
        return replies

    def removals(self) -> list[Argv]:
        keys, self._keys = self._keys, []
        return [("UNLINK", key) for key in keys]
