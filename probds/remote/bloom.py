"""A Bloom filter that lives in Redis, split over several keys, and can be rebuilt while in use.

Manifest  The key `name` lists the current generation, and the next one during a rebuild.
Promise   An item is found once its add has returned, even across a rebuild.
Why       A writer adds to every generation in the manifest, reads the manifest afterwards, and
          goes on until it has not changed. So an add either reached the next generation or was
          over before that was announced, and the history is read only after that. A reader checks
          the manifest after a "no" in the same way. Nothing depends on clocks or on locks.
Resent    An add that a client sent twice finds its own items. That is detected, and `add` and
          `add_many` then raise instead of calling them seen.
"""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from typing import TYPE_CHECKING, Any

from probds._native.arguments import number, whole
from probds._native.items import item_bytes
from probds._types import Batch, Item
from probds.remote import _errors
from probds.remote._chunks import async_history_chunks, chunks, history_chunks
from probds.remote._client.link import Link
from probds.remote._client.resends import ResendDetector
from probds.remote._concurrency.driven import ClientT, Driven, driven
from probds.remote._concurrency.runtime import Coro, as_async
from probds.remote._keys import prefix_bytes
from probds.remote._manifest import Manifest, ManifestStore
from probds.remote._query import Query, Refusals
from probds.remote._shards import MAX_SHARDS, Generation

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


_HEADROOM = 1.1


class FilterUnavailable(_errors.RedisError):
    """The server has lost part of the filter, so "no" would not be certain. Rebuild it."""

    def __init__(self, *args: Any, **details: Any) -> None:  # for `inspect.signature`
        super().__init__(*args, **details)


