"""Runs commands over an in-memory keyspace: the part of a server that needs no socket."""

from __future__ import annotations

import logging
import numbers
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

from probds._native.resp import request_size
from probds.commands import errors
from probds.commands.command import Command, Trait
from probds.commands.keyspace import Keyspace, Watch
from probds.commands.replies import CommandError, Reply, Status, plain
from probds.commands.table import CommandTable

log = logging.getLogger("probds")

QUEUED = Status("QUEUED")
SWEPT_PER_CALL = 8
"""Expired keys that each `execute` clears away, since an engine has no thread to do it."""


class Recorder(Protocol):
    """Where an engine reports its writes, so that they can be run again."""

    def admit(self, size: int) -> None:
        """Raise CommandError unless requests of this many bytes can be recorded."""

    def record(self, now: int, command: Command, request: list[bytes]) -> None:
        """Note a request that changed the keyspace."""

    def record_sweep(self, now: int) -> None:
        """Note that every key that had expired by `now` is gone."""


class Engine:
    """Commands in this process, with no server. It is safe to share between threads.

    >>> db = Engine()
    >>> db.execute("PFADD", "visitors", "ann", "bo")
    1

    `clock` returns Unix time in seconds. Past `max_memory` bytes, commands that grow are refused.
    """

    def __init__(
        self,
        table: CommandTable | None = None,
        *,
        clock: Callable[[], float] = time.time,
        max_memory: int | None = None,
    ) -> None:
        self.table = CommandTable() if table is None else table
        self.keyspace = Keyspace(max_memory)
        self.recorder: Recorder | None = None
        self.observe_key: Callable[[bytes], object] | None = None
        """Called with each key that a command names, before the command runs."""
        self._clock = clock
        self._lock = threading.Lock()
        self._sessions = threading.local()

    def execute(self, *words: str | bytes | int | float) -> Any:
        """Run one command and return its reply; raise CommandError for an error reply.

        Each thread is a client of its own to MULTI and WATCH.
        """
        if not words:
            raise TypeError("execute() needs a command name")
        request = [as_word(word) for word in words]
        if not hasattr(self._sessions, "current"):
            self._sessions.current = Session(self)
        with self._lock:
            reply = self._sessions.current.dispatch(request)
            if self.keyspace.expiring:
                self.keyspace.sweep(SWEPT_PER_CALL)
        if isinstance(reply, CommandError):
            raise reply
        return plain(reply)

    def tick(self) -> None:
        """Read the clock."""
        keyspace = self.keyspace
        now = int(self._clock() * 1000 + 0.5)
        if now < keyspace.now:
            # Which keys had expired must not depend on whether anything noticed in time.
            keyspace.sweep(len(keyspace))
            if self.recorder is not None:
                self.recorder.record_sweep(keyspace.now)
        keyspace.now = now


def as_word(value: object) -> bytes:
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return b"%d" % int(value)
    if isinstance(value, float):
        return repr(float(value)).encode()
    raise TypeError(f"a command is made of str, bytes, int or float, not {type(value).__name__}")


def aborted(cause: CommandError) -> CommandError:
    reason = str(cause).removeprefix("ERR ")
    return CommandError(f"EXECABORT Transaction discarded because of: {reason}")


class Session:
    """One client of an engine: its transaction and its watched keys."""

    def __init__(self, engine: Engine, max_held: int = sys.maxsize) -> None:
        self.engine = engine
        self.keyspace = engine.keyspace
        self.authenticated = True
        self.queue: list[tuple[Command, list[bytes]]] | None = None
        self.doomed = False
        self.watch = Watch()
        self._held = 0
        self._max_held = max_held
        self._by_word = engine.table.by_word

    def dispatch(self, request: list[bytes]) -> Reply:
        """Run or queue one request. Errors are returned, never raised."""
        try:
            command = self._by_word.get(request[0]) or self.engine.table.resolve(request)
            if not self.authenticated and Trait.NO_AUTH not in command.flags:
                raise CommandError("NOAUTH Authentication required.")
            if self.queue is not None or command.takes_session:
                self._check_arity(command, request)
                if self.queue is not None and Trait.IMMEDIATE not in command.flags:
                    return self._enqueue(self.queue, command, request)
            if command.writes:
                self.admit(command.grows, request_size(request))
        except CommandError as error:
            self.doomed = self.queue is not None
            return error.with_traceback(None)
        self.engine.tick()
        return self.run(command, request)

    def admit(self, grows: bool, size: int) -> None:
        """Refuse a write while nothing has changed yet, if memory or the journal is full."""
        if grows:
            self.keyspace.reserve(size)
        if self.engine.recorder is not None:
            self.engine.recorder.admit(size)

    def run(self, command: Command, request: list[bytes]) -> Reply:
        engine, keyspace = self.engine, self.keyspace
        if engine.observe_key is not None:
            for key in command.keys(request):
                engine.observe_key(key)
        changes = keyspace.changes
        try:
            reply = command.call(self if command.takes_session else keyspace, request)
        except CommandError as error:
            reply = error.with_traceback(None)
        except MemoryError:
            reply = CommandError(errors.OUT_OF_MEMORY)
        except Exception as error:
            log.exception("%s failed", command.name)
            reply = CommandError(f"ERR '{command.label}' failed: {type(error).__name__}: {error}")
        if keyspace.replicated:
            self._record_instead(command)
        elif engine.recorder and keyspace.changes != changes and not command.takes_session:
            engine.recorder.record(keyspace.now, command, request)
        return reply

    def hold(self, size: int) -> None:
        """Count bytes that the server keeps for this client until its transaction ends."""
        if self._held + size > self._max_held:
            raise CommandError(f"ERR a transaction is limited to {self._max_held} bytes")
        self._held += size

    def end_transaction(self) -> bool:
        """Forget the queue and the watched keys, and say whether one of those changed."""
        self.queue, self.doomed, self._held = None, False, 0
        return self.keyspace.unwatch(self.watch)

    def _check_arity(self, command: Command, request: list[bytes]) -> None:
        try:
            command.check_arity(request)
        except CommandError as error:
            if command.name != "EXEC":
                raise
            self.end_transaction()
            raise aborted(error) from None

    def _enqueue(
        self, queue: list[tuple[Command, list[bytes]]], command: Command, request: list[bytes]
    ) -> Reply:
        if Trait.NO_MULTI in command.flags:
            raise CommandError("ERR Command not allowed inside a transaction")
        size = request_size(request)
        if command.writes:
            self.admit(command.grows, size)
        self.hold(size)
        queue.append((command, request))
        return QUEUED

    def _record_instead(self, command: Command) -> None:
        requests, self.keyspace.replicated = self.keyspace.replicated, []
        if recorder := self.engine.recorder:
            for request in requests:
                name = f"{command.module}/".encode() + request[0].upper()
                if substitute := self.engine.table.by_id.get(name):
                    recorder.record(self.keyspace.now, substitute, request)
                else:
                    log.error("%s replicated %r, which is not a command", command.name, name)
