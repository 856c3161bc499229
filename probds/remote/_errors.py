"""The errors of redis-py and of valkey-py, which have the same names but share no class."""

from __future__ import annotations

import errno
import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from probds.remote._concurrency.runtime import T

PACKAGES = [name for name in ("redis", "valkey") if find_spec(name)]
if not PACKAGES:
    raise ModuleNotFoundError(
        "probds.remote needs redis-py or valkey-py: pip install redis hiredis"
    )


def named(*names: str) -> tuple[type[Exception], ...]:
    """The classes of every installed client, by their names in redis-py."""
    return tuple(
        getattr(import_module(f"{package}.exceptions"), name.replace("Redis", package.title()))
        for name in names
        for package in PACKAGES
    )


# What this package raises by itself is caught as an error of either client.
if TYPE_CHECKING:
    from redis.exceptions import ConnectionError as ConnectionError
    from redis.exceptions import LockNotOwnedError as LockNotOwnedError
    from redis.exceptions import RedisError as RedisError
    from redis.exceptions import ResponseError as ResponseError
    from redis.exceptions import TimeoutError as TimeoutError
    from redis.exceptions import WatchError as WatchError
else:

    def _combined(name: str) -> type[Exception]:
        bases = named(name)
        return bases[0] if len(bases) == 1 else type(name, bases, {"__module__": __name__})

    ConnectionError = _combined("ConnectionError")
    LockNotOwnedError = _combined("LockNotOwnedError")
    RedisError = _combined("RedisError")
    ResponseError = _combined("ResponseError")
    TimeoutError = _combined("TimeoutError")
    WatchError = _combined("WatchError")

CLIENT_ERRORS = named("RedisError", "RedisClusterException")
# Some versions of redis-py open a file to make a connection.
SEND_ERRORS: tuple[type[Exception], ...] = (*CLIENT_ERRORS, OSError)
NO_SCRIPT = named("NoScriptError")
REPLY_ERRORS = named("ResponseError")
TIMEOUTS = named("TimeoutError")
WATCH_ERRORS = named("WatchError")

_AUTH_ERRORS = named("AuthenticationError", "AuthorizationError")
_POOL_FULL = named("MaxConnectionsError")
_UNAVAILABLE = named(
    "BusyLoadingError", "ClusterDownError", "OutOfMemoryError", "ReadOnlyError", "TryAgainError"
)
_UNANSWERED = named("ConnectionError", "TimeoutError", "ClusterError", "RedisClusterException")
_NO_CONNECTION = "Too many connections", "No connection available", os.strerror(errno.EMFILE)


def unwrap(outcome: T | Exception) -> T:
    """Raise an error that was passed around as a value, and return anything else."""
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def no_answer(timeout: float) -> Exception:
    return TimeoutError(f"the server did not answer within {timeout:g} s")


def is_auth_error(error: BaseException | None) -> bool:
    """Whether a password was refused, which a cluster client or a Sentinel wraps."""
    return error is not None and (
        isinstance(error, _AUTH_ERRORS)
        or "AuthenticationError(" in str(error)
        or is_auth_error(error.__cause__)
    )


def is_unavailable(error: BaseException) -> bool:
    """Whether the server itself said that it cannot serve just now."""
    signs = "BUSY ", "CLUSTERDOWN ", "MISCONF ", "NOREPLICAS "
    return isinstance(error, _UNAVAILABLE) or (
        isinstance(error, REPLY_ERRORS) and str(error).startswith(signs)
    )


def is_unanswered(error: BaseException) -> bool:
    """Whether no reply came. The command may have run, and the fault may be on this side."""
    return isinstance(error, _UNANSWERED) and not is_auth_error(error) and not is_unavailable(error)


def is_temporary(error: BaseException) -> bool:
    return is_unavailable(error) or is_unanswered(error)


def is_pool_full(error: BaseException) -> bool:
    """Whether this process has all the connections that it may have."""
    if not isinstance(error, OSError) and not is_unanswered(error):
        return False
    return isinstance(error, _POOL_FULL) or any(sign in str(error) for sign in _NO_CONNECTION)


def is_unsupported(error: BaseException) -> bool:
    """Whether the server lacks the command or this user may not run it."""
    signs = (
        "unknown command",
        "doesn't exist in Redis commands",
        "doesn't exist in Valkey commands",
        "no permissions to run",
        "global 'struct'",  # fakeredis's Lua lacks this library, and has two ways to say so
        "global variable 'struct'",
    )
    return isinstance(error, CLIENT_ERRORS) and any(sign in str(error) for sign in signs)
