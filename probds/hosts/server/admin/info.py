"""What the server reports of itself: its modules, settings, state and hottest keys."""

import os
import time

from probds.commands.grammar import Int, Many, Text
from probds.commands.replies import Reply
from probds.commands.scanning import PATTERN, Matcher
from probds.hosts import __version__
from probds.hosts.server.admin.common import REDIS_VERSION, loaded_modules, session_command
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


def aof_fields(client: Client) -> dict[str, object]:
    if (directory := client.server.directory) is None:
        return {"aof_enabled": 0}
    return {
        "aof_enabled": 1,
        "aof_current_size": directory.journal_size,
        "aof_rewrites": directory.compactions,
        "aof_rewrite_in_progress": int(directory.is_compacting),
        "aof_last_bgrewrite_status": "err" if directory.compaction_error else "ok",
        "aof_last_write_status": "err" if directory.journal.failure else "ok",
    }


@session_command("INFO", args=[Many(Text("section"), optional=True)], reply="name:value lines")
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
        "Persistence": {"loading": 0, **aof_fields(client)},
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


@session_command(
    "HOTTEST",
    options=[Int("COUNT", least=1, most=MAX_LISTED)],
    reply="keys and their counts, highest first",
)
def hottest(client: Client, *, count: int = 10) -> Reply:
    """List the 10, or COUNT, keys that commands have named most lately."""
    return dict(client.server.hot_keys.sketch.top(count))
