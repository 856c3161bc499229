"""A caller's client, with the differences between clients and between servers taken out.

Replies are never decoded, whatever `decode_responses` says. What a server lacks (scripts, RL.*,
BF.*) is learned from its refusal, which needs no permission and no extra round trip.
"""

from __future__ import annotations

import contextlib
import hashlib
import random
import re
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, TypeAlias, TypeVar

import redis
from redis import exceptions
from redis.client import NEVER_DECODE

from probds.remote._runtime import Client, Future, Steps, each, runtime_of

T = TypeVar("T")
Argument: TypeAlias = bytes | memoryview | str | int | float
Command: TypeAlias = Sequence[Argument]

_UNDECODED: dict[str, Any] = {NEVER_DECODE: True}
_SCAN_PAGE = 1000
_POOL_PATIENCE = 10.0  # seconds to wait for a free connection
_STALL_RECHECK = 0.5  # seconds between calls to a server that has stopped answering

REDIS_ERRORS = (exceptions.RedisError, exceptions.RedisClusterException)
_OUTAGES = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ClusterError,
    exceptions.RedisClusterException,
    exceptions.TryAgainError,
    exceptions.WatchError,  # a conflict never gets this far, but a broken connection does
    exceptions.ReadOnlyError,
    exceptions.OutOfMemoryError,
)


def is_outage(error: BaseException) -> bool:
    """Whether the server cannot serve just now. A wrong password or key type is no outage."""
    if isinstance(error, exceptions.AuthenticationError | exceptions.AuthorizationError):
        return False
    if isinstance(error, _OUTAGES):
        return True
    return isinstance(error, exceptions.ResponseError) and str(error).startswith(
        ("BUSY ", "MISCONF ", "NOREPLICAS ")
    )


def is_unsupported(error: BaseException) -> bool:
    """Whether the server lacks the command or this user may not run it."""
    signs = ("unknown command", "doesn't exist in Redis commands", "no permissions to run")
    return isinstance(error, exceptions.RedisError) and any(sign in str(error) for sign in signs)


def _is_pool_full(error: BaseException) -> bool:
    return isinstance(error, exceptions.MaxConnectionsError) or str(error) == "Too many connections"


def _plain_pool(client: Any) -> Any:
    """The pool of a blocking client that no subclass, tracer or cache has a part in, or None."""
    execute = getattr(client.execute_command, "__func__", None)
    is_plain = (
        type(client) is redis.Redis
        and type(execute) is FunctionType
        and execute.__globals__ is vars(redis.client)
        and client.connection is None
        and client.get_cache() is None
    )
    return client.connection_pool if is_plain else None


def _shortcut(pool: Any, command: Command) -> Any:
    """Send on a borrowed connection, which takes a fifth less time than the client's dispatch.

    Returns None to leave the command to the client, if the pool is empty or the connection broke.
    """
    try:
        connection = pool.get_connection()
    except exceptions.ConnectionError as error:
        if _is_pool_full(error):
            return None
        raise  # connecting has had its retries
    try:
        connection.send_command(*command)
        return connection.read_response(disable_decoding=True)
    except exceptions.ConnectionError:
        return None
    finally:
        pool.release(connection)


def pauses(first: float, longest: float) -> Iterator[float]:
    """Waits that double up to `longest`, jittered so that rivals drift apart."""
    while True:
        yield first * random.uniform(0.5, 1)
        first = min(2 * first, longest)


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
class _Stall:
    """The latest call to a server that someone stopped waiting for."""

    call: Future[Any]
    began: float
    recheck_at: float


@dataclass
class _Knowledge:
    """What calls through one client have shown, kept for every object that uses the client."""

    lacks: set[str] = field(default_factory=set)
    stalls: dict[str | None, _Stall] = field(default_factory=dict)  # by cluster node


_knowledge: weakref.WeakKeyDictionary[Any, _Knowledge] = weakref.WeakKeyDictionary()


