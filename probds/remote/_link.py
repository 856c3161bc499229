"""A caller's client, with the differences between clients and between servers taken out.

Replies are never decoded, whatever `decode_responses` says, and come from a primary, never from a
replica or the client's cache. What a server lacks (scripts, RL.*, BF.*) is learned from its
refusal, which needs no permission and no extra round trip.

A client sends a command again when its reply is lost, so any command may run twice.
"""

from __future__ import annotations

import contextlib
import hashlib
import re
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeAlias, TypeVar

from probds.remote import _errors
from probds.remote._cleanup import Cleanup
from probds.remote._monitor import Monitor
from probds.remote._pool import PoolQueue
from probds.remote._runtime import Coro, Future, Runtime, as_async, runtime_of
from probds.remote._threads import ProcessLocal

T = TypeVar("T")
Encodable: TypeAlias = bytes | memoryview | str | int | float
Argv: TypeAlias = Sequence[Encodable]

_UNDECODED: dict[str, Any] = {
    import_module(f"{package}.client").NEVER_DECODE: True for package in _errors.PACKAGES
}
_SCAN_PAGE = 1000
_FIRST_TRY_TIMEOUT = 2.0

# A client decides by a command's name whether a replica or its cache may answer, and it splits a
# name at spaces, as in "CONFIG GET". So these are sent unchanged, and routed as writes are.
# `target_nodes` would not do: it is dropped on a redirection or a retry.
_UNCACHED = {
    name: f"{name} "
    for name in (
        *("GET", "EXISTS", "TYPE", "ZCARD", "ZRANGE", "BITCOUNT", "BITFIELD_RO"),
        *("BF.CARD", "BF.MEXISTS", "BF.SCANDUMP", "RL.PEEK"),
    )
}


class Script:
    """A Lua script that never returns nil."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.digest = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest().encode()


_REPLACE_IF = Script("""
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], unpack(ARGV, 2))
return 1
""")
_DELETE_IF = Script("""
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('DEL', KEYS[1])
""")


@dataclass
class CircuitBreaker:
    """The latest call to a server that a lock stopped waiting for."""

    call: Future[Any]
    began: float
    recheck_at: float


class ClientState(ProcessLocal):
    """What calls through one client have shown, kept for every object that uses the client."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.lacks: set[str] = set()
        super().__init__()

    def _reset_process_state(self) -> None:
        self.breakers: dict[str | None, CircuitBreaker] = {}  # by cluster node
        self.monitors: dict[tuple[str | None, float | None], Monitor] = {}  # and by timeout
        self.first_tries: dict[
            tuple[str, ...], Future[None]
        ] = {}  # the first try of some strategies
        self.cleanup = Cleanup(self._runtime)
        self.queue = PoolQueue(self._runtime)


_states: weakref.WeakKeyDictionary[Any, ClientState] = weakref.WeakKeyDictionary()


