"""Which keys the commands have named most lately.

Counting a key costs a third as much as a short command, so a busy server counts a random sample
of its commands and weighs them to match.
"""

import time
from collections.abc import Callable

from probds.commands.engine import Engine
from probds.topk import TopK

MAX_LISTED = 100
HALF_LIFE = 60
MAX_KEY_SIZE = 256
"""Only this much of a name is kept, which bounds the memory."""
SAMPLES_PER_SECOND = 2000
MIN_PERIOD = 0.04

Clock = Callable[[], float]


class HotKeys:
    """The keys that an engine's commands name most, in `sketch`.

    Counts age by `clock`. Sampling is about real work, so it goes by `timer`.
    """

    def __init__(self, engine: Engine, clock: Clock, timer: Clock = time.monotonic) -> None:
        self.sketch = TopK(MAX_LISTED, half_life=HALF_LIFE, clock=clock)
        self._engine = engine
        self._named = 0
        self._timer, self._since = timer, timer()
        engine.observe_key = self._count

    def adjust_sampling(self) -> None:
        """Fit the sampling to the traffic since the last call."""
        now = self._timer()
        if now - self._since >= MIN_PERIOD:
            rate = self._named / (now - self._since)
            self._engine.observe_one_in = max(1, int(rate / SAMPLES_PER_SECOND))
            self._named, self._since = 0, now

    def _count(self, key: bytes) -> None:
        weight = self._engine.observe_one_in
        self._named += weight
        self.sketch.add(key[:MAX_KEY_SIZE], weight)
