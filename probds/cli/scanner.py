"""Finding the big keys of a server or cluster with SCAN, at a limited rate. It needs redis-py."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import click
import redis
from redis.exceptions import AskError, RedisError

_LENGTH_COMMANDS = {
    "string": "STRLEN",
    "list": "LLEN",
    "set": "SCARD",
    "zset": "ZCARD",
    "hash": "HLEN",
    "stream": "XLEN",
}
_PAGE = 200
# The server's default of 5 would miss one huge field in a small hash; all would stall on a big one.
_SAMPLES = 5000


class KeyInfo(NamedTuple):
    name: bytes
    type: str
    members: int | None
    size: int | None  # a string's length; for any other type, memory


class Scanner:
    """Measures keys page by page, and remembers what the server would not tell."""

    def __init__(self, string_size: int, members: int, size: int) -> None:
        self._string_size, self._members, self._size = string_size, members, size
        self._big: dict[bytes, KeyInfo] = {}  # SCAN may return a key twice
        self.scanned = 0
        self.refusals: dict[str, str] = {}
        self.gaps: list[str] = []  # why part of a cluster was not seen

    def measure(self, server: Any, names: Sequence[bytes]) -> None:
        self.scanned += len(names)
        replies = self._ask(server, {name: ("TYPE", name) for name in names})
        types = {name: kind.decode() for name, kind in replies.items() if kind != b"none"}
        sized = {name: kind for name, kind in types.items() if kind in _LENGTH_COMMANDS}
        lengths = self._ask(server, {n: (_LENGTH_COMMANDS[kind], n) for n, kind in sized.items()})
        collections = [name for name, kind in types.items() if kind != "string"]
        memory = self._ask(
            server, {name: ("MEMORY", "USAGE", name, "SAMPLES", _SAMPLES) for name in collections}
        )
        for name, kind in types.items():
            if kind == "string":
                key, limit = KeyInfo(name, kind, None, lengths.get(name)), self._string_size
            else:
                key, limit = KeyInfo(name, kind, lengths.get(name), memory.get(name)), self._size
            if (key.size or 0) > limit or (key.members or 0) > self._members:
                self._big[name] = key

    def _ask(self, server: Any, commands: dict[bytes, tuple[Any, ...]]) -> dict[bytes, Any]:
        pipeline = server.pipeline(transaction=False)
        for command in commands.values():
            pipeline.execute_command(*command)
        answers = {}
        for name, reply in zip(commands, pipeline.execute(raise_on_error=False), strict=True):
            if not isinstance(reply, Exception):
                answers[name] = reply
            elif not isinstance(reply, AskError) and "WRONGTYPE" not in str(reply):
                # Those two only mean that the key moved or was replaced a moment ago.
                self.refusals.setdefault(commands[name][0], str(reply))
        return answers

    def largest_first(self) -> list[KeyInfo]:
        return sorted(
            self._big.values(), key=lambda key: (-(key.size or 0), -(key.members or 0), key.name)
        )


def primaries(url: str, closing: contextlib.ExitStack, scanner: Scanner) -> dict[str, Any]:
    """The servers to walk, by name; a lone one has none."""
    options: dict[str, Any] = {"socket_timeout": 30, "socket_connect_timeout": 5}
    try:
        server: Any = closing.enter_context(redis.Redis.from_url(url, **options))
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="URL") from None
    try:
        server.execute_command("CLUSTER", "SLOTS")
    except redis.ResponseError as error:
        if not _is_in_cluster(server):
            return {"": server}
        scanner.gaps.append(f"the other nodes are unknown, since CLUSTER SLOTS failed: {error}")
        return {"this node": server}
    cluster = closing.enter_context(redis.RedisCluster.from_url(url, **options))
    return {node.name: cluster.get_redis_connection(node) for node in cluster.get_primaries()}


def _is_in_cluster(server: Any) -> bool:
    try:
        hello = server.execute_command("HELLO")  # every user may run it
    except redis.ResponseError:  # a proxy, which shows all its keys as one server's
        return False
    words = hello.values() if isinstance(hello, dict) else hello
    return b"cluster" in words


def walk(servers: dict[str, Any], scanner: Scanner, match: str | None, rate: int) -> Iterator[int]:
    """Yield the size of each page. One node's failure leaves the rest of a cluster to see."""
    for name, server in servers.items():
        try:
            for names in _pages(server, match, rate):
                scanner.measure(server, names)
                yield len(names)
        except RedisError as error:
            if not name:
                raise
            scanner.gaps.append(f"{name}: {error}")
    if "" not in servers and (refusal := scanner.refusals.pop("TYPE", None)):
        scanner.gaps.append(f"TYPE failed: {refusal}")


def _pages(server: Any, match: str | None, rate: int) -> Iterator[list[bytes]]:
    cursor, count = None, min(_PAGE, rate)
    while cursor != 0:
        began = time.monotonic()
        cursor, names = server.scan(cursor or 0, match=match, count=count)
        yield names
        if cursor:  # by keys walked, not keys matched: the server works as hard for either
            time.sleep(max(began + max(count, len(names)) / rate - time.monotonic(), 0))


def count_keys(servers: Iterable[Any]) -> int | None:
    with contextlib.suppress(RedisError):
        return sum(server.dbsize() for server in servers)
    return None
