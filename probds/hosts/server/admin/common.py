"""The module that the server's own commands belong to, and what several of them use."""

from functools import partial

from probds.commands.command import Module, Trait
from probds.commands.replies import CommandError, Reply
from probds.hosts.server.connection import Client

module = Module("server", "Connections, state and saving. Only the embedded server has these.")
session_command = partial(module.command, flags=Trait.SESSION)

REDIS_VERSION = "8.8.0"
"""The Redis whose replies these are. Clients choose their commands by it."""
MAX_NAME_SIZE = 1024


def printable(word: bytes, what: str = "Client names") -> str:
    """Keep a client's text from passing for further fields of CLIENT LIST."""
    if len(word) > MAX_NAME_SIZE:
        raise CommandError(f"ERR Client names are limited to {MAX_NAME_SIZE} bytes.")
    if not all(ord("!") <= byte <= ord("~") for byte in word):
        raise CommandError(f"ERR {what} cannot contain spaces, newlines or special characters.")
    return word.decode()


def loaded_modules(client: Client) -> Reply:
    """Describe the modules as both HELLO and MODULE LIST do."""
    return [
        {"name": name, "ver": 1, "path": "", "args": []} for name in client.engine.table.modules
    ]
