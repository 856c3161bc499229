"""The sections of INFO, with Redis's name for each field that has a meaning here."""

import os
import platform
import struct
import time
from collections.abc import Callable

from probds.hosts import __version__
from probds.hosts.server.admin.common import REDIS_VERSION
from probds.hosts.server.connection import Client
from probds.hosts.server.memory import installed_memory, resident_memory
from probds.hosts.server.state import ServerState

State = ServerState[Client]
Section = dict[str, object]


def human(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 5)
    return f"{size / 1024**power:.2f}{' KMGTP'[power]}" if power else f"{size}B"


def server_fields(server: State) -> Section:
    uptime = int(time.monotonic() - server.started_at)
    return {
        "redis_version": REDIS_VERSION,
        "probds_version": __version__,
        "redis_mode": "standalone",
        "os": f"{platform.system()} {platform.release()} {platform.machine()}",
        "arch_bits": 8 * struct.calcsize("P"),
        "process_id": os.getpid(),
        "run_id": server.run_id,
        "tcp_port": server.port,
        "server_time_usec": server.engine.keyspace.now * 1000,
        "uptime_in_seconds": uptime,
        "uptime_in_days": uptime // 86400,
    }


def client_fields(server: State) -> Section:
    return {
        "connected_clients": len(server.clients),
        "maxclients": server.limits.connections,
        "blocked_clients": len(server.held),
    }


def memory_fields(server: State) -> Section:
    keyspace, resident = server.engine.keyspace, resident_memory()
    used = keyspace.used_memory
    sizes = {
        "used_memory": used,
        "used_memory_rss": resident,
        "used_memory_peak": max(keyspace.peak_memory, used),
        "total_system_memory": installed_memory(),
        "maxmemory": server.limits.memory,
    }
    fields: Section = {}
    for name, size in sizes.items():
        if size is not None:
            fields |= {name: size, f"{name}_human": human(size)}
    if resident is not None:  # the interpreter is no fragment, so it is on both sides
        fields["used_memory_startup"] = server.idle_memory
        fields["mem_fragmentation_ratio"] = f"{resident / (server.idle_memory + used):.2f}"
    return fields | {"used_memory_dataset": used, "maxmemory_policy": "noeviction"}


def persistence_fields(server: State) -> Section:
    changes, directory = server.engine.keyspace.changes, server.directory
    is_saving = int(directory is not None and directory.is_compacting)
    status = "err" if directory and directory.compaction_error else "ok"
    started = time.time() - (time.monotonic() - server.started_at)
    fields: Section = {
        "loading": 0,
        "rdb_changes_since_last_save": changes - (directory.changes_at_save if directory else 0),
        "rdb_bgsave_in_progress": is_saving,
        "rdb_last_save_time": int(directory.saved_at if directory else started),
        "rdb_last_bgsave_status": status,
        "rdb_saves": directory.compactions if directory else 0,
        "aof_enabled": int(directory is not None),
        "aof_rewrite_in_progress": is_saving,
        "aof_last_bgrewrite_status": status,
        "aof_rewrites": directory.compactions if directory else 0,
        "aof_last_write_status": "err" if directory and directory.journal.failure else "ok",
    }
    if directory is not None:
        fields["aof_current_size"] = directory.journal_size
        fields["aof_base_size"] = directory.snapshot_size
    return fields


def stats_fields(server: State) -> Section:
    counts, keyspace = server.counts, server.engine.keyspace
    return {
        "total_connections_received": counts.connections,
        "total_commands_processed": server.engine._requests_served,
        "instantaneous_ops_per_sec": counts.commands_per_second,
        "total_net_input_bytes": counts.bytes_from_closed
        + sum(one.bytes_in for one in server.clients),
        "total_net_output_bytes": counts.bytes_out,
        "rejected_connections": counts.rejected_connections,
        "expired_keys": keyspace.expired,
        "evicted_keys": 0,
        "keyspace_hits": keyspace.hits,
        "keyspace_misses": keyspace.misses,
        "total_error_replies": server.engine._error_replies,
    }


def cpu_fields(server: State) -> Section:
    times = os.times()
    return {"used_cpu_sys": f"{times.system:.6f}", "used_cpu_user": f"{times.user:.6f}"}


def keyspace_fields(server: State) -> Section:
    if not (keyspace := server.engine.keyspace):
        return {}
    ttl = keyspace.average_ttl()
    return {"db0": f"keys={len(keyspace)},expires={keyspace.expiring},avg_ttl={ttl}"}


SECTIONS: dict[str, Callable[[State], Section]] = {
    "Server": server_fields,
    "Clients": client_fields,
    "Memory": memory_fields,
    "Persistence": persistence_fields,
    "Stats": stats_fields,
    "Replication": lambda _: {"role": "master", "connected_slaves": 0},
    "CPU": cpu_fields,
    "Cluster": lambda _: {"cluster_enabled": 0},
    "Keyspace": keyspace_fields,
}
