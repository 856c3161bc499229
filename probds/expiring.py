"""A filter whose items leave by themselves."""

from __future__ import annotations

import math
import struct
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from probds._filter_tables import TableFilter, as_bools, checked_settings, saved_tables
from probds._native.calls import direct_calls
from probds._native.expiring import ExpiringFilterBase, reading_of
from probds.rates import Seconds, seconds
from probds.storage import Section

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from typing_extensions import Self

    from probds._types import Batch

_Timing = tuple[Callable[[], float] | None, float, float]

_MIN_TTL = 1e-6
_SETTINGS = struct.Struct("<Qdd?")  # capacity, error rate, ttl, refresh
# The age of the newest generation, the wall clock's time then, and a server's `behind_since`.
_TIMES = struct.Struct("<ddd")


def _checked_ttl(ttl: Seconds) -> float:
    if not _MIN_TTL <= (length := seconds(ttl, "ttl")) < math.inf:
        raise ValueError(f"ttl must be at least a microsecond and finite, not {length} seconds")
    return length


@direct_calls
class ExpiringFilter(ExpiringFilterBase, TableFilter, kind=11):
    """A filter that finds an item for at least `ttl` after its add, and not after 1.25 `ttl`.

    `ttl` is in seconds, or a timedelta. With `refresh`, every add starts an item's time again;
    without it, only one that returns True does. `capacity` is the distinct items in one `ttl`.
    Past it the filter grows, so at every moment an absent item is found with probability at most
    `error_rate`.

    >>> now = 0
    >>> recent = ExpiringFilter(1000, ttl=60, clock=lambda: now)
    >>> recent.add("disk full"), recent.add("disk full")
    (True, False)
    >>> now = 75
    >>> "disk full" in recent
    False
    """

    __slots__ = ("__weakref__",)

    def __init__(
        self,
        capacity: int,
        error_rate: float = 0.01,
        *,
        ttl: Seconds,
        refresh: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        capacity, error_rate = checked_settings(capacity, error_rate)
        ttl = _checked_ttl(ttl)
        self._set_up(capacity, error_rate, ttl, refresh, clock, reading_of(clock), math.inf)

    def add_many(self, batch: Batch, /) -> NDArray[np.bool_]:
        """Add the items in order, and return what `add` would have for each. O(n).

        >>> ExpiringFilter(1000, ttl=60).add_many(["a", "b", "a"]).tolist()
        [True, True, False]
        """
        return as_bools(self._added(batch))

    def copy(self, *, clock: Callable[[], float] | None = None) -> Self:
        """Return an independent copy, on the same clock or carrying on from now on another.

        A clock is not saved, so this is how a loaded filter gets one other than time.monotonic.
        O(nbytes).
        """
        twin = type(self).__new__(type(self))
        twin._copy_from(self, self._clock if clock is None else clock)
        return self._with_attributes(twin)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ExpiringFilter):
            return NotImplemented
        if self is other:
            return True
        is_alike = self._settings() == other._settings() and self.count() == other.count()
        return is_alike and self._has_slots_of(other)

    def _settings(self) -> bytes:
        return _SETTINGS.pack(self.capacity, self.error_rate, self.ttl, self.refresh)

    def _describe(self) -> dict[str, object]:
        return {
            "count": self.count(),
            "capacity": self.capacity,
            "error rate": f"{self.error_rate:g}",
            "ttl": f"{self.ttl:.15g} s",
            "refresh": "yes" if self.refresh else "no",
            "tables": self._table_count,
        }

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} count={self.count()} capacity={self.capacity} "
            f"error_rate={self.error_rate} ttl={self.ttl} refresh={self.refresh}>"
        )

    def _sections(self, *times: float) -> list[Section]:
        """The filter must not change while they are in use: an eviction moves an item."""
        return [self._settings() + _TIMES.pack(*times), *self._table_sections()]

    def _dump(self) -> Sequence[Section]:
        still, wall_time = ExpiringFilter.__new__(ExpiringFilter), time.time()
        now = still._copy_from(self, self._clock)
        began, _ = still._times
        return still._sections(max(0.0, now - began), wall_time, math.inf)

    @staticmethod
    def _resumed(age: float, wall_time: float, behind_since: float) -> _Timing:
        """Return a loaded filter's clock, and its `_times` on that clock."""
        # A monotonic clock means nothing after a restart, so the wall clock says how long it took.
        age += max(0.0, time.time() - wall_time)
        return time.monotonic, time.monotonic() - age, math.inf

    @classmethod
    def _restore(cls, sections: Sequence[Section]) -> Self:
        first, *tables = sections
        capacity, error_rate, ttl, refresh = _SETTINGS.unpack_from(first)
        age, wall_time, behind_since = _TIMES.unpack(bytes(first)[_SETTINGS.size :])
        is_in_range = 0 <= age <= _checked_ttl(ttl) and behind_since > -math.inf
        if not (is_in_range and math.isfinite(wall_time - age)):
            raise ValueError("its times are damaged")
        capacity, error_rate = checked_settings(capacity, error_rate)
        timing = cls._resumed(age, wall_time, behind_since)
        recent = cls.__new__(cls)
        recent._set_up(capacity, error_rate, ttl, refresh, *timing, saved_tables(tables))
        return recent