class RedisBloomFilter(Driven[ClientT]):
    """A Bloom filter shared through Redis, with or without BF.* on the server.

        seen = RedisBloomFilter(client, "seen", capacity=10**9, error_rate=0.01)
        new_urls = urls[seen.add_many(urls)]

    The first add creates it. The settings apply only then: a filter that exists keeps its own,
    until `rebuild`. By default there is a shard for every 4 MB, and at least 16 if it is not tiny.
    Making the object costs no round trip; creating the filter, one for each shard and a few more.
    """

    def __init__(
        self,
        client: ClientT,
        name: str | bytes,
        capacity: int,
        error_rate: float = 0.01,
        *,
        shards: int | None = None,
    ) -> None:
        self._link = Link(client)
        self._runtime = self._link.runtime
        self._name = prefix_bytes(name)
        self._shards = None if shards is None else whole(shards, "shards", 1, MAX_SHARDS)
        self._first = self._plan(capacity, error_rate)
        self._store = ManifestStore(self._link, self._name)
        self._refusals: Refusals = set()

    @driven
    async def add(self, item: Item, /) -> bool:
        """Add an item, and return whether it was new. It costs two round trips."""
        return not (await self._add([item_bytes(item)]))[0]

    @driven
    async def contains(self, item: Item, /) -> bool:
        """Return `item in self`, in a form that can be awaited.

        It costs one round trip, and in a cluster two for an absent item.
        """
        return (await self._query([item_bytes(item)], adding=False))[0]

    def __contains__(self, item: Item, /) -> bool:
        """Return what `contains` does, at its cost. It needs a blocking client."""
        self._require(blocking=True, instead="`await filter.contains(item)`")
        return bool(self.contains(item))

    @driven
    async def update(self, batch: Batch, /) -> None:
        """Add the items. Every 1,024 cost at most one round trip, or two in a cluster."""
        for chunk in chunks(batch):
            await self._query(chunk, adding=True)

    @driven
    async def add_many(self, batch: Batch, /) -> NDArray[np.bool_]:
        """Add the items in order, and return what `add` would have for each.

        Every 1,024 items cost at most a round trip for each node, and one more.
        """
        return ~await _answers(batch, self._add)

    @driven
    async def contains_many(self, batch: Batch, /) -> NDArray[np.bool_]:
        """Return `item in self` for each item. A null is absent.

        Every 1,024 items cost at most one round trip, or two in a cluster.
        """
        return await _answers(batch, lambda chunk: self._query(chunk, adding=False))

    @driven
    async def count(self) -> int:
        """Return about how many distinct items were added, at a round trip a shard and one more."""
        generation = (await self._store.read()).current
        return await generation.item_count(self._link, self._name) if generation else 0

    @driven
    async def rebuild(
        self,
        history: Batch | AsyncIterable[Item],
        /,
        *,
        capacity: int | None = None,
        error_rate: float | None = None,
    ) -> None:
        """Replace the contents by `history`, while other processes go on reading and adding.

        What they add from this call on is kept. What they added before must be in `history`, so
        pass a generator that starts its query when first asked, not rows fetched earlier. If it
        raises, nothing changes. Without `capacity`, the filter keeps its size or grows to a tenth
        over its count. A later rebuild takes over from an unfinished one.

        It costs up to a round trip for every 1,024 items, two for each shard, and a few more.
        """
        store, source = self._store, self._chunks_of(history)
        old = (await store.read()).current or self._first
        if capacity is None:
            count = await old.item_count(self._link, self._name) if old is not self._first else 0
            capacity = max(old.capacity, int(count * _HEADROOM))
        plan = self._plan(capacity, old.error_rate if error_rate is None else error_rate)

        async def fill(seen: set[Generation]) -> bool:
            new = await plan.allocate(self._link, self._name)
            await store.drop_unused(await store.update(lambda m: m._replace(next=new), seen), seen)
            async for chunk in source:
                query = Query(
                    new, self._name, chunk, self._refusals, adding=True, wants_answers=False
                )
                while not query.is_done:
                    query.take(await self._link.try_pipeline(*query.next_commands()))
                if query.found is None:
                    return False
            final = await store.update(lambda m: Manifest(new) if m.next == new else m, seen)
            return final.current == new

        def withdrawn(manifest: Manifest) -> Manifest:
            is_mine = manifest.next and manifest.next.id == plan.id
            return manifest._replace(next=None) if is_mine else manifest

        if not await store.with_cleanup({plan}, fill, lambda seen: store.update(withdrawn, seen)):
            raise FilterUnavailable(
                f"the rebuild of {self._name!r} was overtaken by another, or its keys were deleted"
            )

    @driven
    async def delete(self) -> None:
        """Remove the filter and all its keys, in five round trips."""
        store = self._store
        await store.with_cleanup(
            set(), lambda seen: store.update(lambda _: Manifest(), seen), lambda _: store.read()
        )
        store.has_existed = False

    def _plan(self, capacity: int, error_rate: float) -> Generation:
        if not 0 < number(error_rate, "error_rate") < 1:
            raise ValueError(f"error_rate must be above 0 and below 1, not {error_rate}")
        return Generation.plan(
            whole(capacity, "capacity", 1, 2**63 - 1), float(error_rate), self._shards
        )

    def _chunks_of(
        self, history: Batch | AsyncIterable[Item]
    ) -> AsyncIterator[Sequence[bytes | None]]:
        if isinstance(history, AsyncIterable):
            self._require(blocking=False, instead="a history that is not async")
            return async_history_chunks(history)
        return as_async(history_chunks(history))

    async def _add(self, items: Sequence[bytes | None]) -> list[bool]:
        """Whether each item was there before this call."""
        detector = ResendDetector(self._link)
        found = await self._query(items, adding=True, detector=detector)
        if detector.was_resent and sum(found) > items.count(None):
            raise _errors.ConnectionError(
                f"a reply from filter {self._name!r} was lost: the items are added, "
                "but which of them were new is unknown"
            )
        return found

    async def _query(
        self,
        items: Sequence[bytes | None],
        adding: bool,
        must_exist: bool = False,
        detector: ResendDetector | None = None,
    ) -> list[bool]:
        """Whether each item was there. An add says so only with a `detector`."""
        manifest = self._store.latest if any(self._store.latest) else await self._store.read()
        if not (any(manifest) or must_exist or self._store.has_existed):
            if not adding:
                return [False] * len(items)
            manifest = await self._store.create(self._first.with_new_id())
        answers: dict[Generation, list[bool] | None] = {}
        wants_answers = not adding or detector is not None
        while True:
            wanted = manifest if adding else manifest[:1]
            queries = {
                generation: Query(
                    generation,
                    self._name,
                    items,
                    self._refusals,
                    adding=adding,
                    wants_answers=wants_answers,
                )
                for generation in wanted
                if generation and generation not in answers
            }
            latest = await self._exchange(queries, answers, adding, detector)
            if latest is None or latest == manifest:
                break
            manifest = latest
        retired = {old: found for old, found in answers.items() if old not in manifest}
        for generation, found in retired.items():
            if adding and found is None:  # this write may have made a deleted shard again
                await generation.drop(self._link, self._name)
        decisive = manifest.current or (manifest.next if adding else None)
        if not decisive or (found := answers[decisive]) is None:
            raise FilterUnavailable(
                f"filter {self._name!r} is not whole: its keys were deleted or evicted, "
                "or its first build has not finished; rebuild it"
            )
        self._store.has_existed = True
        for earlier in filter(None, retired.values()):  # the new one was behind when it was asked
            found = [now or before for now, before in zip(found, earlier, strict=True)]
        return found

    async def _exchange(
        self,
        queries: dict[Generation, Query],
        answers: dict[Generation, list[bool] | None],
        adding: bool,
        detector: ResendDetector | None,
    ) -> Manifest | None:
        """Fill in `answers`, and return the manifest as it was after them, if that matters."""
        ask_manifest = "GET", self._name
        # A cluster's nodes answer in any order, so there the manifest comes later.
        ending = () if detector or self._link.is_cluster else (ask_manifest,)
        send = (detector or self._link).try_pipeline
        while True:
            commands = [command for query in queries.values() for command in query.next_commands()]
            replies = await send(*commands, *ending)
            for query in queries.values():
                query.take(replies)
            if all(query.is_done for query in queries.values()):
                break
        if detector:
            replies = await self._link.try_pipeline(ask_manifest, *detector.removals())
        for generation, query in queries.items():
            answers[generation] = query.found
        if replies and not isinstance(replies[0], Exception):
            return self._store.remember(replies[0])
        if not adding and queries and all(all(answers[asked] or [False]) for asked in queries):
            return None
        return await self._store.read()


class KnownKeys:
    """A filter as a CacheGuard uses it. One that is not there must rule nothing out."""

    def __init__(self, known: RedisBloomFilter[Any]) -> None:
        self.link, self._query = known._link, known._query

    async def may_contain(self, item: bytes) -> bool:
        with contextlib.suppress(FilterUnavailable):
            return (await self._query([item], adding=False, must_exist=True))[0]
        return True

    async def add_if_exists(self, item: bytes) -> None:
        """A filter that was made with one key would rule out all the others."""
        with contextlib.suppress(FilterUnavailable):
            await self._query([item], adding=True, must_exist=True)


async def _answers(
    batch: Batch, query: Callable[[list[bytes | None]], Coro[list[bool]]]
) -> NDArray[np.bool_]:
    import numpy as np

    found = bytearray()
    for chunk in chunks(batch):
        found.extend(await query(chunk))
    return np.frombuffer(found, dtype=np.bool_)
