"""What all the objects that use one client share."""

from __future__ import annotations

import weakref
from typing import Any

from probds.remote._breaker import CircuitBreaker
from probds.remote._capabilities import Capabilities
from probds.remote._cleanup import Cleanup
from probds.remote._fork import ProcessLocal
from probds.remote._monitor import Monitor
from probds.remote._pool import PoolQueue
from probds.remote._runtime import Runtime


class ClientState(ProcessLocal):
    """It must not refer to the client, or the client would never be collected."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.capabilities = Capabilities(runtime)
        super().__init__()

    def _reset_process_state(self) -> None:
        self.breakers: dict[str | None, CircuitBreaker] = {}  # by cluster node
        self.monitors: dict[tuple[str | None, float | None], Monitor] = {}  # and by timeout
        self.cleanup = Cleanup(self._runtime)
        self.queue = PoolQueue(self._runtime)


STATES: weakref.WeakKeyDictionary[Any, ClientState] = weakref.WeakKeyDictionary()
