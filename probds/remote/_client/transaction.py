"""Optimistic transactions: WATCH, then MULTI and EXEC, on one connection."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Iterator
from importlib import import_module
from typing import Any

from probds.remote import _errors
from probds.remote._client.link import UNDECODED, Argv, Encodable, Link


def can_watch(link: Link) -> bool:
    """In a cluster, valkey-py has no WATCH, and a lost reply under it breaks redis-py 6."""
    if not link.is_cluster:
        return True
    packages = {base.__module__.partition(".")[0] for base in type(link.client).__mro__}
    return "redis" in packages and import_module("redis").VERSION >= (7,)


@contextlib.asynccontextmanager
async def watch(link: Link, *keys: bytes) -> AsyncIterator[Transaction]:
    pipeline = link.client.pipeline(transaction=True)
    try:
        with _watch_broken():
            await link.send(pipeline.watch, *keys)
        yield Transaction(link, pipeline)
    finally:
        await link.resolve(pipeline.reset())


@contextlib.contextmanager
def _watch_broken() -> Iterator[None]:
    """Before the commit, a client's WatchError can only mean a broken connection."""
    try:
        yield
    except _errors.WATCH_ERRORS as error:
        raise _errors.ConnectionError(str(error)) from error


class Transaction:
    """A connection that is watching some keys."""

    def __init__(self, link: Link, pipeline: Any) -> None:
        self._link = link
        self._pipeline = pipeline

    async def call(self, *command: Encodable) -> Any:
        with _watch_broken():
            reply = self._pipeline.execute_command(*self._link.for_primary(command), **UNDECODED)
            return await self._link.resolve(reply)

    async def was_undisturbed(self, key: bytes) -> bool:
        """End the watch, and return whether the keys, `key` among them, were left alone."""
        return await self.commit(("EXISTS", key)) is not None

    async def commit(self, *commands: Argv) -> list[Any] | None:
        """Run the commands as one. None if a watched key changed or the reply was lost."""
        self._pipeline.multi()
        for command in commands:
            self._pipeline.execute_command(*command)
        try:
            return list(await self._link.resolve(self._pipeline.execute()))
        except _errors.WATCH_ERRORS:
            return None
