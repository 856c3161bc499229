"""A storage for the `limits` package, and so for Flask-Limiter and slowapi. Importing it is enough.

    "probds://"                      counts in this process
    "probds:///var/lib/app/limits"   counts in a file, for all the processes of this machine

Each also has an "async+" twin. A file takes the options `max_size` and `mode`, as a SharedLimiter
does, in the URL's query or as keywords.
"""

from __future__ import annotations

import re
import sys
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote, urlsplit

from probds._native.counters import FIXED_WINDOW, MOVING_WINDOW, SLIDING_COUNTER, Counters

try:
    from limits import aio, errors, storage
except ModuleNotFoundError as error:
    error.msg += "; probds.limits_storage needs the extra: pip install 'probds[limits]'"
    raise

if TYPE_CHECKING:
    from probds.shared._counters import LimitsStorageFile

__all__: list[str] = []

_OPTION_BASES = {"max_size": 10, "mode": 8}


def _open(url: str, options: dict[str, Any]) -> Counters | LimitsStorageFile:
    if sys.platform == "win32":  # as f"probds://{path}" comes out
        url = re.sub(r"://(?=[A-Za-z]:[/\\])", ":///", url, count=1)
    parts = urlsplit(url)
    path, settings = unquote(parts.path), {**dict(parse_qsl(parts.query, True)), **options}
    if parts.netloc or parts.fragment or path[:1] not in ("", "/"):
        raise ValueError(
            'write "probds://" for this process alone, or three slashes and an absolute path, '
            'as in "probds:///var/lib/app/limits"'
        )
    for name, value in settings.items():
        if name not in _OPTION_BASES or not path:
            raise ValueError(f"there is no option {name!r}; a file's are max_size and mode")
        if isinstance(value, str):
            try:
                settings[name] = int(value, _OPTION_BASES[name])
            except ValueError:
                raise ValueError(
                    f"{name} must be a number, as in ?mode=660&max_size=1000000, not {value!r}"
                ) from None
    if not path:
        return Counters()
    from probds.shared._counters import LimitsStorageFile

    if sys.platform == "win32" and re.match("/[A-Za-z]:", path):  # as in file:///C:/limits
        path = path[1:]
    return LimitsStorageFile(path, **settings)


class _Storage(storage.Storage, storage.MovingWindowSupport, storage.SlidingWindowCounterSupport):
    STORAGE_SCHEME = ["probds"]  # noqa: RUF012  (the base class declares it so)

    def __init__(
        self, uri: str = "probds://", wrap_exceptions: bool = False, **options: Any
    ) -> None:
        super().__init__(uri, wrap_exceptions=wrap_exceptions)
        try:
            self._counters = _open(uri, options)
        except (OSError, TypeError, ValueError) as error:
            raise errors.ConfigurationError(f"cannot use {uri!r}: {error}") from error

    @property
    def base_exceptions(self) -> tuple[type[Exception], ...]:
        return OSError, ValueError

    def incr(self, key: str, expiry: int, amount: int = 1) -> int:
        return self._counters.ask(FIXED_WINDOW, key, 0, expiry, amount)[1]

    def get(self, key: str) -> int:
        return self._counters.ask(FIXED_WINDOW, key, 0, 1, 0)[1]

    def get_expiry(self, key: str) -> float:
        return self._counters.ask(FIXED_WINDOW, key, 0, 1, 0)[3]

    def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        return self._counters.ask(MOVING_WINDOW, key, limit, expiry, amount)[0]

    def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        _, count, _, start = self._counters.ask(MOVING_WINDOW, key, 0, expiry, 0)
        return start, count

    def acquire_sliding_window_entry(
        self, key: str, limit: int, expiry: int, amount: int = 1
    ) -> bool:
        return self._counters.ask(SLIDING_COUNTER, key, limit, expiry, amount)[0]

    def get_sliding_window(self, key: str, expiry: int) -> tuple[int, float, int, float]:
        _, current, previous, now = self._counters.ask(SLIDING_COUNTER, key, 0, expiry, 0)
        overlap = (1 - (now - expiry) / expiry % 1) * expiry if previous else 0.0
        return previous, overlap, current, (1 - now / expiry % 1) * expiry + expiry

    def clear(self, key: str) -> None:
        self._counters.forget(key)

    def clear_sliding_window(self, key: str, expiry: int) -> None:
        self._counters.forget(key)

    def check(self) -> bool:
        try:
            self._counters.ask(FIXED_WINDOW, "", 0, 1, 0)
        except self.base_exceptions:
            return False
        return True

    def reset(self) -> int:
        count = self._counters.key_count
        self._counters.clear()
        return count


class _AsyncStorage(
    aio.storage.Storage, aio.storage.MovingWindowSupport, aio.storage.SlidingWindowCounterSupport
):
    """A call takes under a microsecond, so it runs on the event loop."""

    STORAGE_SCHEME = ["async+probds"]  # noqa: RUF012

    def __init__(
        self, uri: str = "probds://", wrap_exceptions: bool = False, **options: Any
    ) -> None:
        super().__init__(uri, wrap_exceptions=wrap_exceptions)
        self._blocking = _Storage(uri, **options)

    @property
    def base_exceptions(self) -> tuple[type[Exception], ...]:
        return self._blocking.base_exceptions

    async def incr(self, key: str, expiry: int, amount: int = 1) -> int:
        return self._blocking.incr(key, expiry, amount)

    async def get(self, key: str) -> int:
        return self._blocking.get(key)

    async def get_expiry(self, key: str) -> float:
        return self._blocking.get_expiry(key)

    async def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        return self._blocking.acquire_entry(key, limit, expiry, amount)

    async def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        return self._blocking.get_moving_window(key, limit, expiry)

    async def acquire_sliding_window_entry(
        self, key: str, limit: int, expiry: int, amount: int = 1
    ) -> bool:
        return self._blocking.acquire_sliding_window_entry(key, limit, expiry, amount)

    async def get_sliding_window(self, key: str, expiry: int) -> tuple[int, float, int, float]:
        return self._blocking.get_sliding_window(key, expiry)

    async def clear(self, key: str) -> None:
        self._blocking.clear(key)

    async def clear_sliding_window(self, key: str, expiry: int) -> None:
        self._blocking.clear(key)

    async def check(self) -> bool:
        return self._blocking.check()

    async def reset(self) -> int:
        return self._blocking.reset()
