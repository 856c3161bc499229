"""The keys of a map, one by one or a block of a column at a time, packed as packed_keys.pxd says.

A key is an item or a null, or a tuple of those.
"""

from cpython.object cimport PyObject

from .column cimport DICTIONARY, INTEGERS, ROWS, column_spans, is_present, widen
from .compat cimport load64
from .items cimport NOTHING, ROW, Item, plain_or_null, read_plain
from .memory cimport Block, buffer_try_room, new_block
from .objects cimport parts_of
from .packed_keys cimport PACKING_ROOM, pack_number, pack_part, padded_key
from .rows cimport rows_in_block


cdef int check_key_width(size_t width) except -1:
    if width > MAX_KEY_PARTS:
        raise ValueError(f"a key can have at most {MAX_KEY_PARTS} parts, not {width:,}")
    return width


cdef object nested_key():
    return TypeError("a part of a key cannot be a tuple; give each of its parts a place in the key")


cdef object read_key(object source, Key* key):
    """Pack a key, and return the object to keep alive while it is in use."""
    cdef Item item
    cdef Block block = None
    cdef size_t place, size = 0
    cdef char* start = key.room
    cdef char* end
    if read_plain(<PyObject*>source, &item.span, &item.type, item.room):
        if item.span.size <= sizeof(key.room) - PACKING_ROOM and item.type < ROW:
            key.packed = padded_key(start, pack_part(start, item.span))
            key.width, key.types[0] = 1, item.type
            return None
    cdef tuple given = parts_of(source)
    cdef list parts = [plain_or_null(part) for part in given]
    if not parts:
        raise TypeError("an empty tuple is no key; pass some text that stands for it")
    key.width = check_key_width(len(parts))
    for part in parts:
        read_part(part, &item)
        size += item.span.size + PACKING_ROOM
    if size > sizeof(key.room):
        block = new_block(size)
        start = block.data
    end = start
    for place, part in enumerate(parts):
        read_part(part, &item)
        end, key.types[place] = pack_part(end, item.span), item.type
    key.packed = padded_key(start, end)
    return block


cdef inline int read_part(object plain, Item* item) except -1:
    item.span, item.type = Span(NULL, 0), NOTHING
    if plain is not None:
        read_plain(<PyObject*>plain, &item.span, &item.type, item.room)
    if item.type >= ROW:
        raise nested_key()
    return 0


cdef bint read_integers(
    const Column* column, size_t start, size_t count, uint64_t* out, uint64_t* bits
) noexcept nogil:
    """Return False if one is null. `bits` gets those that any has."""
    cdef uint64_t seen = 0
    cdef size_t i
    for i in range(count if column.validity else 0):
        if not is_present(column, start + i):
            return False
    widen(column, start, count, out)
    for i in range(count):
        seen |= out[i]
    bits[0] = seen
    return True


cdef bint read_numbers(
    const Column* column, size_t start, size_t count, uint64_t* out
) noexcept nogil:
    """Return whether the rows are all ints of 64 bits."""
    cdef uint64_t bits
    if column.layout != INTEGERS or not read_integers(column, start, count, out, &bits):
        return False
    return column.is_signed or not bits >> 63


cdef bint read_codes(
    const Column* keys, size_t start, size_t count, Column* coded, uint64_t* codes,
    uint64_t* highest,
) noexcept nogil:
    """Read up to BLOCK keys if they are integers or dictionary indices, and none is null.

    `coded` becomes a column like theirs that reads from `codes`, and no code is above `highest`.
    """
    if keys.layout == ROWS and keys.width == 1 and not keys.validity:
        keys, start = keys.parts, keys.offset + start
    if keys.layout not in (INTEGERS, DICTIONARY) or not keys.width:
        return False
    coded[0] = keys[0]
    coded.values, coded.width, coded.stride = <const char*>codes, 8, 8
    coded.validity, coded.is_swapped = NULL, False
    return read_integers(keys, start, count, codes, highest)


cdef size_t pack_keys(
    const Column* keys, size_t start, size_t count, RowText* room, Spans* out
) noexcept nogil:
    """Pack up to BLOCK keys, and return how many: 0 if memory ran out."""
    cdef size_t i, place, width = keys.width if keys.layout == ROWS else 1
    cdef size_t first = start + keys.offset if keys.layout == ROWS else start
    cdef const Column* columns = keys.parts if keys.layout == ROWS else keys
    cdef Spans* parts = <Spans*>buffer_try_room(&room.parts, width * sizeof(Spans))
    cdef uint64_t numeric = 0  # a bit for each part that is in its `room` as integers
    if not parts:
        return 0
    for place in range(width):
        numbers = <uint64_t*>parts[place].room
        if not keys.validity and read_numbers(&columns[place], first, count, numbers):
            numeric, parts[place].count = numeric | 1ULL << place, 0
        else:
            column_spans(&columns[place], first, count, &parts[place])
    for i in range(count if keys.validity else 0):
        for place in range(0 if is_present(keys, start + i) else width):
            parts[place].items[i] = Span(NULL, 0)
    cdef size_t size = 0
    count = rows_in_block(parts, width, count, &size)
    cdef char* end = buffer_try_room(&room.text, size + count * width * PACKING_ROOM)
    cdef char* key
    if not end:
        return 0
    if numeric == width == 1:
        for i in range(count):
            pack_number(end + 16 * i, load64(parts.room + 8 * i))
            out.items[i] = Span(end + 16 * i, 9)
        return count
    for i in range(count):
        key = end
        for place in range(width):
            if numeric >> place & 1:
                end = pack_number(end, load64(parts[place].room + 8 * i))
            else:
                end = pack_part(end, parts[place].items[i])
        out.items[i] = padded_key(key, end)
        end = key + out.items[i].size
    return count