class Link:
    def __init__(self, client: Client) -> None:
        self.runtime = runtime_of(client)
        self.is_cluster = hasattr(client, "get_primaries")
        self._client: Any = client
        self._known = _knowledge.setdefault(client, _Knowledge())
        self._encoder = self._client.get_encoder()
        self._pool = _plain_pool(client)

    def decoded(self, data: bytes) -> bytes | str:
        """`data` as text, if the client asks for text and it is UTF-8."""
        if self._encoder.decode_responses:
            with contextlib.suppress(UnicodeDecodeError):
                return data.decode()
        return data

    async def call(self, *command: Argument) -> Any:
        return await self._send(self._client.execute_command, *command, **_UNDECODED)

    async def pipeline(self, *commands: Command) -> list[Any]:
        """Send together. Commands on one slot run in order; they are not atomic."""
        replies = await self.attempt(*commands)
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies

    async def attempt(self, *commands: Command) -> list[Any]:
        """Like `pipeline`, but a command that fails has its error for a reply."""

        def execute() -> Any:
            pipeline = self._client.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command, **_UNDECODED)
            return pipeline.execute(raise_on_error=False)

        return list(await self._send(execute))

    async def _send(self, send: Callable[..., Any], *args: Any, **options: Any) -> Any:
        # redis-py refuses a call when its pool is empty. Waiting instead keeps a burst of
        # requests from passing for an outage, which would switch a fail-open limiter off.
        waited, waits = 0.0, None
        while True:
            try:
                if self.is_cluster and not self.runtime.blocking:
                    # Calls that race to be its first can break each other's connections, and
                    # then run twice (redis-py 8.1 on Python 3.10). Once it is set up, this is free.
                    await self._client.initialize()
                reply = send(*args, **options)
                return reply if self.runtime.blocking else await reply
            except exceptions.ConnectionError as error:
                if not _is_pool_full(error) or waited > _POOL_PATIENCE:
                    raise
            waits = waits or pauses(0.002, 0.1)
            await self.runtime.sleep(pause := next(waits))
            waited += pause

    async def run(self, script: Script, keys: Sequence[bytes], *args: Argument) -> Any:
        command = "EVALSHA", script.digest, b"%d" % len(keys), *keys, *args
        try:
            if self._pool and (reply := _shortcut(self._pool, command)) is not None:
                return reply
            return await self.call(*command)
        except exceptions.NoScriptError:  # EVAL caches it, on just the node that needs it
            return await self.call("EVAL", script.source, *command[2:])

    async def first_supported(self, ways: Mapping[str, Callable[[], Steps[T]]]) -> T:
        """Take the first way that the server has; each is named by the command it needs.

        Ways that failed before are tried last, so a failover to another kind of server heals.
        """
        lacks = self._known.lacks
        for needs in sorted(ways, key=lacks.__contains__):
            try:
                result = await ways[needs]()
            except exceptions.RedisError as error:
                if not is_unsupported(error):
                    raise
                lacks.add(needs)
                refusal = error
            else:
                lacks.discard(needs)
                return result
        raise exceptions.ResponseError(
            f"the server must allow {' or '.join(ways)}, but said: {refusal}"
        ) from refusal

    async def replace_if(
        self, key: bytes, expected: bytes | None, value: bytes, ttl_ms: int | None = None
    ) -> bool:
        """Compare and set. `expected` is None for a key that must not exist."""
        expiry = () if ttl_ms is None else ("PX", ttl_ms)
        if expected is None:
            return bool(await self.call("SET", key, value, "NX", *expiry))
        ways = {
            "EVALSHA": lambda: self.run(_REPLACE_IF, [key], expected, value, *expiry),
            "SET IFEQ": lambda: self.call("SET", key, value, "IFEQ", expected, *expiry),
        }
        return bool(await self.first_supported(ways))

    async def delete_if(self, key: bytes, expected: bytes) -> bool:
        ways = {
            "EVALSHA": lambda: self.run(_DELETE_IF, [key], expected),
            "DELEX": lambda: self.call("DELEX", key, "IFEQ", expected),
        }
        return bool(await self.first_supported(ways))

    async def delete_prefixed(self, prefix: bytes) -> None:
        """Walk every node with SCAN, and delete the keys that start with `prefix`."""
        pattern = re.sub(rb"[][*?\\]", rb"\\\g<0>", prefix) + b"*"
        keys = self._client.scan_iter(pattern, _SCAN_PAGE, **_UNDECODED)
        page: list[Command] = []
        async for key in each(keys) if self.runtime.blocking else keys:
            page.append(("UNLINK", key))
            if len(page) == _SCAN_PAGE:
                await self.pipeline(*page)
                page.clear()
        await self.pipeline(*page)

    @contextlib.asynccontextmanager
    async def watch(self, *keys: bytes) -> AsyncIterator[Watch]:
        pipeline = self._client.pipeline(transaction=True)
        try:
            await self._send(pipeline.watch, *keys)
            yield Watch(self, pipeline)
        finally:
            await self.runtime.resolve(pipeline.reset())

    async def within(
        self, timeout: float | None, key: bytes | None, work: Callable[[Link], Steps[T]]
    ) -> T:
        """The result of `work` on `key`, or redis.TimeoutError, whatever the client's settings."""
        if timeout is None:
            return await work(self)
        (outcome,) = await ask_all([self], timeout, key, work)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _node(self, key: bytes | None) -> str | None:
        if self.is_cluster and key is not None:
            with contextlib.suppress(LookupError, *REDIS_ERRORS):  # the slots are not known yet
                return str(self._client.get_node_from_key(key).name)
        return None

    def _is_stalled(self, key: bytes | None, timeout: float, now: float) -> bool:
        """Whether an earlier call has gone unanswered for longer than this one would wait.

        Failing at once then spares the caller the wait and keeps late calls from piling up.
        """
        stall = self._known.stalls and self._known.stalls.get(self._node(key))
        if not stall or stall.call.done() or now - stall.began < timeout:
            return False
        if now < stall.recheck_at:
            return True
        stall.recheck_at = now + timeout + _STALL_RECHECK
        return False

    def _outcome(
        self, call: Future[T] | None, key: bytes | None, timeout: float, began: float
    ) -> T | Exception:
        stalls = self._known.stalls
        if call is not None and call.done():
            try:
                result = call.result()
            except REDIS_ERRORS as error:
                return error
            if stalls:
                stalls.pop(self._node(key), None)
            return result
        if call is not None:
            stalls[self._node(key)] = _Stall(call, began, time.monotonic() + _STALL_RECHECK)
        return exceptions.TimeoutError(f"the server did not answer within {timeout:g} s")


