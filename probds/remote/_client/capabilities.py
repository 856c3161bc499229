"""Which commands a server has: scripts, RL.*, BF.*.

What it lacks is learned from its refusal, which needs no permission and no extra round trip.
"""

from __future__ import annotations

from collections.abc import Mapping

from probds.remote import _errors
from probds.remote._concurrency.fork import ProcessLocal
from probds.remote._concurrency.runtime import Future, Runtime, T, Work

_FIRST_TRY_TIMEOUT = 2.0


class Capabilities(ProcessLocal):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._unsupported: set[str] = set()
        super().__init__()

    def _reset_process_state(self) -> None:
        self._first_tries: dict[tuple[str, ...], Future[None]] = {}

    async def first_supported(self, strategies: Mapping[str, Work[T]]) -> T:
        """Run the first strategy that the server allows; each is named by the command it needs.

        Those that failed before are tried last, so a failover to another kind of server heals.
        """
        # A refusal can cost a cluster client a whole COMMAND reply, so a burst lets one go first.
        mine = self._runtime.future()
        try:
            first = self._first_tries.setdefault(tuple(strategies), mine)
            if first is not mine and not first.done():
                await self._runtime.wait([first], _FIRST_TRY_TIMEOUT)
                self._runtime.settle(first)  # if it hangs, nobody else waits for it
            return await self._first_of(strategies)
        finally:
            self._runtime.settle(mine)

    async def _first_of(self, strategies: Mapping[str, Work[T]]) -> T:
        for command in sorted(strategies, key=self._unsupported.__contains__):
            try:
                result = await strategies[command]()
            except _errors.CLIENT_ERRORS as error:
                if not _errors.is_unsupported(error):
                    raise
                self._unsupported.add(command)
                refusal = error
            else:
                self._unsupported.discard(command)
                return result
        raise _errors.ResponseError(
            f"the server must allow {' or '.join(strategies)}, but said: {refusal}"
        ) from refusal
