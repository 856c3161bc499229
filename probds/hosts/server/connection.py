"""One client: its socket, its protocol and its flow control."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import Iterator
from itertools import chain
from typing import cast

from probds._native.resp_reader import ProtocolError, RequestReader, request_size
from probds._native.resp_writer import ReplyWriter
from probds.commands.engine import Session
from probds.commands.replies import CommandError, Reply
from probds.hosts.server.state import ServerState

REPLY_BATCH_SIZE = 256 * 1024
TURN_SECONDS = 0.01
"""After this many bytes of replies, or this long, a client yields to the others."""
HOUSEKEEPING_AFTER = 0.002
"""Seconds of all clients' commands."""
CONNECTION_OVERHEAD = 8 * 1024
OBJECTS_PER_BYTE = 4
"""The memory of a parsed request, at most, for each byte of its `request_size`."""
MAX_UNAUTHENTICATED_BYTES = 16 * 1024
MAX_UNAUTHENTICATED_WORDS = 10
"""What a request may hold before its client has authenticated."""


class Client(Session, asyncio.Protocol):
    """Requests run as they arrive. Their replies wait until the journal has their writes."""

    def __init__(self, server: ServerState[Client]) -> None:
        limits = server.limits
        super().__init__(server.engine, limits.request_size)
        self.server = server
        server.counts.connections += 1
        self.number = server.counts.connections
        self.details = {"name": "", "lib-name": "", "lib-ver": ""}
        self.connected_at = time.monotonic()
        self.replies = ReplyWriter(limits.reply_size)
        self.authenticated = False
        self._requests = RequestReader(MAX_UNAUTHENTICATED_BYTES, MAX_UNAUTHENTICATED_WORDS)
        self.batch_size = min(REPLY_BATCH_SIZE, limits.unread_output)
        self._backlog = False  # complete requests may be waiting in the reader
        self._held: list[bytes] | None = None  # the next request, if it had to wait
        self._write_paused = False  # the client is not reading its replies
        self._closing = False
        if server.password is None:
            self.authenticate()

    def authenticate(self) -> None:
        """Allow every command, and requests of the full size."""
        self.authenticated = True
        self._requests.max_bytes = self.server.limits.request_size
        self._requests.max_words = self.server.limits.arguments

    def address(self, end: str = "peername") -> str:
        """Return host:port of the client's end, or with "sockname" of the server's."""
        host, port, *_ = self.transport.get_extra_info(end) or ("?", 0)
        return f"{host}:{port}"

    @property
    def bytes_in(self) -> int:
        """How much the client has sent."""
        return self._requests.fed

    def buffered_bytes(self) -> int:
        """Return about how much memory this connection takes, with its transaction."""
        own = sys.getsizeof(self._requests) + sys.getsizeof(self.replies) + CONNECTION_OVERHEAD
        words = self._buffered + request_size(self._held or [])
        return own + OBJECTS_PER_BYTE * words + self.transport.get_write_buffer_size()

    def collect(self, replies: Iterator[Reply]) -> Reply:
        """Return a transaction's replies, or an error if they are too large to send.

        It keeps no more than that, since a short transaction can read a large value many times.
        """
        limit = self.server.limits.reply_size
        encoder, kept, size = ReplyWriter(sys.maxsize), [], 0
        for reply in replies:
            if size <= limit:
                kept.append(reply)
                size += encoder.add(reply)
                encoder.discard()
        if size > limit:
            return CommandError(f"ERR the transaction ran, but its replies exceed {limit} bytes")
        return kept

    def commit_and_flush(self) -> None:
        """Commit now and send the replies so far, before a snapshot or the end."""
        self.server.deliver(self)
        self.server.commit()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(self.server.limits.unread_output)
        if len(self.server.clients) < self.server.limits.connections:
            self.server.clients.add(self)
        else:
            self.server.counts.rejected_connections += 1
            self.fail("ERR max number of clients reached")

    def connection_lost(self, exc: Exception | None) -> None:
        self._closing = True
        self.server.clients.discard(self)
        self.server.counts.bytes_from_closed += self.bytes_in
        self.server.held.pop(self, None)
        self.server.backups.drop(self.number)
        self.end_transaction()

    def data_received(self, data: bytes) -> None:
        if not self._closing:
            self._requests.feed(data)
            self._run_requests()

    def eof_received(self) -> bool:
        self.close_after_reply()
        self.server.deliver(self)
        return True

    def pause_writing(self) -> None:
        self._write_paused = True
        self.transport.pause_reading()

    def resume_writing(self) -> None:
        self._write_paused = False
        asyncio.get_running_loop().call_soon(self._resume)

    def close_after_reply(self) -> None:
        """Run no further request, and close once the replies so far are sent."""
        self._closing, self.batch_size = True, -1

    def fail(self, message: str) -> None:
        """Close, with this error in place of any replies that were not sent yet."""
        self.replies.discard()
        self.replies.add(CommandError(message))
        self.close_after_reply()
        self.flush()

    def flush(self) -> None:
        """Send the replies so far, then close or go on to the requests that wait."""
        if self.transport.is_closing():
            return
        if size := len(self.replies):
            self.server.counts.bytes_out += size
            try:
                self.transport.write(self.replies.take())
            except MemoryError:  # the rest of a group commit must still get its replies
                self.transport.abort()
                return
        if self._closing:
            self.transport.close()
        elif self._backlog and not self._write_paused:
            asyncio.get_running_loop().call_soon(self._resume)

    def resume_if_free(self) -> None:
        """Go on, unless the request that was held must still wait."""
        if self._held is None or not self._must_wait(self._held):
            del self.server.held[self]
            self.server.loop.call_soon(self._resume)

    def _resume(self) -> None:
        is_stopped = self._closing or self._write_paused or self in self.server.held
        if not is_stopped and not self.transport.is_closing():
            self._backlog = False
            self.transport.resume_reading()
            self._run_requests()

    def _run_requests(self) -> None:
        server = self.server
        requests = self._until_held() if server.may_hold or self._held else self._requests
        try:
            if self.serve(requests, self.replies, TURN_SECONDS):
                self._backlog = True
                self.transport.pause_reading()
        except ProtocolError as error:
            self.replies.add(CommandError(f"ERR Protocol error: {error}"))
            self.close_after_reply()
        server.deliver(self)
        if server.engine._seconds_serving > HOUSEKEEPING_AFTER:
            server.keep_house()

    def _until_held(self) -> Iterator[list[bytes]]:
        first, self._held = [self._held] if self._held else [], None
        for request in chain(first, self._requests):
            if self._must_wait(request):
                self._held = request
                self.server.held[self] = None
                self.transport.pause_reading()
                return
            yield request

    def _must_wait(self, request: list[bytes]) -> bool:
        table, holds_up = self.engine.table, self.server.holds_up
        try:
            command = table.by_word.get(request[0]) or table.resolve(request)
        except CommandError:
            return False
        if self.queue is None:
            return command.writes and self.authenticated and holds_up(command, request)
        queued = self.queue if command.name == "EXEC" else ()
        return any(holds_up(one, words) for one, words in queued if one.writes)
