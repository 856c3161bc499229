"""Items with chosen digests, so that tests meet the collisions that chance seldom brings."""

import itertools
import struct

M64 = 2**64 - 1
C1, C2 = 0x87C37B91114253D5, 0x4CF5AD432745937F


def divided(word, odd):
    return word * pow(odd, -1, 2**64) & M64


def rotated_right(word, by):
    return ((word & M64) >> by | word << 64 - by) & M64


def unmixed(word):
    for factor in (0xC4CEB9FE1A85EC53, 0xFF51AFD7ED558CCD):
        word = divided(word ^ word >> 33, factor)
    return word ^ word >> 33


def item_with(a, b):
    """The 16 bytes whose MurmurHash3 is (a, b): each step of the hash, undone."""
    b = b - a & M64
    a, b = unmixed(a - b & M64), unmixed(b)
    b = b - a & M64
    a, b = (a - b & M64) ^ 16, b ^ 16
    second = rotated_right(divided(b - 0x38495AB5, 5) - a, 31)
    first = rotated_right(divided(a - 0x52DCE729, 5), 27)
    first = divided(rotated_right(divided(first, C2), 31), C1)
    return struct.pack("<QQ", first, divided(rotated_right(divided(second, C1), 33), C2))


LOOKALIKES = [
    item_with(home << 60, tag | high << 11)
    for tag, home, high in itertools.product([0, 1, 77], [0, 1, 4, 15], [0, 1, 2, 32])
]
"""They are alike in a filter's first tables, and part one by one in its later ones."""


def sharing_two_buckets(count):
    """Items that no table can tell apart by their buckets, and any of 24 bits by their slots."""
    return [item_with(0, 1 | number << 11) for number in range(count)]
