"""The key that says which generations of a remote filter are in use, and changes to it.

It holds JSON: the current generation, and the next one during a rebuild. A change notes in `seen`
every generation that it meets, so that those which end up unused can be dropped.
"""

from __future__ import annotations

import json
import secrets
from collections.abc import Callable
from typing import NamedTuple

from probds.remote import _errors
from probds.remote._client.cas import delete_if, replace_if
from probds.remote._client.link import Link
from probds.remote._concurrency.backoff import backoff
from probds.remote._concurrency.runtime import Coro, Future, T
from probds.remote._shards import Generation
from probds.storage import FormatError

_FORMAT = 1
_CREATION_MS = 10_000
_CLEANUP_SECONDS = 300  # of trying, while the server is away


class Manifest(NamedTuple):
    current: Generation | None = None
    next: Generation | None = None

    @classmethod
    def parse(cls, data: bytes | None, name: bytes) -> Manifest:
        if data is None:
            return cls()
        try:
            fields = json.loads(data)
            if fields["format"] == _FORMAT:
                return cls(*(fields[role] and Generation(**fields[role]) for role in cls._fields))
        except (ValueError, TypeError, KeyError):
            raise FormatError(f"key {name!r} holds something other than a filter") from None
        raise FormatError(f"filter {name!r} was made by a newer release of probds")

    def to_bytes(self) -> bytes | None:
        """None for an empty manifest, which has no key."""
        roles = {role: each and each._asdict() for role, each in self._asdict().items()}
        return json.dumps({"format": _FORMAT, **roles}).encode() if any(self) else None


class ManifestStore:
    def __init__(self, link: Link, name: bytes) -> None:
        self._link, self._name = link, name
        self.latest = Manifest()  # as last read
        self.has_existed = False
        self._parsed: tuple[bytes | None, Manifest] = None, self.latest

    async def read(self) -> Manifest:
        return self.remember(await self._link.call("GET", self._name))

    def remember(self, data: bytes | None) -> Manifest:
        parsed_data, manifest = self._parsed
        if data != parsed_data:  # nearly every call reads it, and it seldom changes
            manifest = Manifest.parse(data, self._name)
            self._parsed = data, manifest
        self.latest = manifest
        self.has_existed |= manifest.current is not None
        return manifest

    async def create(self, plan: Generation) -> Manifest:
        # A lock keeps a hundred workers that start together from allocating it 100 times.
        lock, token = self._name + b":creating", secrets.token_hex(8).encode()
        unpublished: list[Generation] = []

        async def make(seen: set[Generation]) -> Manifest:
            unpublished.append(await plan.allocate(self._link, self._name))
            return await publish(seen)

        async def publish(seen: set[Generation]) -> Manifest:
            """Also after an interrupt: a SET that was on its way would name dropped shards."""
            manifest = await self.update(lambda m: m if any(m) else Manifest(*unpublished), seen)
            unpublished.clear()
            return manifest

        async def create_under_lock() -> Manifest:
            delays = backoff(0.005, 0.1)
            while not await replace_if(self._link, lock, None, token, _CREATION_MS):
                await self._link.runtime.sleep(next(delays))
                if any(manifest := await self.read()):
                    return manifest
            if not any(manifest := await self.read()):
                manifest = await self.with_cleanup({plan}, make, publish)
            await unlock()
            return manifest

        async def unlock() -> bool:  # not atomic, so that it needs no script; a race costs little
            is_mine = await self._link.call("GET", lock) == token
            return bool(is_mine and await self._link.call("DEL", lock))

        def undo(_: BaseException) -> list[Future[None]]:
            cleanup = self._link.state.cleanup
            return [cleanup.start(unlock, _CREATION_MS / 1000, may_be_in_flight=True)]

        return await self._link.runtime.with_undo(create_under_lock, undo)

    async def with_cleanup(
        self,
        seen: set[Generation],
        work: Callable[[set[Generation]], Coro[T]],
        finalize: Callable[[set[Generation]], Coro[Manifest]],
    ) -> T:
        """Do work on the manifest. However it ends, `finalize` it and drop unused generations."""

        async def clean_up() -> bool:
            await self.drop_unused(await finalize(seen), seen)
            return False  # a late command may still bring something back

        async def work_and_clean_up() -> T:
            result = await work(seen)
            try:
                await clean_up()
            except _errors.CLIENT_ERRORS as error:  # the work is done all the same
                undo(error)
            return result

        def undo(error: BaseException) -> list[Future[None]]:
            is_cut_off = not isinstance(error, Exception) or _errors.is_unanswered(error)
            cleanup = self._link.state.cleanup
            return [cleanup.start(clean_up, _CLEANUP_SECONDS, may_be_in_flight=is_cut_off)]

        return await self._link.runtime.with_undo(work_and_clean_up, undo)

    async def drop_unused(self, manifest: Manifest, seen: set[Generation]) -> None:
        in_use = {generation.id for generation in manifest if generation}
        for generation in {each.id: each for each in seen if each.id not in in_use}.values():
            await generation.drop(self._link, self._name)

    async def update(
        self, change: Callable[[Manifest], Manifest], seen: set[Generation]
    ) -> Manifest:
        """Change the manifest by compare and set, and note the generations that it had."""
        while True:
            stored = await self._link.call("GET", self._name)
            old = self.remember(stored)
            seen.update(filter(None, old))
            if (new := change(old)) == old:
                return new
            if data := new.to_bytes():
                if await replace_if(self._link, self._name, stored, data):
                    return self.remember(data)
            elif await delete_if(self._link, self._name, stored):
                return self.remember(None)
