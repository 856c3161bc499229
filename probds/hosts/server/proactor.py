"""Clients on Windows' event loop, the proactor."""

from __future__ import annotations

import asyncio
import socket
from functools import partial

from probds.hosts.server.connection import Client
from probds.hosts.server.state import ServerState

RETRY_SECONDS = 0.01


class ProactorClient(Client):
    def data_received(self, data: bytes) -> None:
        super().data_received(bytes(data))  # it may be a bytearray


async def accept_all(listener: socket.socket, state: ServerState[Client]) -> None:
    """asyncio's own server closes its listener for good if a client hangs up while it accepts."""
    listener.setblocking(False)
    while True:
        try:
            connection, _ = await state.loop.sock_accept(listener)
            await state.loop.connect_accepted_socket(partial(ProactorClient, state), connection)
        except OSError:
            await asyncio.sleep(RETRY_SECONDS)
