"""What the clients of a running server share, and the group commit of their writes."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from probds.commands.engine import Engine
from probds.hosts.server.hotkeys import HotKeys
from probds.hosts.server.limits import Limits

if TYPE_CHECKING:
    from probds.hosts.server.directory import Directory


class Connection(Protocol):
    """What a group commit needs of a client."""

    def flush(self) -> None:
        """Send the replies so far."""

    def fail(self, message: str) -> None:
        """Close, with this error in place of any replies that were not sent yet."""


ClientT = TypeVar("ClientT", bound=Connection)


class ServerState(Generic[ClientT]):
    """One run of a server. Only its event loop's thread may use this."""

    # The server sets these as it starts, before it accepts a client.
    hot_keys: HotKeys
    port: int
    loop: asyncio.AbstractEventLoop

    def __init__(self, engine: Engine, limits: Limits, password: bytes | None, fsync: str) -> None:
        self.engine = engine
        self.limits = limits
        self.password = password
        self.fsync = fsync
        self.directory: Directory | None = None
        self.clients: set[ClientT] = set()
        self.connections_received = self.commands_processed = 0
        self.started_at = time.monotonic()
        self.stopping = asyncio.Event()
        self._awaiting_commit: dict[ClientT, None] = {}

    def deliver(self, client: ClientT) -> None:
        """Send a client's replies, but not ahead of any write that they may have seen."""
        journal = self.directory and self.directory.journal
        if self._awaiting_commit:
            self._awaiting_commit[client] = None
        elif journal and journal.pending and journal.failure is None:
            self._awaiting_commit[client] = None
            self.loop.call_soon(self.commit)
        else:
            client.flush()

    def commit(self) -> None:
        """Journal the writes of all clients in this turn of the loop with one system call."""
        clients, self._awaiting_commit = self._awaiting_commit, {}
        committed = self.directory is None or self.directory.commit()
        for client in clients:
            if committed:
                client.flush()
            else:
                client.fail("MISCONF the journal failed; unanswered writes may or may not be kept")
