"""One generation of a remote filter: its size, and the keys that hold it.

Keys   "<name>:<generation id>:<shard>". An item's shard is mmh3.hash128(item) % shards.
bf     A shard is the server's own filter, made by BF.RESERVE.
bits   For servers without BF.*, a shard is a string of bits. Probe i, from 0, is bit
       1 + mmh3.hash128(item, 1000 + i) % bits. Bit 0 is set when the shard is made, so one that
       was evicted, and then made again by a write, is not taken for an empty one.
"""

from __future__ import annotations

import math
import secrets
from typing import NamedTuple

from probds.remote._client.link import Encodable, Link
from probds.remote._errors import REPLY_ERRORS

_SHARD_BYTES = 4_150_000  # with its margin, under 4 MiB: jemalloc would round more up to 5
_LARGEST_SHARD_BYTES = 512 << 20  # Redis's limit for a string
MAX_SHARDS = 65536
_MIN_SHARDS = 16  # a smaller filter is still split this far, to reach every node of a cluster
_MIN_ITEMS = 1000  # of a shard; below that, uneven loads waste memory


class Generation(NamedTuple):
    id: str
    capacity: int
    error_rate: float
    shards: int
    bits: int
    probes: int
    storage: str = "bits"

    @classmethod
    def plan(cls, capacity: int, error_rate: float, shards: int | None) -> Generation:
        probes = max(round(-math.log2(error_rate)), 1)
        bits_per_item = -probes / math.log1p(-(error_rate ** (1 / probes)))
        if shards is None:
            by_size = math.ceil(capacity * bits_per_item / 8 / _SHARD_BYTES)
            shards = min(max(by_size, min(capacity // _MIN_ITEMS, _MIN_SHARDS), 1), MAX_SHARDS)
        bits = math.ceil(_fullest(capacity, shards) * bits_per_item)
        if bits >= 8 * _LARGEST_SHARD_BYTES:
            raise ValueError(
                f"a capacity of {capacity:,} in {shards:,} shards needs keys of over 512 MB; "
                "use more shards or less capacity"
            )
        return cls(secrets.token_hex(4), capacity, error_rate, shards, bits, probes)

    def with_new_id(self) -> Generation:
        return self._replace(id=secrets.token_hex(4))

    def key(self, name: bytes, shard: int) -> bytes:
        return b"%b:%b:%d" % (name, self.id.encode(), shard)

    def all_keys(self, name: bytes) -> list[bytes]:
        return [self.key(name, shard) for shard in range(self.shards)]

    async def allocate(self, link: Link, name: bytes) -> Generation:
        """Make the shards, in the storage that the server has. One at a time, not to block it."""
        share = _fullest(self.capacity, self.shards)

        async def make(storage: str, command: str, *arguments: Encodable) -> Generation:
            for key in self.all_keys(name):
                try:
                    await link.call(command, key, *arguments)
                except REPLY_ERRORS as error:
                    if "item exists" not in str(error):  # the command was sent twice
                        raise
            return self._replace(storage=storage)

        both_ends = "SET", "u1", self.bits, 0, "SET", "u1", 0, 1
        return await link.state.capabilities.first_supported(
            {
                "BF.RESERVE": lambda: make("bf", "BF.RESERVE", self.error_rate, share),
                "BITFIELD": lambda: make("bits", "BITFIELD", *both_ends),
            }
        )

    async def drop(self, link: Link, name: bytes) -> None:
        await link.pipeline(*(("UNLINK", key) for key in self.all_keys(name)))

    async def item_count(self, link: Link, name: bytes) -> int:
        command = "BF.CARD" if self.storage == "bf" else "BITCOUNT"
        counts: list[int] = [await link.call(command, key) for key in self.all_keys(name)]
        if self.storage == "bf":
            return sum(counts)
        fills = (min(max(ones - 1, 0), self.bits - 1) / self.bits for ones in counts)
        return round(-self.bits / self.probes * sum(math.log1p(-fill) for fill in fills))


def _fullest(capacity: int, shards: int) -> int:
    """Items in a shard that is three standard deviations over its share."""
    share = capacity / shards
    return math.ceil(share + 3 * math.sqrt(share))
