"""One copy of the logic, run for blocking and for asyncio clients.

All logic in this package is written as coroutines that reach the world only through a Runtime.
The asyncio runtime awaits. The blocking runtime blocks where the other would await, so its
coroutines never suspend, and one `send(None)` runs them to the end with no event loop.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import inspect
import os
import queue
import threading
import time
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterable
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    cast,
    overload,
)

import redis
import redis.asyncio

T = TypeVar("T")
P = ParamSpec("P")

SyncClient: TypeAlias = redis.Redis | redis.RedisCluster
AsyncClient: TypeAlias = redis.asyncio.Redis | redis.asyncio.RedisCluster
Client: TypeAlias = SyncClient | AsyncClient
ClientT = TypeVar("ClientT", bound=Client, covariant=True)

Steps: TypeAlias = Coroutine[Any, Any, T]
Future: TypeAlias = "concurrent.futures.Future[T] | asyncio.Future[T]"


class Runtime(Protocol):
    blocking: bool

    def drive(self, steps: Steps[Any]) -> Any:
        """What a public method returns: the result, or something to await for it."""

    def start(self, steps: Steps[T]) -> Future[T]:
        """Run `steps` in the background."""

    def future(self) -> Future[Any]:
        """A result that someone else will set."""

    def caller(self) -> object:
        """The running thread or task."""

    async def resolve(self, result: Any) -> Any:
        """The value behind what a client or a user's function returned."""

    async def sleep(self, seconds: float) -> None: ...

    async def wait(self, futures: Collection[Any], timeout: float) -> None:
        """Return when all are done or the time is up. Nothing is cancelled or raised."""


class Blocking:
    """Background work runs on daemon threads: an executor's would keep a process from exiting
    for as long as a server does not answer."""

    blocking = True
    _IDLE_SECONDS = 30

    def __init__(self) -> None:
        self._forget_workers()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_workers)

    def _forget_workers(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Steps[Any], Future[Any]]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def drive(self, steps: Steps[Any]) -> Any:
        try:
            steps.send(None)
        except StopIteration as finished:
            return finished.value
        raise AssertionError("a blocking coroutine suspended")

    def start(self, steps: Steps[T]) -> Future[T]:
        future = self.future()
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="probds", daemon=True).start()
        self._jobs.put((steps, future))
        return future

    def _work(self) -> None:
        while True:
            try:
                self._finish(*self._jobs.get(timeout=self._IDLE_SECONDS))
            except queue.Empty:
                if self._idle.acquire(blocking=False):  # else a job for this thread is on its way
                    return

    def _finish(self, steps: Steps[Any], future: Future[Any]) -> None:
        try:
            report = functools.partial(future.set_result, self.drive(steps))
        except BaseException as error:
            report = functools.partial(future.set_exception, error)
        self._idle.release()  # first, so that the waiter's next job finds this thread
        report()

    def future(self) -> Future[Any]:
        return concurrent.futures.Future()

    def caller(self) -> object:
        return threading.current_thread()

    async def resolve(self, result: Any) -> Any:
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError(f"{result.__qualname__} is async, so it needs a redis.asyncio client")
        return result

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def wait(self, futures: Collection[Any], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for future in futures:
            with contextlib.suppress(concurrent.futures.TimeoutError):
                future.exception(max(deadline - time.monotonic(), 0))


class Asyncio:
    blocking = False

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()  # a loop holds its tasks only weakly

    def drive(self, steps: Steps[Any]) -> Any:
        return steps

    def start(self, steps: Steps[T]) -> Future[T]:
        task = asyncio.create_task(steps)
        self._tasks.add(task)
        task.add_done_callback(self._retire)
        return task

    def _retire(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # whoever stopped waiting has already reported a timeout

    def future(self) -> Future[Any]:
        return asyncio.get_running_loop().create_future()

    def caller(self) -> object:
        with contextlib.suppress(RuntimeError):  # no loop runs in this thread
            if task := asyncio.current_task():
                return task
        return threading.current_thread()

    async def resolve(self, result: Any) -> Any:
        return await result if inspect.isawaitable(result) else result

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, futures: Collection[Any], timeout: float) -> None:
        if futures:
            await asyncio.wait(futures, timeout=timeout)


BLOCKING, ASYNCIO = Blocking(), Asyncio()


def runtime_of(client: Client) -> Runtime:
    if not hasattr(client, "execute_command"):
        raise TypeError(
            "client must be a redis-py client, such as redis.Redis.from_url(url), "
            f"not {type(client).__name__}"
        )
    return ASYNCIO if inspect.iscoroutinefunction(client.execute_command) else BLOCKING


async def each(items: Iterable[T]) -> AsyncIterator[T]:
    """A plain iterable, for `async for` under either runtime."""
    for item in items:
        yield item


class Driven(Generic[ClientT]):
    """An object whose `@driven` methods block or are awaited, as its client's do."""

    _runtime: Runtime

    def _require(self, *, blocking: bool, instead: str) -> None:
        if self._runtime.blocking != blocking:
            kind = "a blocking" if self._runtime.blocking else "an asyncio"
            raise TypeError(f"this {type(self).__name__} has {kind} client: use {instead}")


if TYPE_CHECKING:

    class DrivenMethod(Generic[P, T]):
        @overload
        def __get__(self, instance: Driven[SyncClient], owner: Any) -> Callable[P, T]: ...
        @overload
        def __get__(self, instance: Driven[AsyncClient], owner: Any) -> Callable[P, Steps[T]]: ...
        @overload
        def __get__(self, instance: Any, owner: Any) -> Callable[P, Any]: ...
        def __get__(self, instance: Any, owner: Any) -> Any: ...


def driven(method: Callable[Concatenate[Any, P], Steps[T]]) -> DrivenMethod[P, T]:
    @functools.wraps(method)
    def call(self: Driven[Any], /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self._runtime.drive(method(self, *args, **kwargs))

    return cast("DrivenMethod[P, T]", call)
