"""State shared between processes, through your own client: redis-py's or valkey-py's.

With an asyncio client, every call that reaches the server is awaited.

The round trips that docstrings give are the usual ones. A first call takes a few more, to learn
which commands the server has.
"""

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
