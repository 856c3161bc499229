"""The handshake: authentication and the choice of protocol."""

import hmac

from probds.commands.command import FAST, Trait
from probds.commands.grammar import Int, Maybe, Option, Text
from probds.commands.replies import OK, CommandError, Reply
from probds.hosts.server.admin.common import (
    REDIS_VERSION,
    loaded_modules,
    module,
    printable,
)
from probds.hosts.server.connection import Client

HANDSHAKE = Trait.SESSION | Trait.NO_AUTH | FAST
PROTOCOL = Int(
    "protocol",
    least=2,
    most=3,
    error="ERR Protocol version is not an integer or out of range",
    range_error="NOPROTO unsupported protocol version",
)


def log_in(client: Client, user: bytes, password: bytes) -> None:
    expected = client.server.password
    if user != b"default" or not (expected is None or hmac.compare_digest(password, expected)):
        raise CommandError("WRONGPASS invalid username-password pair or user is disabled.")
    client.authenticate()


@module.command(
    "AUTH", flags=HANDSHAKE, args=[Text("password-or-user"), Maybe(Text("password"))], reply="OK"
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
    flags=HANDSHAKE,
    args=[Maybe(PROTOCOL)],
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
        "modules": loaded_modules(client),
    }
