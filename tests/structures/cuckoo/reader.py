"""A lookup in saved tables, as docs/formats.md describes them."""

import mmh3

from tests.models import as_bytes


def slot_values(bucket, width):
    for slot in range(16):
        whole = int.from_bytes(bucket[slot : width // 8 * 16 : 16], "little")
        half = bucket[-8 + slot % 8] >> slot // 8 * 4 & 15 if width % 8 else 0
        yield whole | half << width - 4


def found_in_tables(sections, item, ages=False):
    shapes, *tables = map(bytes, sections)
    a, b = mmh3.hash64(as_bytes(item), signed=False)
    tag = b & 255 or 1
    mixed = tag * 0x85EBCA6B % 2**32
    mixed = (mixed ^ mixed >> 16) * 0x85EBCA6B % 2**32
    for place, (width, table) in enumerate(zip(shapes[::2], tables, strict=True)):
        shift, size = max(place - 1, 0), 2 * width
        base = len(table) // size >> shift
        home = a * (base << shift) >> 64
        high = ((mixed * base >> 32) - (home >> shift)) % base
        other = high << shift | home % 2**shift ^ mixed * 0x85EBCA6B % 2**32 >> 32 - shift
        mask = 2**width - 1 - (7 << (width - 1) // 8 * 8) * ages
        wanted = (a << 64 | b & ~255 | tag) & mask
        for index in (home, other):
            if any(v & mask == wanted for v in slot_values(table[index * size :][:size], width)):
                return True
    return False
