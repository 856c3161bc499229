"""The nodes and connection pools behind a client, which each kind of client keeps differently."""

from __future__ import annotations

import contextlib
from typing import Any

from probds.remote import _errors
from probds.remote._client.link import Link


def node_of(link: Link, key: bytes) -> str | None:
    """The name of a cluster's node, or None for a lone server and while slots are unknown."""
    if link.is_cluster:
        with contextlib.suppress(LookupError, *_errors.CLIENT_ERRORS):
            return str(link.client.get_node_from_key(key).name)
    return None


def nodes_of(link: Link, key: bytes | None) -> list[str | None]:
    if key is None:
        primaries = link.client.get_primaries() if link.is_cluster else ()
        return [node.name for node in primaries] or [None]
    return [node_of(link, key)]


def pool_of(link: Link, node_name: str | None) -> Any:
    """What holds a server's `connection_class` and `connection_kwargs`, or None."""
    if not link.is_cluster:
        return getattr(link.client, "connection_pool", None)
    with contextlib.suppress(AttributeError, StopIteration, *_errors.CLIENT_ERRORS):
        node = node_name and link.client.get_node(node_name=node_name)
        node = node or next(iter(link.client.nodes_manager.startup_nodes.values()))
        if not link.runtime.blocking:
            return node
        connect = getattr(link.client, "get_valkey_connection", None)
        return (connect or link.client.get_redis_connection)(node).connection_pool
    return None


def may_have_queued(link: Link, since: float) -> bool:
    """Whether a call may have been waiting for a connection, here or inside the client."""
    if link.state.queue.was_in_use(since) or getattr(link.client, "connection", None):
        return True
    pool: Any = getattr(link.client, "connection_pool", None)
    if not hasattr(pool, "timeout"):  # only a blocking pool has one
        return False
    return bool(pool.pool.empty() if link.runtime.blocking else not pool.can_get_connection())
