"""Awaiting a client without losing a cancellation.

Clients send inside `asyncio.wait_for`, which before Python 3.12 drops a cancellation that comes as
its work ends. A caller that waits for a lock or a limit would then go on trying for ever.
"""

import asyncio
import sys
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")

if sys.version_info >= (3, 11):

    async def cancellable(call: Awaitable[T]) -> T:
        task = asyncio.current_task()
        assert task
        requests = task.cancelling()
        try:
            reply = await call
        except Exception:
            if task.cancelling() <= requests:
                raise
        else:
            if task.cancelling() <= requests:
                return reply
        await asyncio.sleep(0)  # anyio cancels again here, with the error that its scope expects
        raise asyncio.CancelledError

else:

    async def cancellable(call: Awaitable[T]) -> T:
        """A task here does not count its cancellations, so the call runs in another one."""
        task = asyncio.ensure_future(call)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)  # an undo must come after it
            raise
