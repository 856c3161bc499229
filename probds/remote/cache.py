"""Cache-aside that keeps floods, stampedes and hot keys away from what is behind it.

A key is fresh, then stale, then gone. Whoever finds it stale or gone leases it, by compare and
set on the entry itself, and loads it. Meanwhile others take the stale value or, with none, wait.
The lease is the one in "Scaling Memcache at Facebook" (Nishtala and others, 2013).
"""

from __future__ import annotations

import contextlib
import json
import logging
import random
import threading
import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, Literal, Protocol, TypeVar

from redis import exceptions

from probds._native.arguments import number, whole
from probds._native.items import item_bytes
from probds._types import Item
from probds.bloom import BloomFilter, ScalableBloomFilter
from probds.remote._arguments import milliseconds, one_of, seconds
from probds.remote._entry import Entry
from probds.remote._hot import HotKeys
from probds.remote._keys import key_bytes
from probds.remote._link import REDIS_ERRORS, Link, is_outage, pauses
from probds.remote._runtime import ClientT, Driven, Future, Steps, driven
from probds.remote.bloom import RedisBloomFilter

T = TypeVar("T")

_log = logging.getLogger("probds")

_CLAIM_LEASES = 10  # a load may take this many leases and still be stored
_RETRY_MS = 1000  # between attempts to refresh through a loader that fails
_COUNTERS = (
    "hits",
    "stale_hits",
    "missing_hits",
    "hot_hits",
    "filtered",
    "shared_loads",
    "loads",
    "load_errors",
    "discarded_loads",
    "invalidations",
    "unreadable",
    "outages",
)


class Codec(Protocol):
    """The modules json, orjson, msgpack and pickle all fit."""

    def dumps(self, value: Any, /) -> str | bytes: ...
    def loads(self, data: bytes, /) -> Any: ...


class _Outage(Exception):
    """Redis failed the guard itself, as opposed to a loader that happens to use Redis too."""

    def __init__(self, error: Exception) -> None:
        self.error = error


_unnamed_loaders: set[object] = set()


def _default_name(loader: Callable[[Any], Any]) -> str:
    """It cannot come from the loader, whose module may go by another name in another process."""
    code = getattr(loader, "__code__", None)
    if code not in _unnamed_loaders:
        _unnamed_loaders.add(code)
        if len(_unnamed_loaders) > 1:
            _log.warning("CacheGuards without a name share their keys; give %r its own", loader)
    return "cache"


