"""State shared between processes, through your own redis-py client, blocking or asyncio.

With a `redis.asyncio` client, every call that reaches the server is awaited.
"""

from importlib.util import find_spec as _find_spec

if _find_spec("redis") is None:
    raise ModuleNotFoundError("probds.remote needs redis-py: pip install redis hiredis")

from probds.remote.bloom import FilterUnavailable, RedisBloomFilter
from probds.remote.cache import CacheGuard
from probds.remote.limiter import RedisLimiter
from probds.remote.lock import Lock, LockNotHeld, NoQuorum, Redlock
from probds.remote.transfer import pull, push

__all__ = [
    "CacheGuard",
    "FilterUnavailable",
    "Lock",
    "LockNotHeld",
    "NoQuorum",
    "RedisBloomFilter",
    "RedisLimiter",
    "Redlock",
    "pull",
    "push",
]
