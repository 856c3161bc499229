"""A circuit breaker for calls that have a timeout of their own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from probds.remote._concurrency.runtime import Future

RECHECK = 0.5  # seconds between calls to a server that has stopped answering


@dataclass
class CircuitBreaker:
    """Tripped by the latest call to a server that its caller stopped waiting for."""

    call: Future[Any]
    began: float
    recheck_at: float

    def is_open(self, timeout: float, now: float) -> bool:
        """Whether that call has gone unanswered for longer than a new one would wait.

        Failing at once then spares the caller the wait and keeps late calls from piling up.
        """
        if self.call.done() or now - self.began < timeout:
            return False
        if now < self.recheck_at:
            return True
        self.recheck_at = now + timeout + RECHECK
        return False
