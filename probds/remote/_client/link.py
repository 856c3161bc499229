"""A caller's client, with the differences between clients taken out of sending a command.

Replies are never decoded, whatever `decode_responses` says, and come from a primary, never from a
replica or the client's cache.

A client sends a command again when its reply is lost, so any command may run twice.
"""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, TypeAlias

from probds.remote import _errors
from probds.remote._client.script import Script
from probds.remote._client.state import STATES, ClientState
from probds.remote._concurrency.cancellation import cancellable
from probds.remote._concurrency.driven import runtime_of
from probds.remote._concurrency.runtime import as_async

Encodable: TypeAlias = bytes | memoryview | str | int | float
Argv: TypeAlias = Sequence[Encodable]

UNDECODED: dict[str, Any] = {
    import_module(f"{package}.client").NEVER_DECODE: True for package in _errors.PACKAGES
}
_SCAN_PAGE = 1000

# A client decides by a command's name whether a replica or its cache may answer, and it splits a
# name at spaces, as in "CONFIG GET". So these are sent unchanged, and routed as writes are.
# `target_nodes` would not do: it is dropped on a redirection or a retry.
_UNCACHED = {
    name: f"{name} "
    for name in (
        *("GET", "EXISTS", "TYPE", "ZCARD", "ZRANGE", "BITCOUNT", "BITFIELD_RO"),
        *("BF.CARD", "BF.MEXISTS", "BF.SCANDUMP", "CF.SCANDUMP", "RL.PEEK"),
    )
}


class Link:
    def __init__(self, client: Any) -> None:
        self.runtime = runtime_of(client)
        self.client = client
        self.is_cluster = hasattr(client, "get_primaries")
        self.state = STATES.get(client) or STATES.setdefault(client, ClientState(self.runtime))
        self._encoder = client.get_encoder()
        has_cache = hasattr(client, "get_cache") and client.get_cache() is not None
        self._names: Mapping[Any, str] = _UNCACHED if self.is_cluster or has_cache else {}

    def decoded(self, data: bytes) -> bytes | str:
        """`data` as text, if the client asks for text and it is UTF-8."""
        if self._encoder.decode_responses:
            with contextlib.suppress(UnicodeDecodeError):
                return data.decode()
        return data

    def for_primary(self, command: Argv) -> Argv:
        return (name, *command[1:]) if (name := self._names.get(command[0])) else command

    async def resolve(self, reply: Any) -> Any:
        """The value behind what the client returned."""
        return reply if self.runtime.blocking else await cancellable(reply)

    async def call(self, *command: Encodable) -> Any:
        return await self.send(self.client.execute_command, *self.for_primary(command), **UNDECODED)

    async def pipeline(self, *commands: Argv) -> list[Any]:
        """Send together. Commands on one slot run in order; they are not atomic."""
        return [_errors.unwrap(reply) for reply in await self.try_pipeline(*commands)]

    async def try_pipeline(self, *commands: Argv) -> list[Any]:
        """Like `pipeline`, but a command that fails has its error for a reply."""

        def execute() -> Any:
            pipeline = self.client.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*self.for_primary(command), **UNDECODED)
            return pipeline.execute(raise_on_error=False)

        return list(await self.send(execute))

    async def send(self, send: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """A client refuses a call when its pool is empty. Here the call waits instead."""
        queue, began = self.state.queue, None
        while True:
            try:
                if self.is_cluster and not self.runtime.blocking:
                    # Calls that race to be its first can break each other's connections, and
                    # then run twice (redis-py 8.1 on Python 3.10). Once it is set up, this is free.
                    await cancellable(self.client.initialize())
                reply = send(*args, **options)
                if not self.runtime.blocking:
                    reply = await cancellable(reply)
            except _errors.SEND_ERRORS as error:
                began = began or time.monotonic()
                if not queue.should_wait(error, began):
                    queue.wake_next()
                    raise
            except AttributeError as error:
                # valkey-py's asyncio client does not notice that another task has disconnected it.
                if (error.obj, error.name) != (None, "writelines"):
                    raise
                queue.wake_next()
                raise _errors.ConnectionError(
                    "the connection was closed before the send"
                ) from error
            else:
                queue.served_at = time.monotonic()
                queue.wake_next()
                return reply
            await queue.wait()

    async def run(self, script: Script, keys: Sequence[bytes], *args: Encodable) -> Any:
        command = "EVALSHA", script.digest, b"%d" % len(keys), *keys, *args
        try:
            return await self.send(self.client.execute_command, *command, **UNDECODED)
        except _errors.NO_SCRIPT:  # EVAL caches it, on just the node that needs it
            return await self.call("EVAL", script.source, *command[2:])

    async def delete_prefixed(self, prefix: bytes) -> None:
        """Walk every node with SCAN, and delete the keys that start with `prefix`."""
        pattern = re.sub(rb"[][*?\\]", rb"\\\g<0>", prefix) + b"*"
        keys = self.client.scan_iter(pattern, _SCAN_PAGE, **UNDECODED)
        page: list[Argv] = []
        async for key in as_async(keys) if self.runtime.blocking else keys:
            page.append(("UNLINK", key))
            if len(page) == _SCAN_PAGE:
                await self.pipeline(*page)
                page.clear()
        await self.pipeline(*page)
