"""The queue of calls that wait for one of a client's connections."""

from __future__ import annotations

import contextlib
import math
import random
import time
from collections import OrderedDict

from probds.remote import _errors
from probds.remote._concurrency.runtime import Future, Runtime

POOL_TIMEOUT = 10.0  # seconds to wait while no call gets through

_POLL_INTERVAL = 0.02  # seconds between looks for a connection that other code has given back


class PoolQueue:
    """It holds no permits and only wakes calls to retry, so an interrupted call cannot jam it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._waiters: OrderedDict[Future[None], None] = OrderedDict()
        self.served_at = self._used_at = -math.inf

    def was_in_use(self, since: float) -> bool:
        return bool(self._waiters) or self._used_at >= since

    def should_wait(self, error: Exception, since: float) -> bool:
        stalled_for = time.monotonic() - max(since, self.served_at)
        return _errors.is_pool_full(error) and stalled_for < POOL_TIMEOUT

    async def wait(self) -> None:
        """Until a call ends. The longer the queue, the less often each looks by itself."""
        waiter = self._runtime.future()
        pause = _POLL_INTERVAL * (1 + len(self._waiters) / 20) * random.uniform(0.5, 1)
        try:
            self._waiters[waiter] = None
            await self._runtime.wait([waiter], pause)
        finally:
            self._used_at = time.monotonic()
            self._waiters.pop(waiter, None)

    def wake_next(self) -> None:
        if self._waiters:
            self._used_at = time.monotonic()
            with contextlib.suppress(KeyError):  # another thread took the last
                self._runtime.settle(self._waiters.popitem(last=False)[0])
