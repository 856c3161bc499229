"""pytest's plugin. It is outside the package, so that probds loads only for a test that asks."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from probds.commands import CommandTable


@dataclass
class Clock:
    """A server's Unix time in seconds. It moves only by `advance`, or when `now` is set."""

    now: float

    def __call__(self) -> float:
        return self.now

    def advance(self, seconds: float | timedelta) -> None:
        """Move it on, or back."""
        self.now += seconds.total_seconds() if isinstance(seconds, timedelta) else seconds


@dataclass(frozen=True)
class RunningServer:
    """Where a test's server listens, and its clock."""

    host: str
    port: int
    clock: Clock

    @property
    def url(self) -> str:
        """For `redis.from_url`."""
        return f"redis://{self.host}:{self.port}"


@pytest.fixture
def probds_table() -> CommandTable:
    """The commands of `probds_server`. Override this fixture to load your own modules."""
    from probds.commands import CommandTable

    return CommandTable()


@pytest.fixture
def probds_server(probds_table: CommandTable) -> Iterator[RunningServer]:
    """An empty Redis-like server, with `url`, `host`, `port` and `clock.advance(seconds)`."""
    from probds.hosts.server import Server

    clock = Clock(int(time.time()))
    with Server(table=probds_table, clock=clock) as server:
        yield RunningServer(server.host, server.port, clock)
