"""Commands about connections: QUIT, SELECT and CLIENT."""

import time

from probds.commands.command import FAST, Trait
from probds.commands.grammar import Int, Text
from probds.commands.replies import OK, CommandError, Reply, quote
from probds.hosts.server.admin.common import module, printable, session_command
from probds.hosts.server.connection import Client


@module.command("QUIT", flags=Trait.SESSION | Trait.NO_AUTH | Trait.IMMEDIATE | FAST, reply="OK")
def quit_connection(client: Client) -> Reply:
    """Close the connection."""
    client.close_after_reply()
    return OK


@module.command(
    "SELECT",
    flags=Trait.SESSION | FAST,
    args=[Int("index", least=0, most=0, range_error="ERR DB index is out of range")],
    reply="OK",
)
def select(client: Client, index: int) -> Reply:
    """Choose database 0, the only one."""
    return OK


@session_command("CLIENT ID", reply="a number")
def client_id(client: Client) -> Reply:
    """Return this connection's number."""
    return client.number


@session_command("CLIENT GETNAME", reply="the name, or null")
def get_name(client: Client) -> Reply:
    """Return this connection's name."""
    return client.details["name"] or None


@session_command("CLIENT SETNAME", args=[Text("name", printable)], reply="OK")
def set_name(client: Client, name: str) -> Reply:
    """Name this connection."""
    client.details["name"] = name
    return OK


@session_command("CLIENT SETINFO", args=[Text("LIB-NAME|LIB-VER"), Text("value")], reply="OK")
def set_detail(client: Client, detail: bytes, value: bytes) -> Reply:
    """Note which library this connection uses."""
    if detail.lower() not in (b"lib-name", b"lib-ver"):
        raise CommandError(f"ERR Unrecognized option '{quote(detail)}'")
    client.details[detail.lower().decode()] = printable(value, detail.decode())
    return OK


# Older versions of redis-py refuse a line that lacks any of these.
_UNTRACKED = "idle", "sub", "psub", "qbuf", "qbuf-free", "argv-mem", "obl", "oll", "omem", "tot-mem"


@session_command("CLIENT INFO", reply="one line of fields")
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


@session_command("CLIENT LIST", reply="a line each", complexity="O(clients)")
def list_clients(client: Client) -> Reply:
    """Describe all connections."""
    clients = sorted(client.server.clients, key=lambda other: other.number)
    return "".join(str(describe_client(other)) for other in clients)
