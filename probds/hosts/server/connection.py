"""One client: its socket, its protocol and its flow control."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import Iterator
from typing import cast

from probds._native.resp_reader import ProtocolError, RequestReader
from probds._native.resp_writer import ReplyWriter
from probds.commands.engine import Session
from probds.commands.replies import CommandError, Reply
from probds.hosts.server.state import ServerState

REPLY_BATCH_SIZE = 256 * 1024
"""Bytes of replies after which a client yields to the others."""
MAX_UNAUTHENTICATED_BYTES = 16 * 1024
MAX_UNAUTHENTICATED_WORDS = 10
"""What a request may hold before its client has authenticated."""


class Client(Session, asyncio.Protocol):
    """Requests run as they arrive. Their replies wait until the journal has their writes."""

    def __init__(self, server: ServerState[Client]) -> None:
        limits = server.limits
        super().__init__(server.engine, limits.request_size)
        self.server = server
        server.connections_received += 1
        self.number = server.connections_received
        self.details = {"name": "", "lib-name": "", "lib-ver": ""}
        self.connected_at = time.monotonic()
        self.replies = ReplyWriter(limits.reply_size)
        self.authenticated = False
        self._requests = RequestReader(MAX_UNAUTHENTICATED_BYTES, MAX_UNAUTHENTICATED_WORDS)
        self._batch_size = min(REPLY_BATCH_SIZE, limits.unread_output)
        self._backlog = False  # complete requests may be waiting in the reader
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
                encoder.take()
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
            self.fail("ERR max number of clients reached")

    def connection_lost(self, exc: Exception | None) -> None:
        self._closing = True
        self.server.clients.discard(self)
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
        self._closing, self._batch_size = True, -1

    def fail(self, message: str) -> None:
        """Close, with this error in place of any replies that were not sent yet."""
        self.replies.take()
        self.replies.add(CommandError(message))
        self.close_after_reply()
        self.flush()

    def flush(self) -> None:
        """Send the replies so far, then close or go on to the requests that wait."""
        if self.transport.is_closing():
            return
        if self.replies:
            self.transport.write(self.replies.take())
        if self._closing:
            self.transport.close()
        elif self._backlog and not self._write_paused:
            asyncio.get_running_loop().call_soon(self._resume)

    def _resume(self) -> None:
        if not self._closing and not self._write_paused and not self.transport.is_closing():
            self._backlog = False
            self.transport.resume_reading()
            self._run_requests()

    def _run_requests(self) -> None:
        dispatch, add = self.dispatch, self.replies.add
        count = 0
        try:
            for request in self._requests:
                count += 1
                if add(dispatch(request)) > self._batch_size:
                    self._backlog = True
                    self.transport.pause_reading()
                    break
        except ProtocolError as error:
            add(CommandError(f"ERR Protocol error: {error}"))
            self.close_after_reply()
        self.server.commands_processed += count
        self.server.deliver(self)
