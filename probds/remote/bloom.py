"""A Bloom filter that lives in Redis, split over several keys, and can be rebuilt while in use.

Manifest  The key `name` holds JSON: the current build, and the next one during a rebuild.
Promise   An item is found once its add has returned, even across a rebuild.
Why       A writer adds to every build in the manifest, reads the manifest afterwards, and goes on
          until it has not changed. So an add either reached the next build or was over before
          that build was announced, and the history is read only after that. A reader checks the
          manifest after a "no" in the same way. Nothing depends on clocks or on locks.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from redis import exceptions

from probds._native.arguments import number, whole
from probds._native.items import item_bytes
from probds._native.pieces import pieces
from probds._types import Batch, Item
from probds.remote._keys import prefix_bytes
from probds.remote._link import REDIS_ERRORS, Link, pauses
from probds.remote._runtime import ClientT, Driven, driven, each
from probds.remote._shards import Build, Visit
from probds.storage import FormatError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_FORMAT = 1
_PIECE = 1024  # items in a round trip: a few milliseconds of the server's time
_HEADROOM = 1.1
_CREATION_MS = 10_000


class FilterUnavailable(exceptions.RedisError):
    """The server has lost part of the filter, so "no" would not be certain. Rebuild it."""


class _Manifest(NamedTuple):
    current: Build | None = None
    next: Build | None = None

    @classmethod
    def parse(cls, data: bytes | None, name: bytes) -> _Manifest:
        if data is None:
            return cls()
        try:
            fields = json.loads(data)
            if fields["format"] == _FORMAT:
                return cls(*(fields[role] and Build(**fields[role]) for role in cls._fields))
        except (ValueError, TypeError, KeyError):
            raise FormatError(f"key {name!r} holds something other than a filter") from None
        raise FormatError(f"filter {name!r} was made by a newer release of probds")

    def to_bytes(self) -> bytes:
        builds = {role: build and build._asdict() for role, build in self._asdict().items()}
        return json.dumps({"format": _FORMAT, **builds}).encode()


class RedisBloomFilter(Driven[ClientT]):
    """A Bloom filter shared through Redis, with or without BF.* on the server.

        seen = RedisBloomFilter(client, "seen", capacity=10**9, error_rate=0.01)
        new_urls = urls[seen.add_many(urls)]

    The first add creates it. The settings apply only then: a filter that exists keeps its own,
    until `rebuild`. By default there is a shard for every 4 MB, and at least 16 if it is not tiny.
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
        self._shards = None if shards is None else whole(shards, "shards", 1, 65536)
        self._first = self._plan(capacity, error_rate)
        self._manifest = _Manifest()  # as last read
        self._has_existed = False

    @driven
    async def add(self, item: Item, /) -> bool:
        """Add an item, and return whether it was new."""
        return not (await self._visit([item_bytes(item)], adding=True))[0]

    @driven
    async def contains(self, item: Item, /) -> bool:
        """`item in self`, in a form that can be awaited."""
        return (await self._visit([item_bytes(item)], adding=False))[0]

    def __contains__(self, item: Item, /) -> bool:
        self._require(blocking=True, instead="`await filter.contains(item)`")
        return bool(self.contains(item))

    @driven
    async def update(self, batch: Batch, /) -> None:
        """Add the items, about a thousand to a round trip."""
        for piece in pieces(batch, _PIECE):
            await self._visit(piece, adding=True)

    @driven
    async def add_many(self, batch: Batch, /) -> NDArray[np.bool_]:
        """Add the items in order, and return what `add` would have for each."""
        return ~await self._visit_all(batch, adding=True)

    @driven
    async def contains_many(self, batch: Batch, /) -> NDArray[np.bool_]:
        """Return `item in self` for each item. An Arrow null is absent."""
        return await self._visit_all(batch, adding=False)

    @driven
    async def count(self) -> int:
        """About how many distinct items were added. It visits every shard."""
        build = (await self._read()).current
        return await build.item_count(self._link, self._name) if build else 0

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
        """
        source = self._pieces_of(history)
        old = (await self._read()).current or self._first
        if capacity is None:
            count = await old.item_count(self._link, self._name) if old is not self._first else 0
            capacity = max(old.capacity, int(count * _HEADROOM))
        build = self._plan(capacity, old.error_rate if error_rate is None else error_rate)
        async with self._allocated(build) as build:
            await self._change(lambda manifest: manifest._replace(next=build))
            async for piece in source:
                visit = Visit(build, self._name, piece, adding=True)
                if visit.found(await self._link.attempt(*visit.commands)) is None:
                    break
            else:
                final = await self._change(lambda m: _Manifest(build) if m.next == build else m)
                if final.current == build:
                    return
            raise FilterUnavailable(
                f"the rebuild of {self._name!r} was overtaken by another, or its keys were deleted"
            )

    @driven
    async def delete(self) -> None:
        """Remove the filter and all its keys."""
        await self._change(lambda _: _Manifest())
        self._has_existed = False

    async def _may_contain(self, item: bytes) -> bool:
        """For a guard, to which a filter that is not there must rule nothing out."""
        with contextlib.suppress(FilterUnavailable):
            return (await self._visit([item], adding=False, must_exist=True))[0]
        return True

    async def _add_if_exists(self, item: bytes) -> None:
        """For a guard. A filter that it made with one key would rule out all the others."""
        with contextlib.suppress(FilterUnavailable):
            await self._visit([item], adding=True, must_exist=True)

    def _plan(self, capacity: int, error_rate: float) -> Build:
        if not 0 < number(error_rate, "error_rate") < 1:
            raise ValueError(f"error_rate must be above 0 and below 1, not {error_rate}")
        return Build.plan(
            whole(capacity, "capacity", 1, 2**63 - 1), float(error_rate), self._shards
        )

    def _pieces_of(
        self, history: Batch | AsyncIterable[Item]
    ) -> AsyncIterator[Sequence[bytes | None]]:
        if isinstance(history, AsyncIterable):
            self._require(blocking=False, instead="a history that is not async")
            return _gathered(history)
        return each(pieces(history, _PIECE))

    async def _visit_all(self, batch: Batch, adding: bool) -> NDArray[np.bool_]:
        import numpy as np

        found = bytearray()
        for piece in pieces(batch, _PIECE):
            found.extend(await self._visit(piece, adding))
        return np.frombuffer(found, dtype=np.bool_)

    async def _visit(
        self, items: Sequence[bytes | None], adding: bool, must_exist: bool = False
    ) -> list[bool]:
        """Whether each item was there."""
        manifest = self._manifest if any(self._manifest) else await self._read()
        if not (any(manifest) or must_exist or self._has_existed):
            if not adding:
                return [False] * len(items)
            manifest = await self._create()
        answers: dict[Build, list[bool] | None] = {}
        while True:
            wanted = manifest if adding else manifest[:1]
            visits = {
                build: Visit(build, self._name, items, adding)
                for build in wanted
                if build and build not in answers
            }
            latest = await self._exchange(visits, answers, adding)
            if latest is None or latest == manifest:
                break
            manifest = latest
        retired = {build: found for build, found in answers.items() if build not in manifest}
        for build, found in retired.items():
            if adding and found is None:  # this write may have made a deleted shard again
                await build.drop(self._link, self._name)
        decisive = manifest.current or (manifest.next if adding else None)
        if not decisive or (found := answers[decisive]) is None:
            raise FilterUnavailable(
                f"filter {self._name!r} is not whole: its keys were deleted or evicted, "
                "or its first build has not finished; rebuild it"
            )
        for earlier in filter(None, retired.values()):  # the new build was behind when it was asked
            found = [now or before for now, before in zip(found, earlier, strict=True)]
        return found

    async def _exchange(
        self, visits: dict[Build, Visit], answers: dict[Build, list[bool] | None], adding: bool
    ) -> _Manifest | None:
        """Fill in `answers`, and return the manifest as it was after them, if that matters."""
        commands = [command for visit in visits.values() for command in visit.commands]
        in_order = not self._link.is_cluster  # so the manifest can come in the same round trip
        replies = await self._link.attempt(*commands, *[("GET", self._name)] * in_order)
        for build, visit in visits.items():
            answers[build] = visit.found(replies[: len(visit.commands)])
            del replies[: len(visit.commands)]
        if in_order and not isinstance(replies[0], Exception):
            return self._remember(replies[0])
        if not adding and visits and all(all(answers[build] or [False]) for build in visits):
            return None
        return await self._read()

    async def _read(self) -> _Manifest:
        return self._remember(await self._link.call("GET", self._name))

    def _remember(self, data: bytes | None) -> _Manifest:
        self._manifest = manifest = _Manifest.parse(data, self._name)
        self._has_existed |= any(manifest)
        return manifest

    async def _create(self) -> _Manifest:
        # Taking turns keeps a hundred workers that start together from allocating it 100 times.
        turn, waits = self._name + b":creating", pauses(0.005, 0.1)
        while not await self._link.replace_if(turn, None, b"1", _CREATION_MS):
            await self._runtime.sleep(next(waits))
            if any(manifest := await self._read()):
                return manifest
        try:
            if any(manifest := await self._read()):
                return manifest
            plan = self._plan(self._first.capacity, self._first.error_rate)
            async with self._allocated(plan) as build:
                return await self._change(lambda m: m if any(m) else _Manifest(build))
        finally:
            await self._link.call("DEL", turn)

    @contextlib.asynccontextmanager
    async def _allocated(self, build: Build) -> AsyncIterator[Build]:
        """Make the shards of a build, and remove them again unless it has become current."""

        def without_build(manifest: _Manifest) -> _Manifest:
            return manifest._replace(next=None) if manifest.next == build else manifest

        try:
            build = await build.allocate(self._link, self._name)
            yield build
        finally:
            with contextlib.suppress(*REDIS_ERRORS):
                if (await self._change(without_build)).current != build:
                    await build.drop(self._link, self._name)

    async def _change(self, change: Callable[[_Manifest], _Manifest]) -> _Manifest:
        """Change the manifest by compare and set, then drop the builds that left it."""
        while True:
            stored = await self._link.call("GET", self._name)
            old = self._remember(stored)
            if (new := change(old)) == old:
                return new
            if await (
                self._link.replace_if(self._name, stored, new.to_bytes())
                if any(new)
                else self._link.delete_if(self._name, stored)
            ):
                break
        self._manifest = new
        self._has_existed |= any(new)
        for build in old:
            if build and build not in new:
                await build.drop(self._link, self._name)
        return new


async def _gathered(items: AsyncIterable[Item]) -> AsyncIterator[list[bytes]]:
    piece = []
    async for item in items:
        piece.append(item_bytes(item))
        if len(piece) == _PIECE:
            yield piece
            piece = []
    yield piece
