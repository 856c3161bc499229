"""`probds bigkeys`: find the keys that are large enough to stall a server, without stalling it."""

from __future__ import annotations

import contextlib
import json
from typing import TYPE_CHECKING

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from probds.cli.output import note, print_table
from probds.cli.sizes import Size, format_size

if TYPE_CHECKING:
    from probds.cli.scanner import KeyInfo


def _row(key: KeyInfo) -> tuple[str, ...]:
    size = "?" if key.size is None else format_size(key.size)
    members = "" if key.members is None else str(key.members)
    return size, members, key.type, key.name.decode(errors="backslashreplace")


@click.command(context_settings={"show_default": True})
@click.argument("url")
@click.option("--string-size", type=Size(), default="10KB", help="List longer strings.")
@click.option(
    "--members",
    type=click.IntRange(min=0),
    default=5000,
    help="List collections with more members.",
)
@click.option(
    "--size",
    type=Size(),
    default="10MB",
    help="List collections, filters and other types that take more memory.",
)
@click.option("--match", metavar="PATTERN", help="Look only at keys that match this glob.")
@click.option(
    "--rate", type=click.IntRange(min=1), default=10_000, help="The most keys to walk in a second."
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

        from probds.cli.scanner import Scanner, count_keys, primaries, walk
    except ImportError:
        raise click.ClickException("bigkeys needs redis-py: pip install redis hiredis") from None

    scanner, notes = Scanner(string_size, members, size), Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    progress = Progress(*columns, console=notes, transient=True)
    try:
        with contextlib.ExitStack() as closing:
            # Even a disabled one prints a line feed in older versions of rich.
            if notes.is_terminal:
                closing.enter_context(progress)
            servers = primaries(url, closing, scanner)
            task = progress.add_task("keys", total=None if match else count_keys(servers.values()))
            for walked in walk(servers, scanner, match, rate):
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
