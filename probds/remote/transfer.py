"""Moving whole structures to and from a server, as its native types.

A push fills a temporary key in the target's slot, in bounded chunks, and renames it into place.
The temporary key expires, so even a process that is killed halfway leaves nothing for long.
A pull reads in chunks under WATCH, so it never joins halves of two values. Without WATCH, it reads
a sorted set in one command, and a Bloom filter until two readings agree.
"""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from datetime import timedelta
from functools import partial
from typing import Any, TypeAlias, TypeVar, overload

from probds._native.items import item_bytes
from probds._scandump import read_header
from probds.bloom import BloomFilter, ScalableBloomFilter
from probds.hyperloglog import HyperLogLog
from probds.remote import _errors
from probds.remote._arguments import milliseconds, seconds
from probds.remote._client.link import Argv, Encodable, Link
from probds.remote._client.transaction import Transaction, can_watch, watch
from probds.remote._concurrency.driven import AnyClient, AsyncClient, SyncClient
from probds.remote._concurrency.runtime import Coro
from probds.remote._cuckoo_pull import pull_cuckoo
from probds.remote._keys import key_bytes, unique_sibling
from probds.sortedset import SortedSet
from probds.storage import STRUCTURES, Stored, plurals_with

StructureT = TypeVar("StructureT", bound=Stored)
_Chunks: TypeAlias = list[tuple[int, bytes]]

_CHUNK_BYTES = 1 << 20
_CHUNK_MEMBERS = 2000
_STAGING_MS = 60_000  # from the latest chunk
_READS = 3  # of a key that is being written to
_WAYS_OUT = {
    "BF": "`--loadmodule $(probds module-args)`, use remote.RedisBloomFilter, which needs none",
    "CF": "`--loadmodule $(probds module-args --load cuckoo)`",
}


@overload
def push(
    client: SyncClient,
    key: str | bytes,
    structure: Stored,
    *,
    merge: bool = False,
    ttl: float | timedelta | None = None,
) -> None: ...
@overload
def push(
    client: AsyncClient,
    key: str | bytes,
    structure: Stored,
    *,
    merge: bool = False,
    ttl: float | timedelta | None = None,
) -> Coro[None]: ...
def push(
    client: AnyClient,
    key: str | bytes,
    structure: Stored,
    *,
    merge: bool = False,
    ttl: float | timedelta | None = None,
) -> Any:
    """Replace `key` by the structure, at one stroke. If it fails, the old value stays.

    With `merge`, a HyperLogLog is added to the one that is there. The key expires after `ttl`;
    without one, a replaced key does not expire and a merged key keeps its expiry.

    A HyperLogLog costs one round trip, or four with `merge`. Anything else costs one for each
    chunk of 1 MB or 2,000 members, and three more.
    """
    link, target = Link(client), key_bytes(key, "key")
    ttl_ms = None if ttl is None else milliseconds(seconds(ttl, "ttl"))
    if not (isinstance(structure, Stored) and structure._redis_type):
        raise TypeError(
            f"only {plurals_with('_redis_type')} have a Redis type, "
            f"not {type(structure).__name__}; store its to_bytes() with SET, "
            "or push the copy() of a shared one"
        )
    if merge and structure._redis_type != "hll":
        raise TypeError("only a HyperLogLog can be merged by a push; pull, combine and push")
    export, send = _PUSHES[structure._redis_type]
    value = getattr(structure, export)()
    return link.runtime.drive((_merge_sketch if merge else send)(link, target, value, ttl_ms))


@overload
def pull(client: SyncClient, key: str | bytes, kind: type[StructureT]) -> StructureT: ...
@overload
def pull(client: SyncClient, key: str | bytes) -> Any: ...
@overload
def pull(client: AsyncClient, key: str | bytes, kind: type[StructureT]) -> Coro[StructureT]: ...
@overload
def pull(client: AsyncClient, key: str | bytes) -> Coro[Any]: ...
def pull(client: AnyClient, key: str | bytes, kind: type[Any] | None = None) -> Any:
    """Return a local copy of the HyperLogLog, filter or sorted set at `key`, or raise KeyError.

    `kind` is the class to expect. Redis keeps a geo index as a plain sorted set, so pass GeoIndex
    to get one. Members are bytes, or str if the client has `decode_responses`.

    A HyperLogLog costs two round trips. Anything else costs one for each chunk, and a few more;
    if writers disturb it, it is read again, a few times at most.
    """
    link = Link(client)
    if kind is not None and not (kind in STRUCTURES.values() and kind._redis_type):
        pullable = plurals_with("_redis_type")
        raise TypeError(f"kind must be one of the classes of {pullable}, not {kind!r}")
    return link.runtime.drive(_pull(link, key, kind))


