"""What the clients of a running server share: the group commit of their writes, and waiting."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from probds.commands.command import Command
from probds.commands.engine import Engine
from probds.hosts.server.backups import Backups
from probds.hosts.server.capture import Capture
from probds.hosts.server.hotkeys import HotKeys
from probds.hosts.server.limits import Limits
from probds.hosts.server.memory import resident_memory

if TYPE_CHECKING:
    from probds.hosts.server.directory import Directory

MAX_PENDING = 2**18
"""Bytes of writes that are committed without waiting for the other clients of this turn."""


class Connection(Protocol):
    """What the server's state needs of a client."""

    def flush(self) -> None:
        """Send the replies so far."""

    def fail(self, message: str) -> None:
        """Close, with this error in place of any replies that were not sent yet."""

    def resume_if_free(self) -> None:
        """Go on, unless the request that was held must still wait."""


ClientT = TypeVar("ClientT", bound=Connection)


@dataclass(slots=True)
class Counts:
    """What INFO reports of the traffic since the start."""

    connections: int = 0
    rejected_connections: int = 0
    commands_per_second: int = 0
    bytes_from_closed: int = 0
    bytes_out: int = 0


class ServerState(Generic[ClientT]):
    """One run of a server. Only its event loop's thread may use this."""

    # The server sets these as it starts, before it accepts a client.
    hot_keys: HotKeys
    port: int
    loop: asyncio.AbstractEventLoop
    keep_house: Callable[[], None]

    def __init__(self, engine: Engine, limits: Limits, password: bytes | None, fsync: str) -> None:
        self.engine = engine
        self.limits = limits
        self.password = password
        self.fsync = fsync
        self.directory: Directory | None = None
        self.backups = Backups()
        self.clients: set[ClientT] = set()
        self.counts = Counts()
        self.run_id = secrets.token_hex(20)
        self.started_at = time.monotonic()
        self.idle_memory = resident_memory() or 0
        self.stopping = asyncio.Event()
        self.saves_on_stop = False
        self.may_hold = False
        """Whether writes must be put to `holds_up` first."""
        self.held: dict[ClientT, None] = {}
        """The clients whose next request waits for a snapshot, longest first."""
        self._holds_all = False
        self._awaiting_commit: dict[ClientT, None] = {}

    def deliver(self, client: ClientT) -> None:
        """Send a client's replies, but not ahead of any write that they may have seen."""
        if self.directory is None:
            client.flush()
            return
        journal = self.directory.journal
        pending = len(journal.pending)
        if not self._awaiting_commit:
            if not (pending or journal.needs_snapshot) or journal.failure is not None:
                client.flush()
                return
            self.loop.call_soon(self.commit)
        self._awaiting_commit[client] = None
        if pending > MAX_PENDING:
            self.commit()
            self.update_holds()

    def commit(self) -> None:
        """Journal the writes of all clients in this turn of the loop with one system call."""
        clients, self._awaiting_commit = self._awaiting_commit, {}
        committed = self.directory is None or self.directory.commit()
        for client in clients:
            if committed:
                client.flush()
            else:
                client.fail("MISCONF the journal failed; unanswered writes may or may not be kept")

    def update_holds(self) -> None:
        """Find out anew whether any write may have to wait."""
        self._holds_all = self.directory is not None and self.directory.is_overdue
        self.may_hold = self._holds_all or self.engine.keyspace.snapshot is not None

    def holds_up(self, command: Command, request: list[bytes]) -> bool:
        """Say whether a write must wait: for room in the journal, or for its keys to be saved."""
        if self._holds_all:
            return True
        capture = self.engine.keyspace.snapshot
        if not isinstance(capture, Capture):
            return False
        if command._has_keys:
            return capture.has_large_values and capture.holds_up(command.keys(request))
        # FLUSHALL would have to save every key first. What a user's command does is not known.
        return command._is_standard or capture.has_large_values

    def release_held(self) -> None:
        """Let the clients go on that need wait no longer."""
        if not self._holds_all:
            for client in list(self.held):
                client.resume_if_free()