class CacheGuard(Driven[ClientT]):
    """Caches `loader(key)` in Redis, fresh for up to `ttl` seconds. None means "not found".

        users = CacheGuard(client, load_user, ttl=300, name="user")
        users.get(42)
        users.invalidate(42)  # after every write, once it is committed

    name         starts every key, by default "cache"; each loader needs its own
    jitter       the part of a lifetime that is cut off at random
    stale_ttl    how long after `ttl` a value may stand in while it is refreshed; default `ttl`
    missing_ttl  how long "not found" is remembered; default `ttl`, and 10 s at most
    lease        how long others wait for one load before they start another
    known        a filter of the keys that exist; for any other, the loader is not called
    hot_keys     how many of the busiest keys to keep in this process, for `hot_ttl` each
    on_outage    when Redis fails or takes over `timeout`: "load" directly, or "raise"
    on_error     when the loader fails: serve the "stale" value if there is one, or "raise"
    """

    def __init__(
        self,
        client: ClientT,
        loader: Callable[[Any], Any],
        ttl: float | timedelta,
        *,
        name: str | bytes | None = None,
        jitter: float = 0.2,
        stale_ttl: float | timedelta | None = None,
        missing_ttl: float | timedelta | None = None,
        lease: float | timedelta = 10,
        known: BloomFilter | ScalableBloomFilter | RedisBloomFilter[Any] | None = None,
        hot_keys: int = 0,
        hot_ttl: float | timedelta = 1,
        codec: Codec = json,
        timeout: float | timedelta | None = None,
        on_outage: Literal["load", "raise"] = "load",
        on_error: Literal["stale", "raise"] = "stale",
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._link = Link(client)
        self._runtime = self._link.runtime
        if not callable(loader):
            raise TypeError(f"loader must be a function of the key, not {type(loader).__name__}")
        if not (hasattr(codec, "dumps") and hasattr(codec, "loads")):
            raise TypeError("codec must have dumps and loads, as the json module does")
        if not isinstance(known, BloomFilter | ScalableBloomFilter | RedisBloomFilter | None):
            raise TypeError(f"known must be a Bloom filter, not {type(known).__name__}")
        if isinstance(known, RedisBloomFilter) and known._runtime is not self._runtime:
            raise TypeError("the guard's client and known's must be both blocking or both asyncio")
        if not 0 <= number(jitter, "jitter") < 1:
            raise ValueError(f"jitter must be at least 0 and below 1, not {jitter}")
        ttl = seconds(ttl, "ttl")
        stale_ttl = ttl if stale_ttl is None else stale_ttl
        missing_ttl = min(ttl, 10) if missing_ttl is None else missing_ttl
        self._ttl_ms = milliseconds(ttl)
        self._stale_ms = milliseconds(seconds(stale_ttl, "stale_ttl", least=0))
        self._missing_ms = milliseconds(seconds(missing_ttl, "missing_ttl", least=0))
        self._lease_ms = milliseconds(seconds(lease, "lease"))
        self._timeout = None if timeout is None else seconds(timeout, "timeout")
        self._loads_in_outage = one_of(on_outage, "on_outage", "load", "raise") == "load"
        self._serves_stale_on_error = one_of(on_error, "on_error", "stale", "raise") == "stale"
        self._prefix = key_bytes(_default_name(loader) if name is None else name, "name") + b":"
        self._loader, self._codec, self._known = loader, codec, known
        self._jitter, self._clock = jitter, clock
        hot_ms = milliseconds(seconds(hot_ttl, "hot_ttl"))
        hot_keys = whole(hot_keys, "hot_keys", 0, 100_000)
        self._hot = HotKeys(hot_keys, hot_ms, clock) if hot_keys else None
        # Loads under way here, by key and claim. A caller joins only the one whose claim it saw
        # in Redis, so never one that began before an invalidation, wherever that was made.
        self._flights: dict[tuple[bytes, bytes | None], Future[Entry | Exception | None]] = {}
        self._counts = dict.fromkeys(_COUNTERS, 0)
        self._counting = threading.Lock()

    @property
    def stats(self) -> dict[str, int]:
        """This object's counters, as they are now."""
        with self._counting:
            return dict(self._counts)

    @driven
    async def get(self, key: Item, default: Any = None) -> Any:
        """The value for `key`, or `default` if it does not exist.

        The value has always been through the codec, so a hit and a miss look alike.
        """
        item, now = item_bytes(key), self._now()
        if self._hot and (entry := self._hot.get(item, now)):
            self._count("hot_hits")
            value = self._decode(entry)
        elif isinstance(self._known, BloomFilter | ScalableBloomFilter) and item not in self._known:
            self._count("filtered")
            value = None
        else:
            version = self._hot.version if self._hot else 0
            entry, value = await self._find(key, item)
            if self._hot:
                self._hot.offer(item, entry, now, version)
        return default if value is None else value

    @driven
    async def invalidate(self, key: Item) -> None:
        """Forget `key`, and whatever is being loaded for it. Call it after the write commits.

        The key joins `known`, in case the write created it. An outage always raises here, since
        the old value may still be in Redis.
        """
        item = item_bytes(key)
        self._count("invalidations")
        try:
            await self._redis(item, lambda link: link.call("DEL", self._prefix + item))
            await self._make_known(item)
        except _Outage as outage:
            if not isinstance(self._known, RedisBloomFilter):
                await self._make_known(item)
            raise outage.error from None
        finally:
            self._flights.pop((item, None), None)
            if self._hot:
                self._hot.forget(item)

    @driven
    async def warm(self, keys: Iterable[Item]) -> int:
        """Load, one after another, the keys that are not fresh. Returns how many that were.

        Those that exist join `known`. Errors of Redis and of the loader are raised.
        """
        if isinstance(keys, str | bytes):
            raise TypeError(f"keys must be a collection, not one {type(keys).__name__}")
        loaded = 0
        try:
            for key in keys:
                item = item_bytes(key)
                stored, entry, _ = await self._read(item)
                if self._now() >= max(entry.fresh_until, entry.leased_until) and (
                    claim := await self._claim(item, stored, entry)
                ):
                    entry = await self._fill(key, item, claim)
                    loaded += 1
                if entry.payload is not None:
                    await self._make_known(item)
        except _Outage as outage:
            raise outage.error from None
        return loaded

    def _now(self) -> int:
        return int(self._clock() * 1000)

    def _count(self, counter: str) -> None:
        with self._counting:
            self._counts[counter] += 1

    def _decode(self, entry: Entry) -> Any:
        return None if entry.payload is None else self._codec.loads(entry.payload)

    async def _redis(self, item: bytes | None, work: Callable[[Link], Steps[T]]) -> T:
        """Do some work on the entry for `item`, or with None on the shared filter."""
        key = None if item is None else self._prefix + item
        try:
            return await self._link.within(self._timeout, key, work)
        except REDIS_ERRORS as error:
            if not is_outage(error):
                raise
            self._count("outages")
            raise _Outage(error) from None

    async def _find(self, key: Item, item: bytes) -> tuple[Entry, Any]:
        try:
            return await self._find_in_redis(key, item)
        except _Outage as outage:
            if not self._loads_in_outage:
                raise outage.error from None
        mine = self._runtime.future()
        flight = self._flights.setdefault((item, None), mine)
        if flight is mine:
            entry = await self._lead((item, None), flight, self._load(key))
        else:
            entry = await self._join(flight) or await self._load(key)
        return entry, self._decode(entry)

    async def _find_in_redis(self, key: Item, item: bytes) -> tuple[Entry, Any]:
        waits, has_waited = pauses(0.005, 0.1), False
        while True:
            stored, entry, value = await self._read(item)
            now = self._now()
            if now < entry.fresh_until:
                hit = "missing_hits" if entry.payload is None else "hits"
                self._count("shared_loads" if has_waited else hit)
                return entry, value
            if now >= entry.leased_until:
                if stored is None and await self._is_unknown(item):
                    self._count("filtered")
                    return entry, None
                if claim := await self._claim(item, stored, entry):
                    entry = await self._refresh(key, item, claim)
                    return entry, self._decode(entry)
            elif now < entry.usable_until:
                self._count("stale_hits")
                return entry, value
            elif flight := self._flights.get((item, entry.claim)):
                if loaded := await self._join(flight):
                    return loaded, self._decode(loaded)
            else:
                await self._runtime.sleep(next(waits))
            has_waited = True

    async def _read(self, item: bytes) -> tuple[bytes | None, Entry, Any]:
        """What is stored, what it says, and its value. Anything unreadable counts as empty."""
        stored = await self._redis(item, lambda link: link.call("GET", self._prefix + item))
        if stored is not None:
            if entry := Entry.parse(stored):
                with contextlib.suppress(Exception):  # codecs share no error type
                    return stored, entry, self._decode(entry)
            self._count("unreadable")
        return stored, Entry(), None

    async def _is_unknown(self, item: bytes) -> bool:
        if isinstance(known := self._known, RedisBloomFilter):
            return not await self._redis(None, lambda _: known._may_contain(item))
        return False

    async def _make_known(self, item: bytes) -> None:
        if isinstance(known := self._known, RedisBloomFilter):
            await self._redis(None, lambda _: known._add_if_exists(item))
        elif known is not None:
            known.add(item)

    async def _claim(self, item: bytes, stored: bytes | None, entry: Entry) -> Entry | None:
        claim = entry.leased(self._now() + self._lease_ms)
        return claim if await self._replace(item, stored, claim) else None

    async def _replace(self, item: bytes, stored: bytes | None, entry: Entry) -> bool:
        now, key = self._now(), self._prefix + item
        ttl_ms = entry.usable_until - now
        if entry.leased_until:
            ttl_ms = max(ttl_ms, _CLAIM_LEASES * (entry.leased_until - now))
        if ttl_ms <= 0 and stored is not None:
            return await self._redis(item, lambda link: link.delete_if(key, stored))
        data = entry.to_bytes()
        return await self._redis(
            item, lambda link: link.replace_if(key, stored, data, max(ttl_ms, 1))
        )

    async def _refresh(self, key: Item, item: bytes, claim: Entry) -> Entry:
        flight = self._flights[item, claim.claim] = self._runtime.future()
        try:
            return await self._lead((item, claim.claim), flight, self._fill(key, item, claim))
        except Exception:
            if not self._serves_stale_on_error or self._now() >= claim.usable_until:
                raise
            _log.warning("serving a stale value for %r", self._prefix + item, exc_info=True)
            self._count("stale_hits")
            return claim

    async def _fill(self, key: Item, item: bytes, claim: Entry) -> Entry:
        try:
            entry = await self._load(key)
        except BaseException:
            await self._give_up(item, claim)
            raise
        try:
            await self._store(item, claim, entry)
        except _Outage as outage:
            if not self._loads_in_outage:
                raise outage.error from None
        return entry

    async def _load(self, key: Item) -> Entry:
        self._count("loads")
        try:
            value = await self._runtime.resolve(self._loader(key))
            payload = None if value is None else self._codec.dumps(value)
        except Exception:
            self._count("load_errors")
            raise
        lifetime, stale = (self._missing_ms, 0) if value is None else (self._ttl_ms, self._stale_ms)
        fresh_until = self._now() + round(lifetime * (1 - self._jitter * random.random()))
        data = payload.encode() if isinstance(payload, str) else payload
        return Entry(data, fresh_until, fresh_until + stale)

    async def _store(self, item: bytes, claim: Entry, entry: Entry) -> None:
        stored: bytes | None = claim.to_bytes()
        while not await self._replace(item, stored, entry):
            stored, current, _ = await self._read(item)
            if current.claim != claim.claim:
                self._count("discarded_loads")
                return

    async def _give_up(self, item: bytes, claim: Entry) -> None:
        """Let the next caller load: at once, or after a rest if a stale value can stand in."""
        rest_until = min(self._now() + _RETRY_MS, claim.leased_until, claim.usable_until)
        with contextlib.suppress(_Outage, exceptions.RedisError):  # the lease ends by itself
            await self._replace(item, claim.to_bytes(), claim.leased(rest_until))

    async def _lead(
        self,
        name: tuple[bytes, bytes | None],
        flight: Future[Entry | Exception | None],
        load: Steps[Entry],
    ) -> Entry:
        outcome: Entry | Exception | None = None  # if cancelled, the others try again
        try:
            outcome = entry = await load
        except Exception as error:
            outcome = error
            raise
        finally:
            if self._flights.get(name) is flight:
                self._flights.pop(name, None)
            flight.set_result(outcome)
        return entry

    async def _join(self, flight: Future[Entry | Exception | None]) -> Entry | None:
        await self._runtime.wait([flight], self._lease_ms / 1000)
        outcome = flight.result() if flight.done() else None
        if outcome is not None:
            self._count("shared_loads")
        if isinstance(outcome, Exception):
            raise outcome
        return outcome
