"""A server or cluster with one style of client, so that a test is written once for all."""

import asyncio
import contextlib
import functools
import importlib
import inspect
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple


class Style(NamedTuple):
    is_async: bool = False
    protocol: int = 2
    decodes: bool = False
    package: str = "redis"

    def __str__(self):
        kind = "async" if self.is_async else "sync"
        text = "text" if self.decodes else "bytes"
        return f"{self.package}py-{kind}-resp{self.protocol}-{text}"


def connect(port, *, is_cluster=False, is_async=False, package="redis", **options):
    module = importlib.import_module(f"{package}.asyncio" if is_async else package)
    kind = getattr(module, package.title() + "Cluster" * is_cluster)
    return kind(host="127.0.0.1", port=port, **options)


class Clients:
    """Makes clients of one style, runs their coroutines on a loop of its own, and closes them."""

    def __init__(self, style):
        self.style = style
        self._clients = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def to(self, server, **options):
        options = {
            "protocol": self.style.protocol,
            "decode_responses": self.style.decodes,
            "is_async": self.style.is_async,
            "package": self.style.package,
            "is_cluster": hasattr(server, "servers"),
            **options,
        }
        return self.keep(connect(server.port, **options))

    def keep(self, client):
        """Close `client` with the others."""
        self._clients.append(client)
        return client

    def run(self, result):
        return self.start(result).result() if inspect.isawaitable(result) else result

    def start(self, awaitable):
        return asyncio.run_coroutine_threadsafe(_awaited(awaitable), self._loop)

    def blocking(self, target):
        """`target`, with its methods run to their end even if they are coroutines."""
        return _Blocking(target, self)

    def together(self, calls):
        """Results, or exceptions, of calls made at once: from threads, or as tasks."""
        if self.style.is_async:

            async def gather():
                return await asyncio.gather(*(call() for call in calls), return_exceptions=True)

            return self.run(gather())
        with ThreadPoolExecutor(min(len(calls), 200)) as pool:
            futures = [pool.submit(call) for call in calls]
        return [future.exception() or future.result() for future in futures]

    def slow(self, function, until):
        """`function`, returning only once `until()` is true, and without blocking the loop."""

        def blocking(*args):
            result = function(*args)
            eventually(until)
            return result

        return functools.partial(asyncio.to_thread, blocking) if self.style.is_async else blocking

    def close(self):
        self.run(_cancel_other_tasks())
        for client in self._clients:
            self.run(client.aclose() if hasattr(client, "aclose") else client.close())
        self.run(self._loop.shutdown_default_executor())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class Site(Clients):
    """Clients of one emptied server. `plain` is a blocking one, for looking behind the scenes."""

    def __init__(self, name, server, style):
        super().__init__(style)
        self.name = name
        self.server = server
        self.is_cluster = hasattr(server, "servers")
        self.plain = self.to(
            server, is_async=False, package="redis", protocol=2, decode_responses=False
        )
        self.plain.flushall()
        self.client = self.to(server)

    def make(self, kind, *args, **options):
        return self.blocking(kind(self.client, *args, **options))

    def stored(self):
        return sorted(self.plain.scan_iter(count=1000))


class _Blocking:
    def __init__(self, target, clients):
        self.target = target
        self._run = clients.run
        self._is_async = clients.style.is_async

    def __getattr__(self, name):
        value = getattr(self.target, name)
        if not callable(value):
            return value
        return lambda *args, **options: self._run(value(*args, **options))

    def __enter__(self):
        self.__getattr__("__aenter__" if self._is_async else "__enter__")()
        return self

    def __exit__(self, *details):
        return self.__getattr__("__aexit__" if self._is_async else "__exit__")(*details)


async def _awaited(awaitable):
    return await awaitable


async def _cancel_other_tasks():
    while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=0.1)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result


@contextlib.contextmanager
def paused(*servers):
    """The servers keep their sockets open and answer nothing."""
    for server in servers:
        server.send("SIGSTOP")
    try:
        yield
    finally:
        for server in servers:
            server.send("SIGCONT")


@contextlib.contextmanager
def stopped(*servers):
    for server in servers:
        server.stop()
    try:
        yield
    finally:
        for server in servers:
            server.start()
