"""The ways to ask one shard about some items. On a bit string, all leave the same bytes.

A client spends longer on each argument than the server does on a bit, so only a few items are
spelt out as BITFIELD. More go to a script as one argument, and many as a whole string to OR in.

Each request is atomic. Its script fails before it changes the shard or not at all, so the items of
a refused one can be sent another way, and get the answers that they would have had.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from probds._native.bit_strings import bit_string, found_in_string, packed_offsets
from probds.remote._client.link import Argv
from probds.remote._errors import unwrap
from probds.remote._keys import sibling
from probds.remote._shards import Generation

# Redis reuses the objects for a call's first 32 arguments, and seven fields fit in those.
_FIELDS_PER_CALL = 7
_PROBE = """
local call, read, key, offsets, old = redis.call, struct.unpack, KEYS[1], ARGV[1], {{}}
if call('BITFIELD_RO', key, 'GET', 'u1', '0')[1] == 0 then return '' end
for at = 1, #offsets, 28 do
  local a, b, c, d, e, f, g = read('<I4I4I4I4I4I4I4', offsets, at)
  {step}
end
return '\\1' .. table.concat(old)
"""
_LEAST_EXPONENTIAL = 10**8  # Redis 7.2.0 to 7.2.4 pass a script's number on as "1e+8"

# It returns the old string up to the byte ARGV[2]. BITOP drops an expiry, so that is put back.
_MERGE = """
local key, scratch = KEYS[1], KEYS[2]
local old = redis.call('GETRANGE', key, 0, ARGV[2])
if old == '' or string.byte(old) < 128 then return '' end
local expiry = redis.call('PEXPIRETIME', key)
if expiry > 0 then redis.call('PEXPIREAT', key, expiry) end -- to be refused now, if at all
redis.call('UNLINK', scratch) -- likewise
redis.call('SET', scratch, ARGV[1])
local merged = redis.pcall('BITOP', 'OR', key, key, scratch)
redis.call('UNLINK', scratch)
if type(merged) == 'table' then return merged end
if expiry > 0 then redis.call('PEXPIREAT', key, expiry) end
return old
"""


@functools.cache
def _probe_script(adding: bool, wants_answers: bool, is_long: bool) -> str:
    """It returns a byte for bit 0, and if wanted, one for the old bit at each offset."""
    offsets = [f"tostring({name})" if is_long else name for name in "abcdefg"]
    fields = (f"'SET', 'u1', {at}, '1'" if adding else f"'GET', 'u1', {at}" for at in offsets)
    step = f"call('{'BITFIELD' if adding else 'BITFIELD_RO'}', key, {', '.join(fields)})"
    if wants_answers:
        step = f"old[#old + 1] = string.char(unpack({step}))"
    return _PROBE.format(step=step)


@dataclass(slots=True)
class Request:
    generation: Generation
    key: bytes
    items: tuple[bytes, ...]
    adding: bool
    wants_answers: bool

    def commands(self) -> list[Argv]:
        raise NotImplementedError

    def found(self, replies: Sequence[Any]) -> list[bool] | None:
        """Whether each item was there, if that is wanted, or None if the shard is gone."""
        raise NotImplementedError

    def _offsets(self) -> bytes:
        return packed_offsets(self.items, self.generation.bits, self.generation.probes)

    def _found_by(self, old_bits: Sequence[int]) -> list[bool]:
        """From what each probe met."""
        if not self.wants_answers:
            return []
        probes = self.generation.probes
        starts = range(0, probes * len(self.items), probes)
        return [0 not in old_bits[at : at + probes] for at in starts]


class ByFilterCommands(Request):
    def commands(self) -> list[Argv]:
        if self.adding:
            return [("BF.INSERT", self.key, "NOCREATE", "ITEMS", *self.items)]
        return [("BF.MEXISTS", self.key, *self.items), ("EXISTS", self.key)]

    def found(self, replies: Sequence[Any]) -> list[bool] | None:
        if self.adding:  # a filter that cannot grow says so inside the array
            return [not unwrap(added) for added in replies[0]]
        return list(map(bool, replies[0])) if replies[1] else None


class ByFields(Request):
    def commands(self) -> list[Argv]:
        offsets = [b"%d" % offset for (offset,) in struct.iter_unpack("<I", self._offsets())]
        field = [b"SET", b"u1", b"", b"1"] if self.adding else [b"GET", b"u1", b""]
        fields = field * len(offsets)
        fields[2 :: len(field)] = offsets
        command = "BITFIELD" if self.adding else "BITFIELD_RO"
        return [(command, self.key, b"GET", b"u1", b"0", *fields)]

    def found(self, replies: Sequence[Any]) -> list[bool] | None:
        return self._found_by(replies[0][1:]) if replies[0][0] else None


class ByScript(Request):
    """By EVAL, since a script this short costs less to send than a refused EVALSHA to mend."""

    def commands(self) -> list[Argv]:
        padding = -len(self.items) * self.generation.probes % _FIELDS_PER_CALL
        offsets = self._offsets() + bytes(4 * padding)  # bit 0 is set already
        is_long = self.generation.bits >= _LEAST_EXPONENTIAL
        script = _probe_script(self.adding, self.wants_answers, is_long)
        return [("EVAL", script, b"1", self.key, offsets)]

    def found(self, replies: Sequence[Any]) -> list[bool] | None:
        return self._found_by(replies[0][1:]) if replies[0] else None


class ByWholeString(Request):
    def commands(self) -> list[Argv]:
        if not self.adding:
            return [("GET", self.key)]
        string = bit_string(self.items, self.generation.bits, self.generation.probes)
        keys = self.key, sibling(self.key, b"merging")
        return [("EVAL", _MERGE, b"2", *keys, string, -1 if self.wants_answers else 0)]

    def found(self, replies: Sequence[Any]) -> list[bool] | None:
        old, bits, probes = replies[0], self.generation.bits, self.generation.probes
        if not old or old[0] < 0x80:
            return None
        if not self.wants_answers:
            return []
        return found_in_string(old, self.items, bits, probes, self.adding)
