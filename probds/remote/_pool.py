"""The queue of calls that wait for one of a client's connections."""

from __future__ import annotations

import contextlib
import math
import random
import time
from collections import OrderedDict

from probds.remote import _errors
from probds.remote._runtime import Future, Runtime

PATIENCE = 10.0  # seconds to wait while no call gets through

_RECHECK = 0.02  # seconds between looks for a connection that other code has given back


class PoolQueue:
    """It holds no permits, only turns to try again, so an interrupted call cannot jam it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._turns: OrderedDict[Future[None], None] = OrderedDict()
        self.served_at = self._used_at = -math.inf

    def was_in_use(self, since: float) -> bool:
        return bool(self._turns) or self._used_at >= since

    def is_worth_joining(self, error: Exception, since: float) -> bool:
        return (
            _errors.is_pool_full(error) and time.monotonic() - max(since, self.served_at) < PATIENCE
        )

    async def wait(self) -> None:
        """Until a call ends. The longer the queue, the less often each looks by itself."""
        turn = self._runtime.future()
        pause = _RECHECK * (1 + len(self._turns) / 20) * random.uniform(0.5, 1)
        try:
            self._turns[turn] = None
            await self._runtime.wait([turn], pause)
        finally:
            self._used_at = time.monotonic()
            self._turns.pop(turn, None)

    def pass_turn(self) -> None:
        if self._turns:
            self._used_at = time.monotonic()
            with contextlib.suppress(KeyError):  # another thread took the last
                self._runtime.settle(self._turns.popitem(last=False)[0])
