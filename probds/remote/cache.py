"""Cache-aside that keeps floods, stampedes and hot keys away from what is behind it.

A key is fresh, then stale, then gone. Whoever finds it stale or gone leases it, by compare and
set on the entry itself, and loads it. Meanwhile others take the stale value or, with none, wait.
The lease is the one in "Scaling Memcache at Facebook" (Nishtala and others, 2013).
"""

from __future__ import annotations

import contextlib
import functools
import json
import logging
import random
import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, Literal, Protocol, TypeAlias

from probds._native.arguments import number, whole
from probds._native.items import item_bytes
from probds._types import Item
from probds.bloom import BloomFilter, ScalableBloomFilter
from probds.remote._arguments import milliseconds, one_of, seconds
from probds.remote._client.cas import delete_if, replace_if
from probds.remote._client.link import Link
from probds.remote._client.outage import Outage, Supervisor
from probds.remote._concurrency.backoff import backoff
from probds.remote._concurrency.driven import ClientT, Driven, driven
from probds.remote._concurrency.flights import Flights
from probds.remote._concurrency.runtime import Coro, Future, T, Work
from probds.remote._entry import CacheEntry
from probds.remote._errors import CLIENT_ERRORS, is_unavailable, unwrap
from probds.remote._keys import key_bytes
from probds.remote._near_cache import NearCache
from probds.remote.bloom import KnownKeys, RedisBloomFilter
from probds.sortedset import SortedSet

