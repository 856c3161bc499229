"""Saving snapshots, and stopping."""

from __future__ import annotations

from typing import TYPE_CHECKING

from probds.commands import errors
from probds.commands.command import Trait
from probds.commands.grammar import Flag
from probds.commands.replies import OK, CommandError, Reply, Status
from probds.hosts.server.admin.common import module
from probds.hosts.server.connection import Client

if TYPE_CHECKING:
    from probds.hosts.server.directory import Directory

OUTSIDE_MULTI = Trait.SESSION | Trait.NO_MULTI


def directory_of(client: Client) -> Directory:
    if client.server.directory is None:
        raise CommandError("ERR this server is memory only; start it with --dir to save")
    return client.server.directory


@module.command("SAVE", flags=OUTSIDE_MULTI, reply="OK", complexity="O(all data)")
def save(client: Client) -> Reply:
    """Write a snapshot and empty the journal, while all clients wait."""
    directory = directory_of(client)
    client.commit_and_flush()
    directory.save()
    if directory.compaction_error is not None:
        raise CommandError(f"ERR cannot save: {directory.compaction_error}")
    return OK


@module.command("BGSAVE", flags=OUTSIDE_MULTI, options=[Flag("SCHEDULE")], reply="a status")
@module.command("BGREWRITEAOF", flags=OUTSIDE_MULTI, reply="a status")
def save_in_background(client: Client, *, schedule: bool = False) -> Reply:
    """Start writing a snapshot in small steps, unless that is under way."""
    directory_of(client).start_compaction()
    return Status("Background saving started")


@module.command(
    "SHUTDOWN",
    flags=OUTSIDE_MULTI,
    options=[Flag("SAVE"), Flag("NOSAVE"), Flag("NOW"), Flag("FORCE")],
    reply="none: the connection closes",
)
def shutdown(client: Client, **options: bool) -> Reply:
    """Sync the journal, write a snapshot unless NOSAVE, and stop.

    With SAVE, a snapshot that fails is an error, and the server goes on.
    """
    if "save" in options:
        if "nosave" in options:
            raise CommandError(errors.SYNTAX)
        save(client)
    client.close_after_reply()
    client.commit_and_flush()  # closes the connection, so this reply is never sent
    client.server.saves_on_stop = "nosave" not in options
    client.server.stopping.set()
    return OK
