"""A blocking caller's sleep, which another thread can end."""

import threading
from contextlib import suppress

LONGEST_SLEEP = 86_400.0  # seconds; a lock refuses very long timeouts


class Wakeup:
    """A bare lock, on which a wake-up that comes early ends the next sleep.

    Ctrl-C can leave an Event's inner lock held for good. On older Pythons, a SimpleQueue's `get`
    hangs if its time runs out as it begins.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.lock.acquire()

    def wake(self) -> None:
        with suppress(RuntimeError):  # it has yet to see the last one
            self.lock.release()

    def sleep(self, seconds: float) -> None:
        """Return when woken or after so long, and after a day at the latest."""
        self.lock.acquire(timeout=min(seconds, LONGEST_SLEEP))