class Link:
    def __init__(self, client: Any) -> None:
        self.runtime = runtime_of(client)
        self._client = client
        self.is_cluster = hasattr(client, "get_primaries")
        self.state = _states.get(client) or _states.setdefault(client, ClientState(self.runtime))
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

    async def call(self, *command: Encodable) -> Any:
        return await self._send(
            self._client.execute_command, *self.for_primary(command), **_UNDECODED
        )

    async def pipeline(self, *commands: Argv) -> list[Any]:
        """Send together. Commands on one slot run in order; they are not atomic."""
        replies = await self.try_pipeline(*commands)
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies

    async def try_pipeline(self, *commands: Argv) -> list[Any]:
        """Like `pipeline`, but a command that fails has its error for a reply."""

        def execute() -> Any:
            pipeline = self._client.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*self.for_primary(command), **_UNDECODED)
            return pipeline.execute(raise_on_error=False)

        return list(await self._send(execute))

    async def _send(self, send: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """A client refuses a call when its pool is empty. Here the call waits instead."""
        queue, began = self.state.queue, None
        while True:
            try:
                if self.is_cluster and not self.runtime.blocking:
                    # Calls that race to be its first can break each other's connections, and
                    # then run twice (redis-py 8.1 on Python 3.10). Once it is set up, this is free.
                    await self._client.initialize()
                reply = send(*args, **options)
                if not self.runtime.blocking:
                    reply = await reply
            except _errors.SEND_ERRORS as error:
                began = began or time.monotonic()
                if not queue.should_wait(error, began):
                    queue.wake_next()
                    raise
            else:
                queue.served_at = time.monotonic()
                queue.wake_next()
                return reply
            await queue.wait()

    def may_have_queued(self, since: float) -> bool:
        """Whether a call may have been waiting for a connection, here or inside the client."""
        if self.state.queue.was_in_use(since) or getattr(self._client, "connection", None):
            return True
        pool: Any = getattr(self._client, "connection_pool", None)
        if not hasattr(pool, "timeout"):  # only a blocking pool has one
            return False
        return bool(pool.pool.empty() if self.runtime.blocking else not pool.can_get_connection())

    async def run(self, script: Script, keys: Sequence[bytes], *args: Encodable) -> Any:
        command = "EVALSHA", script.digest, b"%d" % len(keys), *keys, *args
        try:
            return await self._send(self._client.execute_command, *command, **_UNDECODED)
        except _errors.NO_SCRIPT:  # EVAL caches it, on just the node that needs it
            return await self.call("EVAL", script.source, *command[2:])

    async def first_supported(self, strategies: Mapping[str, Callable[[], Coro[T]]]) -> T:
        """Take the first way that the server has; each is named by the command it needs.

        Ways that failed before are tried last, so a failover to another kind of server heals.
        """
        # A refusal can cost a cluster client a whole COMMAND reply, so a burst lets one go first.
        mine = self.runtime.future()
        try:
            first = self.state.first_tries.setdefault(tuple(strategies), mine)
            if first is not mine and not first.done():
                await self.runtime.wait([first], _FIRST_TRY_TIMEOUT)
                self.runtime.settle(first)  # if it hangs, nobody else waits for it
            return await self._first_of(strategies)
        finally:
            self.runtime.settle(mine)

    async def _first_of(self, strategies: Mapping[str, Callable[[], Coro[T]]]) -> T:
        lacks = self.state.lacks
        for needs in sorted(strategies, key=lacks.__contains__):
            try:
                result = await strategies[needs]()
            except _errors.CLIENT_ERRORS as error:
                if not _errors.is_unsupported(error):
                    raise
                lacks.add(needs)
                refusal = error
            else:
                lacks.discard(needs)
                return result
        raise _errors.ResponseError(
            f"the server must allow {' or '.join(strategies)}, but said: {refusal}"
        ) from refusal

    async def replace_if(
        self, key: bytes, expected: bytes | None, value: bytes, ttl_ms: int | None = None
    ) -> bool:
        """Compare and set. `expected` is None for a key that must not exist.

        Finding `value` there counts as having set it, since the command may have been sent twice.
        """
        expiry = () if ttl_ms is None else ("PX", ttl_ms)
        if expected is None:
            is_set = await self.call("SET", key, value, "NX", *expiry)
        else:
            strategies = {
                "EVALSHA": lambda: self.run(_REPLACE_IF, [key], expected, value, *expiry),
                "SET IFEQ": lambda: self.call("SET", key, value, "IFEQ", expected, *expiry),
            }
            is_set = await self.first_supported(strategies)
        return bool(is_set or (value != expected and await self.call("GET", key) == value))

    async def delete_if(self, key: bytes, expected: bytes) -> bool:
        """False may also mean that the command was sent twice."""
        strategies = {
            "EVALSHA": lambda: self.run(_DELETE_IF, [key], expected),
            "DELEX": lambda: self.call("DELEX", key, "IFEQ", expected),
        }
        return bool(await self.first_supported(strategies))

    async def delete_prefixed(self, prefix: bytes) -> None:
        """Walk every node with SCAN, and delete the keys that start with `prefix`."""
        pattern = re.sub(rb"[][*?\\]", rb"\\\g<0>", prefix) + b"*"
        keys = self._client.scan_iter(pattern, _SCAN_PAGE, **_UNDECODED)
        page: list[Argv] = []
        async for key in as_async(keys) if self.runtime.blocking else keys:
            page.append(("UNLINK", key))
            if len(page) == _SCAN_PAGE:
                await self.pipeline(*page)
                page.clear()
        await self.pipeline(*page)

    @property
    def can_watch(self) -> bool:
        """In a cluster, valkey-py has no WATCH, and a lost reply under it breaks redis-py 6."""
        if not self.is_cluster:
            return True
        packages = {base.__module__.partition(".")[0] for base in type(self._client).__mro__}
        return "redis" in packages and import_module("redis").VERSION >= (7,)

    @contextlib.asynccontextmanager
    async def watch(self, *keys: bytes) -> AsyncIterator[Transaction]:
        pipeline = self._client.pipeline(transaction=True)
        try:
            with _watch_broken():
                await self._send(pipeline.watch, *keys)
            yield Transaction(self, pipeline)
        finally:
            await self.runtime.resolve(pipeline.reset())

    def node(self, key: bytes) -> str | None:
        """The name of a cluster's node, or None for a lone server and while slots are unknown."""
        if self.is_cluster:
            with contextlib.suppress(LookupError, *_errors.CLIENT_ERRORS):
                return str(self._client.get_node_from_key(key).name)
        return None

    def nodes(self, key: bytes | None) -> list[str | None]:
        if key is None:
            primaries = self._client.get_primaries() if self.is_cluster else ()
            return [node.name for node in primaries] or [None]
        return [self.node(key)]

    def pool_of(self, node_name: str | None) -> Any:
        """What holds a server's `connection_class` and `connection_kwargs`, or None."""
        if not self.is_cluster:
            return getattr(self._client, "connection_pool", None)
        with contextlib.suppress(AttributeError, StopIteration, *_errors.CLIENT_ERRORS):
            node = node_name and self._client.get_node(node_name=node_name)
            node = node or next(iter(self._client.nodes_manager.startup_nodes.values()))
            if not self.runtime.blocking:
                return node
            connect = getattr(self._client, "get_valkey_connection", None)
            return (connect or self._client.get_redis_connection)(node).connection_pool
        return None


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
            reply = self._pipeline.execute_command(*self._link.for_primary(command), **_UNDECODED)
            return await self._link.runtime.resolve(reply)

    async def held(self, key: bytes) -> bool:
        """End the watch, and return whether the keys, `key` among them, were left alone."""
        return await self.commit(("EXISTS", key)) is not None

    async def commit(self, *commands: Argv) -> list[Any] | None:
        """Run the commands as one. None if a watched key changed or the reply was lost."""
        self._pipeline.multi()
        for command in commands:
            self._pipeline.execute_command(*command)
        try:
            return list(await self._link.runtime.resolve(self._pipeline.execute()))
        except _errors.WATCH_ERRORS:
            return None
