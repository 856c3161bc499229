"""What all the objects that use one client share."""

from __future__ import annotations

import weakref
from typing import Any

from probds.remote._client.breaker import CircuitBreaker
from probds.remote._client.capabilities import Capabilities
from probds.remote._client.cleanup import Cleanup
from probds.remote._client.monitor import Monitor
from probds.remote._client.pool import PoolQueue
from probds.remote._concurrency.fork import ProcessLocal
from probds.remote._concurrency.runtime import Runtime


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
