"""The embedded server's own commands: the connection, its state, saving and stopping."""

from __future__ import annotations

import hmac
import os
import time
from typing import TYPE_CHECKING

from probds import __version__
from probds.commands import errors
from probds.commands.command import FAST, Module, Trait
from probds.commands.grammar import Choice, Flag, Int, Many, Maybe, Option, Text
from probds.commands.replies import OK, CommandError, Reply, Status
from probds.commands.scanning import PATTERN, Matcher
from probds.hosts.server.connection import Client
from probds.hosts.server.hotkeys import MOST_LISTED

if TYPE_CHECKING:
    from probds.hosts.server.directory import Directory

module = Module("server", "Connections, state and saving. Only the embedded server has these.")

REDIS_VERSION = "8.8.0"
"""The Redis whose replies these are. Clients choose their commands by it."""
LONGEST_NAME = 1024
SESSION = Trait.SESSION
ALONE = Trait.SESSION | Trait.NO_MULTI


def printable(word: bytes) -> str:
    """Keep a client's text from passing for further fields of CLIENT LIST."""
    if len(word) > LONGEST_NAME:
        raise CommandError(f"ERR Client names are limited to {LONGEST_NAME} bytes.")
    if not all(ord("!") <= byte <= ord("~") for byte in word):
        raise CommandError(
            "ERR Client names cannot contain spaces, newlines or special characters."
        )
    return word.decode()


def log_in(client: Client, user: bytes, password: bytes) -> None:
    expected = client.server.password
    if user != b"default" or not (expected is None or hmac.compare_digest(password, expected)):
        raise CommandError("WRONGPASS invalid username-password pair or user is disabled.")
    client.authenticate()


@module.command(
    "AUTH",
    flags=SESSION | Trait.NO_AUTH | FAST,
    args=[Text("password-or-user"), Maybe(Text("password"))],
    reply="OK",
)
def auth(client: Client, first: bytes, second: bytes | None) -> Reply:
    """Authenticate. The only user is `default`."""
    if second is None and client.server.password is None:
        raise CommandError(
            "ERR AUTH <password> called without any password configured for the default user. "
            "Are you sure your configuration is correct?"
        )
    log_in(client, *((b"default", first) if second is None else (first, second)))
    return OK


@module.command(
    "HELLO",
    flags=SESSION | Trait.NO_AUTH | FAST,
    args=[
        Maybe(
            Int(
                "protocol",
                least=2,
                most=3,
                error="ERR Protocol version is not an integer or out of range",
                range_error="NOPROTO unsupported protocol version",
            )
        )
    ],
    options=[
        Option("AUTH", Text("user"), Text("password")),
        Option("SETNAME", Text("name", printable)),
    ],
    unknown="ERR Syntax error in HELLO option '{word}'",
    reply="facts about the server",
)
def hello(
    client: Client,
    protocol: int | None,
    *,
    auth: tuple[bytes, bytes] | None = None,
    setname: str | None = None,
) -> Reply:
    """Choose RESP2 or RESP3, and perhaps authenticate."""
    if auth is not None:
        log_in(client, *auth)
    if not client.authenticated:
        raise CommandError("NOAUTH HELLO must be called with the client already authenticated")
    if setname is not None:
        client.details["name"] = setname
    client.replies.protocol = protocol or client.replies.protocol
    return {
        "server": "probds",
        "version": REDIS_VERSION,
        "proto": client.replies.protocol,
        "id": client.number,
        "mode": "standalone",
        "role": "master",
        "modules": list_modules(client),
    }


@module.command("QUIT", flags=SESSION | Trait.NO_AUTH | Trait.IMMEDIATE | FAST, reply="OK")
def quit_connection(client: Client) -> Reply:
    """Close the connection."""
    client.end()
    return OK


@module.command(
    "SELECT",
    flags=SESSION | FAST,
    args=[Int("index", least=0, most=0, range_error="ERR DB index is out of range")],
    reply="OK",
)
def select(client: Client, index: int) -> Reply:
    """Choose database 0, the only one."""
    return OK


@module.command("CLIENT ID", flags=SESSION, reply="a number")
def client_id(client: Client) -> Reply:
    """Return this connection's number."""
    return client.number


@module.command("CLIENT GETNAME", flags=SESSION, reply="the name, or null")
def get_name(client: Client) -> Reply:
    """Return this connection's name."""
    return client.details["name"] or None


@module.command("CLIENT SETNAME", flags=SESSION, args=[Text("name", printable)], reply="OK")
def set_name(client: Client, name: str) -> Reply:
    """Name this connection."""
    return set_detail(client, "name", name)


@module.command(
    "CLIENT SETINFO",
    flags=SESSION,
    args=[Choice("detail", ["LIB-NAME", "LIB-VER"]), Text("value", printable)],
    reply="OK",
)
def set_detail(client: Client, detail: str, value: str) -> Reply:
    """Note which library this connection uses."""
    client.details[detail] = value
    return OK


# Older versions of redis-py refuse a line that lacks any of these.
_UNTRACKED = "idle", "sub", "psub", "qbuf", "qbuf-free", "argv-mem", "obl", "oll", "omem", "tot-mem"


@module.command("CLIENT INFO", flags=SESSION, reply="one line of fields")
def describe_client(client: Client) -> Reply:
    """Describe this connection."""
    fields = {
        "id": client.number,
        "addr": client.address(),
        "laddr": client.address("sockname"),
        "age": int(time.monotonic() - client.connected_at),
        "db": 0,
        "multi": -1 if client.queue is None else len(client.queue),
        **dict.fromkeys(_UNTRACKED, 0),
        "user": "default",
        "resp": client.replies.protocol,
        **client.details,
    }
    return " ".join(f"{name}={value}" for name, value in fields.items()) + "\n"


