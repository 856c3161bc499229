"""Compare-and-set on one key: by a script, or else by the server's own conditional commands."""

from __future__ import annotations

from probds.remote._client.link import Link
from probds.remote._client.script import Script

_REPLACE_IF = Script("""
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], unpack(ARGV, 2))
return 1
""")
_DELETE_IF = Script("""
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('DEL', KEYS[1])
""")


async def replace_if(
    link: Link, key: bytes, expected: bytes | None, value: bytes, ttl_ms: int | None = None
) -> bool:
    """Compare and set. `expected` is None for a key that must not exist.

    Finding `value` there counts as having set it, since the command may have been sent twice.
    """
    expiry = () if ttl_ms is None else ("PX", ttl_ms)
    if expected is None:
        is_set = await link.call("SET", key, value, "NX", *expiry)
    else:
        strategies = {
            "EVALSHA": lambda: link.run(_REPLACE_IF, [key], expected, value, *expiry),
            "SET IFEQ": lambda: link.call("SET", key, value, "IFEQ", expected, *expiry),
        }
        is_set = await link.state.capabilities.first_supported(strategies)
    return bool(is_set or (value != expected and await link.call("GET", key) == value))


async def delete_if(link: Link, key: bytes, expected: bytes) -> bool:
    """False may also mean that the command was sent twice."""
    strategies = {
        "EVALSHA": lambda: link.run(_DELETE_IF, [key], expected),
        "DELEX": lambda: link.call("DELEX", key, "IFEQ", expected),
    }
    return bool(await link.state.capabilities.first_supported(strategies))