@contextlib.asynccontextmanager
async def _staging(link: Link, key: bytes) -> AsyncIterator[bytes]:
    staging = unique_sibling(key, b"push")
    try:
        yield staging
    except BaseException:
        with contextlib.suppress(*_errors.CLIENT_ERRORS):
            await link.call("UNLINK", staging)
        raise


def _staging_lost(key: bytes) -> Exception:
    return _errors.RedisError(
        f"the server evicted or expired the temporary key of a push to {key!r}, which is unchanged"
    )


async def _stage(link: Link, staging: bytes, command: Argv) -> None:
    await link.pipeline(command, ("PEXPIRE", staging, _STAGING_MS))


async def _require_staging(link: Link, staging: bytes, key: bytes) -> None:
    if not await link.call("EXISTS", staging):
        raise _staging_lost(key)


async def _publish(link: Link, staging: bytes, key: bytes, ttl_ms: int | None) -> None:
    await _require_staging(link, staging, key)
    expiry = ("PERSIST", staging) if ttl_ms is None else ("PEXPIRE", staging, ttl_ms)
    try:
        await link.pipeline(expiry, ("RENAME", staging, key))
    except _errors.REPLY_ERRORS as error:
        if "no such key" not in str(error):
            raise
        raise _errors.ConnectionError(  # most likely it was renamed, and the reply was lost
            f"the push to {key!r} was cut off at its last step; the key has one of the two values"
        ) from error


async def _push_sketch(link: Link, key: bytes, value: bytes, ttl_ms: int | None) -> None:
    await link.call("SET", key, value, *(() if ttl_ms is None else ("PX", ttl_ms)))


async def _merge_sketch(link: Link, key: bytes, value: bytes, ttl_ms: int | None) -> None:
    async with _staging(link, key) as staging:
        await link.call("SET", staging, value, "PX", _STAGING_MS)
        await link.call("PFMERGE", key, staging)
        await _require_staging(link, staging, key)
        expiry = [] if ttl_ms is None else [("PEXPIRE", key, ttl_ms)]
        await link.pipeline(("UNLINK", staging), *expiry)


async def _push_filter(
    family: str, link: Link, key: bytes, chunks: Iterator[tuple[int, bytes]], ttl_ms: int | None
) -> None:
    load = f"{family}.LOADCHUNK"
    async with _staging(link, key) as staging:
        try:
            await _stage(link, staging, (load, staging, *next(chunks)))
        except _errors.CLIENT_ERRORS as error:
            if _errors.is_unsupported(error):
                raise _errors.ResponseError(
                    f"this server has no {family}.* commands; load them with "
                    f"{_WAYS_OUT[family]}, or store the filter's to_bytes() with SET"
                ) from error
            # A header that was sent twice is refused the second time.
            is_refused = isinstance(error, _errors.REPLY_ERRORS)
            if not is_refused or not await link.call("EXISTS", staging):
                raise
        for end, data in chunks:
            for start in range(0, len(data), _CHUNK_BYTES):
                part = data[start : start + _CHUNK_BYTES]
                cursor = end - len(data) + start + len(part)
                await _stage(link, staging, (load, staging, cursor, part))
        await _publish(link, staging, key, ttl_ms)


async def _push_members(link: Link, key: bytes, members: SortedSet, ttl_ms: int | None) -> None:
    async with _staging(link, key) as staging:
        sent = 0
        for chunk in _zadd_chunks(members.copy().items()):
            await _stage(link, staging, ("ZADD", staging, *chunk))
            sent += len(chunk) // 2
        if not sent:  # Redis has no empty sorted set
            await link.call("UNLINK", key)
        elif await link.call("ZCARD", staging) != sent:  # ZADD would have started it afresh
            raise _staging_lost(key)
        else:
            await _publish(link, staging, key, ttl_ms)


def _zadd_chunks(pairs: Iterable[tuple[Any, float]]) -> Iterator[list[Encodable]]:
    chunk: list[Encodable] = []
    size = 0
    for member, score in pairs:
        chunk += score, (data := item_bytes(member))
        size += len(data)
        if size >= _CHUNK_BYTES or len(chunk) == 2 * _CHUNK_MEMBERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