@module.command("CLIENT LIST", flags=SESSION, reply="a line each", complexity="O(clients)")
def list_clients(client: Client) -> Reply:
    """Describe all connections."""
    clients = sorted(client.server.clients, key=lambda other: other.number)
    return "".join(str(describe_client(other)) for other in clients)


@module.command("MODULE LIST", flags=SESSION, reply="their names")
def list_modules(client: Client) -> Reply:
    """List the loaded modules. Only whoever starts the server can load one."""
    return [
        {"name": name, "ver": 1, "path": "", "args": []} for name in client.engine.table.modules
    ]


@module.command("CONFIG GET", flags=SESSION, args=[Many(PATTERN)], reply="settings by name")
def get_settings(client: Client, patterns: list[Matcher]) -> Reply:
    """Return those settings that have a counterpart in Redis."""
    server = client.server
    settings = {
        "appendfsync": server.fsync,
        "appendonly": "yes" if server.directory else "no",
        "databases": 1,
        "maxclients": server.limits.connections,
        "maxmemory": server.limits.memory,
        "maxmemory-policy": "noeviction",
        "port": server.port,
        "proto-max-bulk-len": server.limits.request_size,
        "save": "",
    }
    return {
        name: str(value)
        for name, value in settings.items()
        if any(matches(name.encode()) for matches in patterns)
    }


def persistence(directory: Directory | None) -> dict[str, object]:
    if directory is None:
        return {"loading": 0, "aof_enabled": 0}
    return {
        "loading": 0,
        "aof_enabled": 1,
        "aof_current_size": directory.journal_size,
        "aof_rewrites": directory.compactions,
        "aof_rewrite_in_progress": int(directory.is_compacting),
        "aof_last_bgrewrite_status": "err" if directory.compaction_error else "ok",
        "aof_last_write_status": "err" if directory.journal.failure else "ok",
    }


@module.command(
    "INFO", flags=SESSION, args=[Many(Text("section"), optional=True)], reply="name:value lines"
)
def info(client: Client, names: list[bytes]) -> Reply:
    """Report the server's state."""
    server, keyspace = client.server, client.keyspace
    counts = f"keys={len(keyspace)},expires={keyspace.expiring},avg_ttl=0"
    sections: dict[str, dict[str, object]] = {
        "Server": {
            "redis_version": REDIS_VERSION,
            "probds_version": __version__,
            "redis_mode": "standalone",
            "process_id": os.getpid(),
            "tcp_port": server.port,
            "uptime_in_seconds": int(time.monotonic() - server.started_at),
        },
        "Clients": {
            "connected_clients": len(server.clients),
            "maxclients": server.limits.connections,
        },
        "Memory": {
            "used_memory": keyspace.used_memory,
            "maxmemory": server.limits.memory,
            "maxmemory_policy": "noeviction",
        },
        "Persistence": persistence(server.directory),
        "Stats": {
            "total_connections_received": server.connections_received,
            "total_commands_processed": server.commands_processed,
            "expired_keys": keyspace.expired,
        },
        "Replication": {"role": "master", "connected_slaves": 0},
        "Cluster": {"cluster_enabled": 0},
        "Keyspace": {"db0": counts} if keyspace else {},
    }
    wanted = {name.lower() for name in names}
    everything = not wanted or wanted & {b"all", b"default", b"everything"}
    return "\r\n".join(
        f"# {title}\r\n" + "".join(f"{name}:{value}\r\n" for name, value in fields.items())
        for title, fields in sections.items()
        if everything or title.lower().encode() in wanted
    )


@module.command(
    "HOTTEST",
    flags=SESSION,
    options=[Int("COUNT", least=1, most=MOST_LISTED)],
    reply="keys and their counts, highest first",
)
def hottest(client: Client, *, count: int = 10) -> Reply:
    """List the 10, or COUNT, keys that commands have named most lately."""
    return dict(client.server.hot_keys.sketch.top(count))


def directory_of(client: Client) -> Directory:
    if client.server.directory is None:
        raise CommandError("ERR this server is memory only; start it with --dir to save")
    return client.server.directory


@module.command("SAVE", flags=ALONE, reply="OK", complexity="O(all data)")
def save(client: Client) -> Reply:
    """Write a snapshot and empty the journal, while all clients wait."""
    directory = directory_of(client)
    client.settle()
    directory.save()
    if directory.compaction_error is not None:
        raise CommandError(f"ERR cannot save: {directory.compaction_error}")
    return OK


@module.command("BGSAVE", flags=ALONE, options=[Flag("SCHEDULE")], reply="a status")
@module.command("BGREWRITEAOF", flags=ALONE, reply="a status")
def save_in_background(client: Client, *, schedule: bool = False) -> Reply:
    """Start writing a snapshot in small steps, unless that is under way."""
    directory_of(client).start_compaction()
    return Status("Background saving started")


@module.command(
    "SHUTDOWN",
    flags=ALONE,
    options=[Flag("SAVE"), Flag("NOSAVE"), Flag("NOW"), Flag("FORCE")],
    reply="none: the connection closes",
)
def shutdown(client: Client, **options: bool) -> Reply:
    """Sync the journal and stop. With SAVE, write a snapshot first."""
    if "save" in options:
        if "nosave" in options:
            raise CommandError(errors.SYNTAX)
        save(client)
    client.end()
    client.settle()  # closes the connection, so this reply is never sent
    client.server.stopping.set()
    return OK
