"""Reading a cuckoo filter from a server as it was at one instant.

An add or a removal can move other items between chunks, so chunks from two moments may lose some.
A filter that is never left alone is therefore read in one go: by a transaction, or in a cluster,
whose clients have none to pipeline, by a script.
"""

from __future__ import annotations

from typing import Any

from probds._cuckoo_chunks import header_in_info
from probds.cuckoo import CuckooFilter
from probds.remote import _errors
from probds.remote._client.link import Argv, Link
from probds.remote._client.script import Script
from probds.remote._client.transaction import Transaction, can_watch, watch

_INFO = "CF.INFO "  # the space keeps a client's own parser, cache and replicas from it
_READ_ALL = Script(
    """
local replies, cursor = {redis.call('CF.INFO', KEYS[1])}, 0
repeat
    replies[#replies + 1] = redis.call('CF.SCANDUMP', KEYS[1], string.format('%.0f', cursor))
    cursor = replies[#replies][1]
until cursor == 0
return replies
"""
)


async def pull_cuckoo(link: Link, key: bytes, reads: int) -> CuckooFilter:
    if can_watch(link):
        async with watch(link, key) as txn:
            info, chunks = await txn.call(_INFO, key), await _scan(txn, key)
            if await txn.was_undisturbed(key):
                return _filter_in(info, chunks)
    if link.is_cluster:
        info, *chunks = await link.run(_READ_ALL, [key])
        return _filter_in(info, chunks)
    for _ in range(reads):  # only the server knows where its chunks end, and growth adds one
        cursors = [0, *(cursor for cursor, _ in chunks[:-1])]
        scans: list[Argv] = [("CF.SCANDUMP", key, cursor) for cursor in cursors]
        *_, replies = await link.pipeline(("MULTI",), (_INFO, key), *scans, ("EXEC",))
        info, *chunks = map(_errors.unwrap, replies)
        if [cursor for cursor, _ in chunks] == [*cursors[1:], 0]:
            return _filter_in(info, chunks)
        chunks = await _scan(link, key)
    raise _errors.WatchError(f"the filter at {key!r} kept changing its size while it was read")


async def _scan(server: Link | Transaction, key: bytes) -> list[Any]:
    """Return the replies of CF.SCANDUMP, up to the one with cursor 0."""
    chunks = [await server.call("CF.SCANDUMP", key, 0)]
    while cursor := chunks[-1][0]:
        chunks.append(await server.call("CF.SCANDUMP", key, cursor))
    return chunks


def _filter_in(info: Any, chunks: list[Any]) -> CuckooFilter:
    if len(chunks) == 1:  # one with no items dumps nothing, not even its settings
        return CuckooFilter._from_header(header_in_info(info))
    return CuckooFilter.from_redis(chunks)