async def ask_all(
    links: Sequence[Link], timeout: float, key: bytes | None, work: Callable[[Link], Steps[T]]
) -> list[T | Exception]:
    """Do `work` on every link at once. Work that is late carries on in the background."""
    runtime, began = links[0].runtime, time.monotonic()
    calls = {
        link: runtime.start(work(link))
        for link in links
        if not link._is_stalled(key, timeout, began)
    }
    await runtime.wait(calls.values(), timeout)
    return [link._outcome(calls.get(link), key, timeout, began) for link in links]


class Watch:
    """A connection that is watching some keys."""

    def __init__(self, link: Link, pipeline: Any) -> None:
        self._runtime = link.runtime
        self._pipeline = pipeline

    async def call(self, *command: Argument) -> Any:
        return await self._runtime.resolve(self._pipeline.execute_command(*command, **_UNDECODED))

    async def held(self, key: bytes) -> bool:
        """End the watch, and return whether the keys, `key` among them, were left alone."""
        return await self.commit(("EXISTS", key)) is not None

    async def commit(self, *commands: Command) -> list[Any] | None:
        """Run the commands as one. None if a watched key changed, and then none of them ran."""
        self._pipeline.multi()
        for command in commands:
            self._pipeline.execute_command(*command)
        try:
            return list(await self._runtime.resolve(self._pipeline.execute()))
        except exceptions.WatchError:
            return None