_Loaded: TypeAlias = CacheEntry | Exception
_Outcome: TypeAlias = _Loaded | None  # None if the load has to be tried again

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

    A hit costs one round trip, a miss three, and making a guard none.

    name         starts every key, by default "cache"; each loader needs its own
    jitter       the part of a lifetime that is cut off at random
    stale_ttl    how long after `ttl` a value may stand in while it is refreshed; default `ttl`
    missing_ttl  how long "not found" is remembered; default `ttl`, and 10 s at most
    lease        how long others wait for one load before they start another
    known        a filter of the keys that exist; for any other, the loader is not called
    hot_keys     how many of the busiest keys to keep in this process, for `hot_ttl` each
    on_outage    when Redis fails or is silent for `timeout`: "load" directly, or "raise"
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
        self._known = KnownKeys(known) if isinstance(known, RedisBloomFilter) else known
        filter_link = self._known.link if isinstance(self._known, KnownKeys) else self._link
        if filter_link.runtime is not self._runtime:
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
        self._supervisor = Supervisor(self._link, timeout)
        self._filter_supervisor = Supervisor(filter_link, timeout)
        self._loads_in_outage = one_of(on_outage, "on_outage", "load", "raise") == "load"
        self._serves_stale_on_error = one_of(on_error, "on_error", "stale", "raise") == "stale"
        self._prefix = key_bytes(_default_name(loader) if name is None else name, "name") + b":"
        self._loader, self._codec = loader, codec
        self._jitter, self._clock = jitter, clock
        hot_ms = milliseconds(seconds(hot_ttl, "hot_ttl"))
        hot_keys = whole(hot_keys, "hot_keys", 0, 100_000)
        self._hot = NearCache(hot_keys, hot_ms, clock) if hot_keys else None
        self._counts = SortedSet()  # its `incr` needs no lock that an interrupt could leave held
        # Loads under way here, by key and claim. A caller joins only the one whose claim it saw
        # in Redis, so never one that began before an invalidation, wherever that was made.
        self._flights: Flights[_Outcome] = Flights(self._runtime)

    @property
    def stats(self) -> dict[str, int]:
        """This object's counters, as they are now. Asks no server."""
        counts = dict(self._counts.range())
        return {counter: int(counts.get(counter, 0)) for counter in _COUNTERS}

    @driven
    async def get(self, key: Item, default: Any = None) -> Any:
        """Return the value for `key`, or `default` if it does not exist.

        The value has always been through the codec, so a hit and a miss look alike.

        A hit costs one round trip, and none for a hot key. A miss costs three and the loader's
        time, and a look-up in `known` if that is in Redis.
        """
        item, now = item_bytes(key), self._now()
        if self._hot and (entry := self._hot.get(item, now)):
            self._counts.incr("hot_hits")
            value = self._decode(entry)
        elif isinstance(self._known, BloomFilter | ScalableBloomFilter) and item not in self._known:
            self._counts.incr("filtered")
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

        It costs one round trip, and an add to `known` if that is in Redis.
        """
        item = item_bytes(key)
        self._counts.incr("invalidations")
        try:
            await self._redis(item, lambda key: self._link.call("DEL", key))
            await self._make_known(item)
        except Outage as outage:
            if not isinstance(self._known, KnownKeys):
                await self._make_known(item)
            raise outage.error from None
        finally:
            self._flights.running.pop((item, None), None)
            if self._hot:
                self._hot.forget(item)

    @driven
    async def warm(self, keys: Iterable[Item]) -> int:
        """Load, one after another, the keys that are not fresh. Returns how many that were.

        Those that exist join `known`. Errors of Redis and of the loader are raised.

        A fresh key costs one round trip, and any other three. If `known` is in Redis, each key
        that exists also costs an add to it.
        """
        if isinstance(keys, str | bytes):
            raise TypeError(f"keys must be a collection, not one {type(keys).__name__}")
        loaded = 0
        try:
            for key in keys:
                item = item_bytes(key)
                stored, entry, _ = await self._read(item)
                if self._now() >= max(entry.fresh_until, entry.leased_until) and (
                    outcome := await self._refresh(key, item, stored, entry)
                ):
                    entry = unwrap(outcome)
                    loaded += 1
                if entry.payload is not None:
                    await self._make_known(item)
        except Outage as outage:
            raise outage.error from None
        return loaded

    def _now(self) -> int:
        return int(self._clock() * 1000)

    def _decode(self, entry: CacheEntry) -> Any:
        return None if entry.payload is None else self._codec.loads(entry.payload)

    def _redis(self, item: bytes, work: Callable[[bytes], Coro[T]]) -> Coro[T]:
        """Do some work on the key of the entry for `item`."""
        key = self._prefix + item
        return self._supervised(self._supervisor, key, functools.partial(work, key))

    async def _supervised(self, supervisor: Supervisor, key: bytes | None, work: Work[T]) -> T:
        try:
            return await supervisor.run(key, work)
        except Outage:
            self._counts.incr("outages")
            raise

    async def _find(self, key: Item, item: bytes) -> tuple[CacheEntry, Any]:
        try:
            return await self._find_in_redis(key, item)
        except Outage as outage:
            if not self._loads_in_outage:
                raise outage.error from None
        while not (outcome := await self._load_without_redis(key, item)):
            pass
        entry = unwrap(outcome)
        return entry, self._decode(entry)

    async def _load_without_redis(self, key: Item, item: bytes) -> _Outcome:
        """Lead this process's one load, or join it. If its leader goes, one of the others leads."""
        name, mine = (item, None), self._runtime.future()

        async def lead_or_join() -> _Outcome:
            if (flight := self._flights.running.setdefault(name, mine)) is mine:
                return self._flights.finish(name, mine, await self._load(key))
            outcome = await self._join(flight)
            if not flight.done():  # it has outlasted its lease
                self._flights.forget(name, flight)
            return outcome

        def undo(_: BaseException) -> list[Future[None]]:
            self._flights.finish(name, mine, None)
            return []

        return await self._runtime.with_undo(lead_or_join, undo)

    async def _find_in_redis(self, key: Item, item: bytes) -> tuple[CacheEntry, Any]:
        delays, has_waited = backoff(0.005, 0.1), False
        while True:
            stored, entry, value = await self._read(item)
            now = self._now()
            if now < entry.fresh_until:
                hit = "missing_hits" if entry.payload is None else "hits"
                self._counts.incr("shared_loads" if has_waited else hit)
                return entry, value
            if now >= entry.leased_until:
                if stored is None and await self._is_unknown(item):
                    self._counts.incr("filtered")
                    return entry, None
                if outcome := await self._refresh(key, item, stored, entry):
                    entry = self._loaded_or_stale(item, outcome, entry)
                    return entry, self._decode(entry)
            elif now < entry.usable_until:
                self._counts.incr("stale_hits")
                return entry, value
            elif flight := self._flights.running.get((item, entry.claim)):
                if outcome := await self._join(flight):
                    entry = unwrap(outcome)
                    return entry, self._decode(entry)
            else:
                await self._runtime.sleep(next(delays))
            has_waited = True

    async def _read(self, item: bytes) -> tuple[bytes | None, CacheEntry, Any]:
        """What is stored, what it says, and its value. Anything unreadable counts as empty."""
        stored = await self._redis(item, lambda key: self._link.call("GET", key))
        if stored is not None:
            if entry := CacheEntry.parse(stored):
                with contextlib.suppress(Exception):  # codecs share no error type
                    return stored, entry, self._decode(entry)
            self._counts.incr("unreadable")
        return stored, CacheEntry(), None

    async def _is_unknown(self, item: bytes) -> bool:
        if isinstance(known := self._known, KnownKeys):
            return not await self._supervised(
                self._filter_supervisor, None, lambda: known.may_contain(item)
            )
        return False

    async def _make_known(self, item: bytes) -> None:
        if isinstance(known := self._known, KnownKeys):
            await self._supervised(self._filter_supervisor, None, lambda: known.add_if_exists(item))
        elif known is not None:
            known.add(item)

    async def _refresh(
        self, key: Item, item: bytes, stored: bytes | None, entry: CacheEntry
    ) -> _Outcome:
        """Lease the key, load it and store the result. None if someone else got there first."""
        claim = entry.leased(self._now() + self._lease_ms)
        name, flight = (item, claim.claim), self._runtime.future()
        is_claimed: bool | None = None

        def release_later(*, may_be_in_flight: bool = False) -> Future[None]:
            work = functools.partial(self._release_lease, self._prefix + item, claim)
            cleanup = self._link.state.cleanup
            return cleanup.start(work, self._lease_ms / 1000, may_be_in_flight=may_be_in_flight)

        async def take_lease(cache_key: bytes) -> bool:
            is_taken = await self._replace(cache_key, stored, claim)
            if is_taken and flight.done():  # after the caller stopped waiting
                release_later()
            return is_taken

        async def lead() -> _Outcome:
            nonlocal is_claimed
            self._flights.running[name] = flight
            if not (is_claimed := await self._redis(item, take_lease)):
                return self._flights.finish(name, flight, None)
            return self._flights.finish(name, flight, await keep(await self._load(key)))

        async def keep(outcome: _Loaded) -> _Loaded:
            try:
                if isinstance(outcome, CacheEntry):
                    await self._store(item, claim, outcome)
                else:
                    await self._redis(item, lambda cache_key: self._release_lease(cache_key, claim))
            except Outage as outage:
                failure = None if self._loads_in_outage else outage.error
            except CLIENT_ERRORS as error:
                failure = error
            else:
                return outcome
            release_later()
            return failure if failure and isinstance(outcome, CacheEntry) else outcome

        def undo(error: BaseException) -> list[Future[None]]:
            self._flights.finish(name, flight, None)
            if is_claimed is False or (isinstance(error, Outage) and is_unavailable(error.error)):
                return []
            cleanup = release_later(may_be_in_flight=is_claimed is None)
            return [] if isinstance(error, Outage) else [cleanup]

        return await self._runtime.with_undo(lead, undo)

    def _loaded_or_stale(self, item: bytes, outcome: _Loaded, stale: CacheEntry) -> CacheEntry:
        can_stand_in = self._serves_stale_on_error and self._now() < stale.usable_until
        if isinstance(outcome, CacheEntry) or not can_stand_in:
            return unwrap(outcome)
        _log.warning("serving a stale value for %r", self._prefix + item, exc_info=outcome)
        self._counts.incr("stale_hits")
        return stale

    async def _load(self, key: Item) -> _Loaded:
        self._counts.incr("loads")
        try:
            value = await self._runtime.resolve(self._loader(key))
            payload = None if value is None else self._codec.dumps(value)
        except Exception as error:
            self._counts.incr("load_errors")
            return error
        lifetime, stale = (self._missing_ms, 0) if value is None else (self._ttl_ms, self._stale_ms)
        fresh_until = self._now() + round(lifetime * (1 - self._jitter * random.random()))
        data = payload.encode() if isinstance(payload, str) else payload
        return CacheEntry(data, fresh_until, fresh_until + stale)

    async def _store(self, item: bytes, claim: CacheEntry, entry: CacheEntry) -> None:
        stored: bytes | None = claim.to_bytes()
        while not await self._redis(
            item, functools.partial(self._replace, stored=stored, entry=entry)
        ):
            stored, current, _ = await self._read(item)
            if current.load != claim.load:
                self._counts.incr("discarded_loads")
                return

    async def _release_lease(self, key: bytes, claim: CacheEntry) -> bool:
        """Let the next caller load: at once, or after a rest if a stale value can stand in."""
        rest_until = min(self._now() + _RETRY_MS, claim.leased_until, claim.usable_until)
        return await self._replace(key, claim.to_bytes(), claim.leased(rest_until))

    async def _replace(self, key: bytes, stored: bytes | None, entry: CacheEntry) -> bool:
        now = self._now()
        ttl_ms = entry.usable_until - now
        if entry.leased_until:
            ttl_ms = max(ttl_ms, _CLAIM_LEASES * (entry.leased_until - now))
        if ttl_ms <= 0 and stored is not None:
            return await delete_if(self._link, key, stored)
        return await replace_if(self._link, key, stored, entry.to_bytes(), max(ttl_ms, 1))

    async def _join(self, flight: Future[_Outcome]) -> _Outcome:
        await self._runtime.wait([flight], self._lease_ms / 1000)
        outcome = flight.result() if flight.done() else None
        if outcome is not None:
            self._counts.incr("shared_loads")
        return outcome