_PUSHES: dict[str, tuple[str, Callable[..., Coro[None]]]] = {
    "hll": ("to_redis", _push_sketch),
    "bloom": ("to_redis", partial(_push_filter, "BF")),
    "cuckoo": ("to_redis", partial(_push_filter, "CF")),
    "zset": ("_to_zset", _push_members),
}
"""For each `redis_type`: the structure's method that gives the value, and what sends that."""


async def _pull(link: Link, name: str | bytes, kind: type[Any] | None) -> Stored:
    key = key_bytes(name, "key")
    found: Stored | None = None
    stored = (await link.call("TYPE", key)).decode()
    if stored == "string":
        value = await link.call("GET", key)
        found = None if value is None else HyperLogLog.from_redis(value)
    elif stored == "zset":
        found = await _pull_members(link, key)
        if found is not None and kind is not None and kind._redis_type == "zset":
            found = kind._from_zset(found)
    elif stored == "MBbloomCF":
        found = await pull_cuckoo(link, key, _READS)
    elif stored != "none":
        found = await _pull_filter(link, key, stored)
    if found is None:
        raise KeyError(name)
    if kind is not None and not isinstance(found, kind):
        raise TypeError(f"key {name!r} holds a {type(found).__name__}, not a {kind.__name__}")
    return found


async def _pull_members(link: Link, key: bytes) -> SortedSet | None:
    for _ in range(_READS if can_watch(link) else 0):
        pairs: list[tuple[bytes | str, float]] = []
        async with watch(link, key) as txn:
            while True:
                last = len(pairs) + _CHUNK_MEMBERS - 1
                pairs += _pairs(link, await txn.call("ZRANGE", key, len(pairs), last, "WITHSCORES"))
                if len(pairs) <= last:
                    break
            if await txn.was_undisturbed(key):
                break
    else:  # a key that is never left alone, or not watched, can only be read in one go
        pairs = _pairs(link, await link.call("ZRANGE", key, 0, -1, "WITHSCORES"))
    return SortedSet(pairs) if pairs else None


def _pairs(link: Link, reply: list[Any]) -> list[tuple[bytes | str, float]]:
    is_flat = bool(reply) and isinstance(reply[0], bytes)  # RESP2
    pairs = zip(reply[::2], reply[1::2], strict=True) if is_flat else reply
    return [(link.decoded(member), float(score)) for member, score in pairs]


async def _pull_filter(link: Link, key: bytes, stored: str) -> BloomFilter | ScalableBloomFilter:
    if stored in ("list", "set", "hash", "stream", "expiring", "expiring-"):
        held = "an expiring filter" if "expiring" in stored else f"a {stored}"
        pullable = plurals_with("_redis_type")
        raise TypeError(f"key {key!r} holds {held}; only {pullable} can be pulled")
    earlier: _Chunks = []
    for _ in range(_READS):
        if can_watch(link):
            async with watch(link, key) as txn:
                chunks = await _scan_filter(txn, key)
                if await txn.was_undisturbed(key):
                    return BloomFilter.from_redis(chunks)
        else:
            chunks = await _scan_filter(link, key)
        if earlier and _only_grew(earlier, chunks):
            return BloomFilter.from_redis(chunks)
        earlier = chunks
    raise _errors.WatchError(f"the filter at {key!r} kept being replaced while it was read")


async def _scan_filter(server: Link | Transaction, key: bytes) -> _Chunks:
    chunks: _Chunks = []
    cursor, data = await server.call("BF.SCANDUMP", key, 0)
    while cursor:
        chunks.append((cursor, data))
        cursor, data = await server.call("BF.SCANDUMP", key, cursor)
    return chunks


def _only_grew(earlier: _Chunks, later: _Chunks) -> bool:
    """Whether two reads of a busy filter differ only by adds, which leave every chunk valid."""
    import numpy as np

    if [cursor for cursor, _ in earlier] != [cursor for cursor, _ in later]:
        return False
    if read_header(later[0][1]).size + 1 != later[-1][0]:  # it gained a layer after the header
        return False
    return not any(
        (np.frombuffer(old, np.uint8) & ~np.frombuffer(new, np.uint8)).any()
        for (_, old), (_, new) in zip(earlier[1:], later[1:], strict=True)
    )
