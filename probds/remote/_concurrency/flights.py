"""Single flight: work under way in this process, which others join instead of repeating."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Generic

from probds.remote._concurrency.fork import ProcessLocal
from probds.remote._concurrency.runtime import Future, Runtime, T


class Flights(ProcessLocal, Generic[T]):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        super().__init__()

    def _reset_process_state(self) -> None:
        self.running: dict[Hashable, Future[T]] = {}

    def finish(self, name: Hashable, flight: Future[T], outcome: T) -> T:
        """Give those who joined the outcome, and return it."""
        self.forget(name, flight)
        self._runtime.settle(flight, outcome)
        return outcome

    def forget(self, name: Hashable, flight: Future[T]) -> None:
        """Let nobody else join. A later flight of the same name stays."""
        if self.running.get(name) is flight:
            self.running.pop(name, None)
