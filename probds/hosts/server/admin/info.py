"""What the server reports of itself: its modules, settings, state and hottest keys."""

from probds.commands.grammar import Int, Many, Text
from probds.commands.replies import Reply
from probds.commands.scanning import PATTERN, Matcher
from probds.hosts.server.admin.common import loaded_modules, session_command
from probds.hosts.server.admin.figures import SECTIONS
from probds.hosts.server.connection import Client
from probds.hosts.server.hotkeys import MAX_LISTED


@session_command("MODULE LIST", reply="their names")
def list_modules(client: Client) -> Reply:
    """List the loaded modules. Only whoever starts the server can load one."""
    return loaded_modules(client)


@session_command("CONFIG GET", args=[Many(PATTERN)], reply="settings by name")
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


@session_command("INFO", args=[Many(Text("section"), optional=True)], reply="name:value lines")
def info(client: Client, names: list[bytes]) -> Reply:
    """Report the server's state."""
    wanted = {name.lower() for name in names}
    everything = not wanted or wanted & {b"all", b"default", b"everything"}
    return "\r\n".join(
        f"# {title}\r\n"
        + "".join(f"{name}:{value}\r\n" for name, value in fields(client.server).items())
        for title, fields in SECTIONS.items()
        if everything or title.lower().encode() in wanted
    )


@session_command(
    "HOTTEST",
    options=[Int("COUNT", least=1, most=MAX_LISTED)],
    reply="keys and their counts, highest first",
)
def hottest(client: Client, *, count: int = 10) -> Reply:
    """List the 10, or COUNT, keys that commands have named most lately."""
    return dict(client.server.hot_keys.sketch.top(count))
