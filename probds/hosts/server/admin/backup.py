"""The commands behind `probds backup`. They send bytes to the client, and take no path."""

from functools import partial

from probds.commands.command import OVERRIDABLE, Trait
from probds.commands.replies import OK, Reply
from probds.hosts.server.admin.common import module
from probds.hosts.server.connection import Client

PIECE_SIZE = 2**20

backup_command = partial(module.command, flags=Trait.SESSION | Trait.NO_MULTI | OVERRIDABLE)


@backup_command("PROBDS.BACKUP START", reply="OK")
def start(client: Client) -> Reply:
    """Begin a copy of all keys at one instant, for this connection to read."""
    server = client.server
    client.commit_and_flush()
    server.backups.start(client.number, server.engine, server.directory)
    server.update_holds()
    return OK


@backup_command(
    "PROBDS.BACKUP READ",
    reply="a file's name, its next bytes, and the bytes done of all; "
    "until the copy is ready, null, no bytes, and the keys done of all",
    complexity="O(1 MiB)",
)
def read(client: Client) -> Reply:
    """Read on in the copy, until all its bytes are done."""
    size = min(PIECE_SIZE, client.server.limits.reply_size // 2 + 1)
    return client.server.backups.read(client.number, size)
