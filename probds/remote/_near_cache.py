"""A few of a cache's busiest keys, kept for a moment in this process."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable

from probds.remote._concurrency.fork import ProcessLocal
from probds.remote._entry import CacheEntry
from probds.topk import TopK

_HALF_LIFE = 5  # lifetimes of a copy
_FEWEST_REQUESTS = 8  # with that half-life, about one in each lifetime: fewer would save nothing


class NearCache(ProcessLocal):
    def __init__(self, size: int, ttl_ms: int, clock: Callable[[], float]) -> None:
        self._size, self._ttl_ms = size, ttl_ms
        self._requests = TopK(size, half_life=_HALF_LIFE * ttl_ms / 1000, clock=clock)
        self._copies: OrderedDict[bytes, tuple[int, CacheEntry]] = OrderedDict()  # oldest first
        self._hottest: set[object] = set()
        self._rank_at = 0
        self.version = 0  # rises with each invalidation
        super().__init__()

    def _reset_process_state(self) -> None:
        self._changing = threading.Lock()

    def get(self, item: bytes, now: int) -> CacheEntry | None:
        """Count a request, and return the copy if there is a live one."""
        self._requests.add(item)
        expires, entry = self._copies.get(item, (0, None))
        return entry if now < expires else None

    def offer(self, item: bytes, entry: CacheEntry, asked_at: int, version: int) -> None:
        """Keep what a read found if the key is hot, unless anything was invalidated during it."""
        if self._requests.bounds(item)[0] < _FEWEST_REQUESTS:
            return
        with self._changing:
            if asked_at >= self._rank_at:  # ranking takes a millisecond, so not on every request
                self._hottest = {key for key, _ in self._requests.top()}
                self._rank_at = asked_at + self._ttl_ms
            has_room = len(self._copies) < self._size or item in self._copies
            if version != self.version or not (has_room or item in self._hottest):
                return
            self._copies[item] = min(asked_at + self._ttl_ms, entry.fresh_until), entry
            self._copies.move_to_end(item)
            while len(self._copies) > self._size:
                del self._copies[next(key for key in self._copies if key not in self._hottest)]

    def forget(self, item: bytes) -> None:
        with self._changing:
            self.version += 1
            self._copies.pop(item, None)
