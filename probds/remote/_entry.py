"""What a CacheGuard keeps under a key.

Bytes  "1 <claim> <fresh until> <usable until> <leased until> <v|n>\\n<value>". The 1 is the format.
       Times are Unix milliseconds. "n" records that the loader found nothing.
Claim  A random token, or "-". Whoever loads writes one first, and may store the result only while
       it is there. Deleting the key therefore cancels every load under way. Its first 16 digits
       name the load, and any after them the caller that holds the lease.
"""

from __future__ import annotations

import re
import secrets
from typing import NamedTuple

_HEADER = re.compile(rb"1 (-|[0-9a-f]+) (\d{1,18}) (\d{1,18}) (\d{1,18}) ([vn])\n")
_UNCLAIMED = b"-"


class CacheEntry(NamedTuple):
    payload: bytes | None = None
    fresh_until: int = 0
    usable_until: int = 0
    leased_until: int = 0  # until then, nobody else starts to load
    claim: bytes = _UNCLAIMED

    @classmethod
    def parse(cls, data: bytes) -> CacheEntry | None:
        if not (header := _HEADER.match(data)):
            return None
        claim, fresh, usable, leased, kind = header.groups()
        payload = data[header.end() :] if kind == b"v" else None
        return cls(payload, int(fresh), int(usable), int(leased), claim)

    def to_bytes(self) -> bytes:
        times = self.fresh_until, self.usable_until, self.leased_until
        kind = b"n" if self.payload is None else b"v"
        return b"1 %b %d %d %d %b\n%b" % (self.claim, *times, kind, self.payload or b"")

    def leased(self, until: int) -> CacheEntry:
        """Taking over from a slow loader keeps its load, so whichever finishes first can store.

        With a new load each time, a loader slower than the lease would never fill the cache.
        """
        load = secrets.token_hex(8).encode() if self.claim == _UNCLAIMED else self.load
        return self._replace(leased_until=until, claim=load + secrets.token_hex(4).encode())

    @property
    def load(self) -> bytes:
        return self.claim[:16]
