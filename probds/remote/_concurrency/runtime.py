"""One copy of the logic, run for blocking and for asyncio clients.

All logic in probds.remote is written as coroutines that reach the world only through a Runtime.
The asyncio runtime awaits. The blocking runtime blocks where the other would await, so its
coroutines never suspend, and one `send(None)` runs them to the end with no event loop.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterable
from typing import (
    Any,
    TypeAlias,
    TypeVar,
)

from probds._coroutines import finished
from probds.remote._concurrency import threads

T = TypeVar("T")


Coro: TypeAlias = Coroutine[Any, Any, T]
Work: TypeAlias = Callable[[], Coro[T]]  # it can be run again, or never
Future: TypeAlias = "threads.ThreadFuture[T] | asyncio.Future[T]"
Undo: TypeAlias = "Callable[[BaseException], Collection[Future[Any]]]"

_UNDO_WAIT = 0.5  # seconds, since whoever interrupts a call may be about to exit


class Runtime(ABC):
    blocking: bool

    @abstractmethod
    def drive(self, coro: Coro[Any]) -> Any:
        """What a public method returns: the result, or something to await for it."""

    @abstractmethod
    def drive_with_undo(self, work: Work[T], undo: Undo) -> Coro[T]:
        """Like driving `with_undo`, for work whose very success must be undone if it is not seen.

        The blocking runtime returns the result itself, as `self_driven` tells a type checker.
        """

    @abstractmethod
    def start(self, coro: Coro[T]) -> Future[T]:
        """Run `coro` in the background."""

    @abstractmethod
    def future(self) -> Future[Any]:
        """A result that someone else will settle."""

    @abstractmethod
    def settle(self, future: Any, value: object = None) -> None:
        """Give a future its result, unless it has one."""

    @abstractmethod
    def caller(self) -> object:
        """The running thread or task."""

    @abstractmethod
    async def resolve(self, result: Any) -> Any:
        """The value behind what a client or a user's function returned."""

    @abstractmethod
    async def gather(self, coros: Iterable[Coro[T]]) -> list[T]:
        """The results, from tasks that run at once or from calls in turn."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def wait(self, futures: Collection[Any], timeout: float, *, first: bool = False) -> None:
        """Return when all are done, or the first, or the time is up. Nothing is raised."""

    async def with_undo(self, work: Work[T], undo: Undo) -> T:
        """Do `work`. If it fails or is interrupted, at whatever step, `undo` starts a clean-up."""
        process = os.getpid()
        try:
            return await work()
        except GeneratorExit:  # its loop is gone
            raise
        except BaseException as error:
            await self._clean_up(undo, error, process)
            raise

    async def _clean_up(self, undo: Undo, error: BaseException, process: int) -> None:
        if os.getpid() == process:  # a forked child that exits must leave its parent's work alone
            await self.wait(undo(error), _UNDO_WAIT)


class Blocking(Runtime):
    blocking = True

    def __init__(self) -> None:
        self._workers = threads.Workers()

    def drive(self, coro: Coro[Any]) -> Any:
        return finished(coro)

    def drive_with_undo(self, work: Work[Any], undo: Undo) -> Any:
        process = os.getpid()
        try:
            return self.drive(work())
        except BaseException as error:
            self.drive(self._clean_up(undo, error, process))
            raise

    def start(self, coro: Coro[T]) -> Future[T]:
        return self._workers.start(functools.partial(self.drive, coro))

    def future(self) -> Future[Any]:
        return threads.ThreadFuture()

    def settle(self, future: Any, value: object = None) -> None:
        future.settle(value)

    def caller(self) -> object:
        return threading.current_thread()

    async def resolve(self, result: Any) -> Any:
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError(f"{result.__qualname__} is async, so it needs a redis.asyncio client")
        return result

    async def gather(self, coros: Iterable[Coro[T]]) -> list[T]:
        return [await coro for coro in coros]

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def wait(self, futures: Collection[Any], timeout: float, *, first: bool = False) -> None:
        threads.wait(futures, timeout, any if first else all)


class Asyncio(Runtime):
    blocking = False

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()  # a loop holds its tasks only weakly

    def drive(self, coro: Coro[Any]) -> Any:
        return coro

    def drive_with_undo(self, work: Work[Any], undo: Undo) -> Any:
        return self.with_undo(work, undo)

    def start(self, coro: Coro[T]) -> Future[T]:
        task = asyncio.create_task(coro)
        self._tasks.add(task)
        task.add_done_callback(self._retire)
        return task

    def _retire(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # whoever stopped waiting has already reported a timeout

    def future(self) -> Future[Any]:
        return asyncio.get_running_loop().create_future()

    def settle(self, future: Any, value: object = None) -> None:
        if not future.done():
            future.set_result(value)

    def caller(self) -> object:
        with contextlib.suppress(RuntimeError):  # no loop runs in this thread
            if task := asyncio.current_task():
                return task
        return threading.current_thread()

    async def resolve(self, result: Any) -> Any:
        return await result if inspect.isawaitable(result) else result

    async def gather(self, coros: Iterable[Coro[T]]) -> list[T]:
        return await asyncio.gather(*coros)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, futures: Collection[Any], timeout: float, *, first: bool = False) -> None:
        if futures:
            enough = asyncio.FIRST_COMPLETED if first else asyncio.ALL_COMPLETED
            await asyncio.wait(futures, timeout=timeout, return_when=enough)


BLOCKING, ASYNCIO = Blocking(), Asyncio()


class BackgroundLoop:
    """Runs rounds in the background, one at a time, for as long as one is needed."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._job: Future[None] | None = None
        self._starting = threading.RLock()  # an eager task runs within `start`

    def ensure(self, is_needed: Callable[[], object], do_round: Work[None]) -> None:
        async def loop() -> None:
            while True:
                await do_round()
                with self._starting:
                    if not is_needed():
                        self._job = None
                        return

        with self._starting:
            if self._job is None or self._job.done():
                self._job = self._runtime.start(loop())


async def as_async(items: Iterable[T]) -> AsyncIterator[T]:
    """A plain iterable, for `async for` under either runtime."""
    for item in items:
        yield item
