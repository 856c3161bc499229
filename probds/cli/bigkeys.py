"""`probds bigkeys`: find the keys that are large enough to stall a server, without stalling it."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from probds.cli.output import note, print_table
from probds.cli.serve import Size

_LENGTH_COMMANDS = {
    "string": "STRLEN",
    "list": "LLEN",
    "set": "SCARD",
    "zset": "ZCARD",
    "hash": "HLEN",
    "stream": "XLEN",
}
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
_PAGE = 200
# The server's default of 5 would miss one huge field in a small hash; all would stall on a big one.
_SAMPLES = 5000


class _KeyInfo(NamedTuple):
    name: bytes
    type: str
    members: int | None
    size: int | None  # a string's length; for any other type, memory


class _Scanner:
    """Measures keys page by page, and remembers what the server would not tell."""

    def __init__(self, string_size: int, members: int, size: int) -> None:
        self._string_size, self._members, self._size = string_size, members, size
        self._big: dict[bytes, _KeyInfo] = {}  # SCAN may return a key twice
        self.scanned = 0
        self.refusals: dict[str, str] = {}
        self.gaps: list[str] = []  # why part of a cluster was not seen

    def measure(self, server: Any, names: Sequence[bytes]) -> None:
        self.scanned += len(names)
        replies = self._ask(server, {name: ("TYPE", name) for name in names})
        types = {name: kind.decode() for name, kind in replies.items() if kind != b"none"}
        lengths = self._ask(
            server,
            {
                n: (_LENGTH_COMMANDS[kind], n)
                for n, kind in types.items()
                if kind in _LENGTH_COMMANDS
            },
        )
        collections = [name for name, kind in types.items() if kind != "string"]
        memory = self._ask(
            server, {name: ("MEMORY", "USAGE", name, "SAMPLES", _SAMPLES) for name in collections}
        )
        for name, kind in types.items():
            if kind == "string":
                key, size_limit = _KeyInfo(name, kind, None, lengths.get(name)), self._string_size
            else:
                key, size_limit = (
                    _KeyInfo(name, kind, lengths.get(name), memory.get(name)),
                    self._size,
                )
            if (key.size or 0) > size_limit or (key.members or 0) > self._members:
                self._big[name] = key

    def _ask(self, server: Any, commands: dict[bytes, tuple[Any, ...]]) -> dict[bytes, Any]:
        from redis.exceptions import AskError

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

    def largest_first(self) -> list[_KeyInfo]:
        return sorted(
            self._big.values(), key=lambda key: (-(key.size or 0), -(key.members or 0), key.name)
        )


def _primaries(url: str, closing: contextlib.ExitStack, scanner: _Scanner) -> dict[str, Any]:
    """The servers to walk, by name; a lone one has none."""
    import redis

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
    from redis import ResponseError

    try:
        hello = server.execute_command("HELLO")  # every user may run it
    except ResponseError:  # a proxy, which shows all its keys as one server's
        return False
    words = hello.values() if isinstance(hello, dict) else hello
    return b"cluster" in words


def _walk(
    servers: dict[str, Any], scanner: _Scanner, match: str | None, rate: int
) -> Iterator[int]:
    """Yield the size of each page. One node's failure leaves the rest of a cluster to see."""
    from redis import RedisError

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


def _count(servers: Iterable[Any]) -> int | None:
    from redis import RedisError

    with contextlib.suppress(RedisError):
        return sum(server.dbsize() for server in servers)
    return None


def _in_units(size: int) -> str:
    letter = max((u for u in _UNITS if _UNITS[u] <= size), key=_UNITS.__getitem__, default="")
    return f"{size / _UNITS[letter]:.1f} {letter.upper()}B" if letter else f"{size} B"


def _row(key: _KeyInfo) -> tuple[str, ...]:
    size = "?" if key.size is None else _in_units(key.size)
    members = "" if key.members is None else str(key.members)
    return size, members, key.type, key.name.decode(errors="backslashreplace")


@click.command()
@click.argument("url")
@click.option(
    "--string-size", type=Size(), default="10KB", show_default=True, help="List longer strings."
)
@click.option(
    "--members",
    type=click.IntRange(min=0),
    default=5000,
    show_default=True,
    help="List collections with more members.",
)
@click.option(
    "--size",
    type=Size(),
    default="10MB",
    show_default=True,
    help="List collections, filters and other types that take more memory.",
)
@click.option("--match", metavar="PATTERN", help="Look only at keys that match this glob.")
@click.option(
    "--rate",
    type=click.IntRange(min=1),
    default=10_000,
    show_default=True,
    help="The most keys to walk in a second.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
def bigkeys(
    url: str, string_size: int, members: int, size: int, match: str | None, rate: int, as_json: bool
) -> None:
    """List the big keys of a Redis server or cluster, largest first.

    URL is like redis://host:6379/0; for a cluster, name any node. The walk uses SCAN, at a
    limited rate, and reads no values. A KB is 1,024 bytes.
    """
    try:
        from redis.exceptions import RedisClusterException, RedisError
    except ImportError:
        raise click.ClickException("bigkeys needs redis-py: pip install redis hiredis") from None

    scanner, notes = _Scanner(string_size, members, size), Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    progress = Progress(*columns, console=notes, transient=True)
    try:
        with contextlib.ExitStack() as closing:
            if (
                notes.is_terminal
            ):  # even a disabled one prints a line feed in older versions of rich
                closing.enter_context(progress)
            servers = _primaries(url, closing, scanner)
            task = progress.add_task("keys", total=None if match else _count(servers.values()))
            for walked in _walk(servers, scanner, match, rate):
                progress.advance(task, walked)
    except (RedisError, RedisClusterException) as error:
        raise click.ClickException(str(error)) from None

    found = scanner.largest_first()
    if as_json:
        for name, kind, length, nbytes in found:
            key = name.decode(errors="surrogateescape")
            click.echo(json.dumps({"key": key, "type": kind, "members": length, "bytes": nbytes}))
    elif found:
        print_table(("size", "members", "type", "key"), map(_row, found), numbers=2)
    for command, refusal in scanner.refusals.items():
        note(f"{command} failed, so keys may be missing: {refusal}")
    note(f"{len(found):,} big among {scanner.scanned:,} keys")
    if scanner.gaps:
        raise click.ClickException(f"only part of the cluster was seen: {'; '.join(scanner.gaps)}")
