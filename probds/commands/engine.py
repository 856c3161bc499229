"""Runs commands over an in-memory keyspace: the part of a server that needs no socket."""

from __future__ import annotations

import logging
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from probds._native.dispatch import EngineBase, SessionBase
from probds._native.resp_reader import request_size
from probds.commands import errors
from probds.commands.checking import Checker
from probds.commands.command import Command, Trait
from probds.commands.guard import Guard
from probds.commands.keyspace import Keyspace, Watch
from probds.commands.outcome import REPLICATED, UNREPEATABLE, Outcome, outcome_of
from probds.commands.replies import CommandError, Reply, Status, as_word, plain
from probds.commands.table import CommandTable

log = logging.getLogger("probds")

QUEUED = Status("QUEUED")
SWEPT_PER_CALL = 8
"""Expired keys that each `execute` clears away, since an engine has no thread to do it."""


class Recorder(Protocol):
    """Where an engine reports its writes, so that they can be run again."""

    room: int
    """Requests of up to this many bytes need not ask `admit`."""

    def admit(self, size: int) -> None:
        """Raise CommandError unless requests of this many bytes can be recorded."""

    def record(
        self, now: int, command: Command, request: list[bytes], outcome: Outcome | None
    ) -> None:
        """Note a request that changed the keyspace, and how it ended if that was unusual."""

    def record_sweep(self, now: int) -> None:
        """Note that every key that had expired by `now` is gone."""


class Engine(EngineBase):
    """Commands in this process, with no server. It is safe to share between threads.

    >>> db = Engine()
    >>> db.execute("PFADD", "visitors", "ann", "bo")
    1

    `clock` returns Unix time in seconds. Past `max_memory` bytes, commands that grow are refused.
    `checking` is for the tests of a module: `execute` then raises AssertionError for a handler
    that breaks a rule that servers rely on.
    """

    keyspace: Keyspace
    recorder: Recorder | None
    observe_key: Callable[[bytes], object] | None
    """If set, it is called with each key that a command names, before the command runs."""
    observe_one_in: int
    """Above 1, `observe_key` sees only a random one in so many commands."""

    def __init__(
        self,
        table: CommandTable | None = None,
        *,
        clock: Callable[[], float] = time.time,
        max_memory: int | None = None,
        checking: bool = False,
    ) -> None:
        self.table = CommandTable() if table is None else table
        super().__init__(Keyspace(max_memory), clock)
        self._mistakes: list[str] = []
        watcher = Checker if checking else Guard
        self._guard = watcher(self.keyspace, self.table, self._mistakes.append)
        self._guards_standard_commands = checking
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
        mistakes = ""
        with self._lock:
            reply = self._sessions.current.dispatch(request)
            if self.keyspace.expiring:
                self.keyspace.sweep(SWEPT_PER_CALL)
            if self._mistakes:
                mistakes, self._mistakes[:] = "; ".join(self._mistakes), []
        if mistakes and self._guards_standard_commands:
            raise AssertionError(mistakes)
        if mistakes:
            warnings.warn(mistakes, RuntimeWarning, stacklevel=2)
        if isinstance(reply, CommandError):
            raise reply
        return plain(reply)

    def _before_clock_steps_back(self) -> None:
        """Which keys had expired must not depend on whether anything noticed them in time."""
        self.keyspace.sweep()
        if self.recorder is not None:
            self.recorder.record_sweep(self.keyspace.now)


def aborted(cause: CommandError) -> CommandError:
    reason = str(cause).removeprefix("ERR ")
    return CommandError(f"EXECABORT Transaction discarded because of: {reason}")


def failure_reply(command: Command, error: BaseException) -> CommandError:
    """Return what the client is told when a handler raises."""
    if isinstance(error, CommandError):
        return error.with_traceback(None)
    if isinstance(error, MemoryError):
        return CommandError(errors.OUT_OF_MEMORY)
    log.error("%s failed", command.name, exc_info=error)
    return CommandError(f"ERR '{command.label}' failed: {type(error).__name__}: {error}")


class Session(SessionBase):
    """One client of an engine: its transaction and its watched keys."""

    engine: Engine
    keyspace: Keyspace
    _failure_reply = staticmethod(failure_reply)

    def __init__(self, engine: Engine, max_buffered: int = sys.maxsize) -> None:
        super().__init__(engine, engine.table.by_word)
        self.watch = Watch()
        self._buffered = 0
        self._max_buffered = max_buffered

    def charge(self, size: int) -> None:
        """Count bytes that the server keeps for this client until its transaction ends."""
        if self._buffered + size > self._max_buffered:
            raise CommandError(f"ERR a transaction is limited to {self._max_buffered} bytes")
        self._buffered += size

    def collect(self, replies: Iterator[Reply]) -> Reply:
        """Return the replies of a transaction. Its commands run as they are drawn."""
        return list(replies)

    def end_transaction(self) -> bool:
        """Forget the queue and the watched keys, and say whether one of those changed."""
        self.queue, self.aborted, self._buffered = None, False, 0
        return self.keyspace.unwatch(self.watch)

    def _check_or_queue(self, request: list[bytes]) -> tuple[Command, Status | None]:
        """Find the command of a request that may be unknown, forbidden, or one to queue."""
        command = self.engine.table.resolve(request)
        if not self.authenticated and Trait.NO_AUTH not in command.flags:
            raise CommandError("NOAUTH Authentication required.")
        try:
            command.check_arity(request)
        except CommandError as error:
            if command.name != "EXEC":
                raise
            self.end_transaction()
            raise aborted(error) from None
        if self.queue is None or Trait.IMMEDIATE in command.flags:
            return command, None
        if Trait.NO_MULTI in command.flags:
            raise CommandError("ERR Command not allowed inside a transaction")
        size = request_size(request)
        if command.writes:
            self.admit(command.grows, size)
        self.charge(size)
        self.queue.append((command, request))
        return command, QUEUED

    def _outcome(self, reply: Reply) -> Outcome:
        return outcome_of(reply, self.keyspace.keys_changed, self.keyspace.refused)

    def _record_replicated(self, command: Command, request: list[bytes], reply: Reply) -> None:
        keyspace, recorder = self.keyspace, self.engine.recorder
        requests, keyspace.replicated = keyspace.replicated, []
        has_failed = isinstance(reply, CommandError)
        if recorder is None or (has_failed and not keyspace.keys_changed):
            return
        outcome = outcome_of(reply if has_failed else None, REPLICATED, [])
        for given in requests:
            try:
                substitute, words = self.engine.table._substitute(command, given)
            except Exception as error:
                log.error("%s replicated a request that cannot run: %s", command.name, error)
                recorder.record(keyspace.now, command, request, UNREPEATABLE)
            else:
                recorder.record(keyspace.now, substitute, words, outcome)
