"""The server's life: start-up, the event loop, background tasks, shutdown."""

from __future__ import annotations

import asyncio
import ipaddress
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Literal

from probds.commands.engine import Engine
from probds.commands.table import CommandTable
from probds.hosts.server import admin, introspection
from probds.hosts.server.connection import Client
from probds.hosts.server.hotkeys import HotKeys
from probds.hosts.server.housekeeping import Housekeeping
from probds.hosts.server.limits import Limits
from probds.hosts.server.memory import MIB, ResidentLimit
from probds.hosts.server.proactor import accept_all
from probds.hosts.server.state import ServerState

log = logging.getLogger("probds")

FSYNC_POLICIES = ("always", "everysec", "no")
BACKLOG = 1024
SERVER_MODULES = (admin.module, introspection.module)


def new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


class Server:
    """A server for Redis clients. In a `with` block it runs on a thread of its own.

    >>> with Server() as server:
    ...     server.port > 0
    True

    Port 0 picks a free one. Without `directory`, keys live in memory only. With one, `fsync` is
    "always", "everysec" or "no", and the journal is compacted once it is larger than both
    `compact_after` bytes and the snapshot, or slow to replay. The server's own commands are added
    to `table`.
    """

    def __init__(
        self,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        password: str | None = None,
        directory: str | os.PathLike[str] | None = None,
        fsync: Literal["always", "everysec", "no"] = "everysec",
        compact_after: int = 16 * MIB,
        table: CommandTable | None = None,
        limits: Limits | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        if fsync not in FSYNC_POLICIES:
            raise ValueError(f"fsync must be one of {', '.join(FSYNC_POLICIES)}, not {fsync!r}")
        if password == "":
            raise ValueError("the password is empty; give a real one, or none")
        self.host = host
        self.port = port
        self._limits = limits or Limits()
        self._password = None if password is None else password.encode()
        self._path = None if directory is None else Path(directory)
        self._fsync = fsync
        self._compact_after = compact_after
        self._table = CommandTable() if table is None else table
        for module in SERVER_MODULES:
            if self._table.modules.get(module.name) is not module:
                self._table.load(module)
        self._clock = clock
        self._thread: threading.Thread | None = None

    @property
    def limits(self) -> Limits:
        """What the server refuses. All but `memory` can be changed for new clients as it runs."""
        return self._limits

    @limits.setter
    def limits(self, limits: Limits) -> None:
        self._limits = limits
        if hasattr(self, "_state"):
            self._state.limits = limits

    def __enter__(self) -> Server:
        """Start serving on a thread, and return this server once its keys are loaded."""
        if self._thread is not None:
            raise RuntimeError("the server is running already")
        started: Future[None] = Future()

        def serve() -> None:
            try:
                self._run(lambda: started.set_result(None), owns_process=False)
            except BaseException as error:
                if started.done():
                    raise
                started.set_exception(error)

        thread = threading.Thread(target=serve, name="probds-server", daemon=True)
        thread.start()
        started.result()
        self._thread = thread
        return self

    def __exit__(self, *_: object) -> None:
        """Stop, save a snapshot if there is a directory, and wait for the thread to end."""
        with suppress(RuntimeError):  # a client's SHUTDOWN has closed the loop
            self._state.loop.call_soon_threadsafe(self._state.stopping.set)
        if self._thread is not None:
            self._thread.join()
        self._thread = None

    def run(self) -> None:
        """Serve on this thread until SHUTDOWN or, on the main thread, SIGINT or SIGTERM.

        On the main thread it takes the process for its own, and holds all of that to the limit
        on memory.
        """
        is_main = threading.current_thread() is threading.main_thread()

        def handle_signals() -> None:
            if not is_main:
                return
            loop, stop = self._state.loop, self._state.stopping.set
            if sys.platform == "win32":  # whose loop takes no handlers, but does wake for them

                def on_signal(*_: object) -> None:
                    if not loop.is_closed():
                        loop.call_soon_threadsafe(stop)

                for number in (signal.SIGINT, signal.SIGBREAK):
                    handlers.callback(signal.signal, number, signal.signal(number, on_signal))
            else:
                for number in (signal.SIGINT, signal.SIGTERM):
                    loop.add_signal_handler(number, stop)

        with ExitStack() as handlers:
            self._run(handle_signals, owns_process=is_main)

    def _run(self, on_ready: Callable[[], None], *, owns_process: bool) -> None:
        engine = Engine(self._table, clock=self._clock)
        engine._guard.report = log.warning
        with ExitStack() as cleanup:
            family, address = self._resolve()
            loop = cleanup.enter_context(closing(new_loop()))
            state = ServerState[Client](engine, self.limits, self._password, self._fsync)
            self._state, state.loop = state, loop
            if self._path is not None:
                from probds.hosts.server.directory import Directory

                directory = Directory(self._path, engine, self._fsync, self._compact_after)
                cleanup.callback(lambda: directory.close(save=state.saves_on_stop))
                state.directory = directory
            cleanup.callback(state.backups.close)
            housekeeping = self._prepare_for_clients(owns_process)
            listener = cleanup.enter_context(socket.create_server(address, family=family))
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # clients inherit it
            self.port = state.port = listener.getsockname()[1]
            loop.run_until_complete(self._serve(listener, housekeeping, on_ready))

    def _prepare_for_clients(self, owns_process: bool) -> Housekeeping:
        """Begin the limits and the counts, which do not apply to replay."""
        state, limit = self._state, self.limits.memory
        keyspace = state.engine.keyspace
        keyspace.max_memory = limit
        keyspace.hits = keyspace.misses = keyspace.expired = state.engine._error_replies = 0
        state.hot_keys = HotKeys(state.engine, self._clock)
        resident_limit = None
        if owns_process and state.idle_memory:
            resident_limit = ResidentLimit(keyspace, limit, state.idle_memory, self._buffered_bytes)
        housekeeping = Housekeeping(state, resident_limit)
        state.keep_house = housekeeping.between_batches
        return housekeeping

    def _buffered_bytes(self) -> int:
        return sum(client.buffered_bytes() for client in self._state.clients)

    def _resolve(self) -> tuple[socket.AddressFamily, tuple[str, int]]:
        found = socket.getaddrinfo(
            self.host or None, self.port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        family, *_, (host, *_) = min(found, key=lambda entry: entry[0])
        if self._password is None and not ipaddress.ip_address(host).is_loopback:
            raise ValueError(f"{host} is not a loopback address, so it needs a password")
        return family, (str(host), self.port)

    async def _serve(
        self, listener: socket.socket, housekeeping: Housekeeping, on_ready: Callable[[], None]
    ) -> None:
        state = self._state
        if sys.platform == "win32":
            listener.listen(BACKLOG)
            stop_accepting = state.loop.create_task(accept_all(listener, state)).cancel
        else:
            accepting = await state.loop.create_server(
                partial(Client, state), sock=listener, backlog=BACKLOG
            )
            stop_accepting = accepting.close
        housekeeping.on_timer()
        state.saves_on_stop = True
        on_ready()
        where = f"keys are kept in {self._path}, fsync {self._fsync}"
        where = where if self._path else "memory only: keys are lost on exit"
        log.info("ready to accept connections on %s:%d; %s", self.host, self.port, where)
        await state.stopping.wait()
        stop_accepting()
        await asyncio.sleep(0)  # connections that were just accepted become clients
        state.commit()
        for client in list(state.clients):
            client.transport.abort()
        housekeeping.stop()
        await asyncio.sleep(0)
