"""`probds serve`."""

from __future__ import annotations

import gc
import logging
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

import click

from probds.cli.sizes import Size
from probds.commands.command import OVERRIDABLE
from probds.commands.table import CommandTable
from probds.hosts.server import Limits, Server
from probds.hosts.server.server import FSYNC_POLICIES, SERVER_MODULES

SPARE_DESCRIPTORS = 64


def build_table(
    sources: tuple[str, ...], renames: tuple[tuple[str, str], ...], disabled: tuple[str, ...]
) -> CommandTable:
    table = CommandTable()
    for module in SERVER_MODULES:
        table.load(module)
    changes = [(name, partial(table.rename, name, new_name)) for name, new_name in renames]
    changes += [(name, partial(table.disable, name)) for name in disabled]
    # A name that yields is a loaded module's, if one has it.
    later = [
        change for name, change in changes if name not in table or OVERRIDABLE in table[name].flags
    ]
    for _, change in changes:
        if change not in later:  # first, so that a loaded module can take a name that is freed
            change()
    if sources:
        sys.path.append(str(Path.cwd()))  # last, so that no file here shadows an installed module
    for source in sources:
        table.load(source)
    for change in later:
        change()
    return table


def allow_descriptors(count: int) -> None:
    with suppress(ImportError, OSError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = count if hard == resource.RLIM_INFINITY else min(count, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=6379, show_default=True)
@click.option("--host", "--bind", default="127.0.0.1", help="Beyond loopback, set a password.")
@click.option("--password", envvar="PROBDS_PASSWORD", show_envvar=True, help="Require AUTH.")
@click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the keys here. Without it they are lost on exit.",
)
@click.option(
    "--fsync",
    type=click.Choice(FSYNC_POLICIES),
    default="everysec",
    show_default=True,
    help="When the journal is forced to disk.",
)
@click.option(
    "--compact-after",
    type=Size(),
    default="16mb",
    show_default=True,
    help="Compact a journal larger than this and than the snapshot.",
)
@click.option("--load", multiple=True, metavar="IMPORT.PATH", help="Load a module of commands.")
@click.option("--rename", multiple=True, nargs=2, metavar="OLD NEW", help="Rename a command.")
@click.option("--disable", multiple=True, metavar="NAME", help="Disable a command.")
@click.option(
    "--max-memory",
    "memory",
    type=Size(),
    help="For keys.  [default: half of RAM, or of the container's]",
)
@click.option("--max-request-size", "request_size", type=Size(), help="[default: 128mb]")
@click.option("--max-reply-size", "reply_size", type=Size(), help="[default: 1gb]")
@click.option("--max-unread-output", "unread_output", type=Size(), help="[default: 32mb]")
@click.option("--max-arguments", "arguments", type=click.IntRange(1), help="[default: 1048576]")
@click.option("--max-connections", "connections", type=click.IntRange(1), help="[default: 10000]")
def serve(
    port: int,
    host: str,
    password: str | None,
    directory: Path | None,
    fsync: Literal["always", "everysec", "no"],
    compact_after: int,
    load: tuple[str, ...],
    rename: tuple[tuple[str, str], ...],
    disable: tuple[str, ...],
    **given_limits: int | None,
) -> None:
    """Run a server that Redis clients can use."""
    logging.basicConfig(level=logging.INFO, format="probds: %(levelname)s: %(message)s")
    try:
        limits = Limits(**{name: value for name, value in given_limits.items() if value})
        allow_descriptors(limits.connections + SPARE_DESCRIPTORS)
        server = Server(
            host=host,
            port=port,
            password=password,
            directory=directory,
            fsync=fsync,
            compact_after=compact_after,
            table=build_table(load, rename, disable),
            limits=limits,
        )
        gc.freeze()  # or a full collection would stop the server to visit all that was imported
        server.run()
    except (ImportError, MemoryError, OSError, SyntaxError, ValueError) as error:
        raise click.ClickException(str(error)) from error
