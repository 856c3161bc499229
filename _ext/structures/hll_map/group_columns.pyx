"""The groups as columns, in their order, for Arrow, for iteration and for the saved format.

A part of the keys  three buffers: each one's ItemType as u8; u64 offsets, one more than there are
                    keys; and the spellings, between those offsets. A null has no bytes.
                    A numeric part has each key's i64 in place of the offsets, and no spellings.
The counts          u64
The sketches        offsets, and the strings of sketch_strings.pxd
"""

from cpython.pystate cimport PyThreadState
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memmove, memset

from .compat cimport Span, copy_short, load64, prefetch
from .group cimport (
    Group,
    Scratch,
    group_count,
    group_merge_sketch,
    group_string,
    key_types,
    scratch_close,
    scratch_open,
    string_room,
    tokens_of,
)
from .groups cimport group_at, groups_find, groups_insert, key_hash, next_group, stored_key
from .hashes cimport DECIMAL_ROOM
from .items cimport NOTHING
from .keys cimport MAX_KEY_PARTS
from .locks cimport attach, detach, work_of, yield_when_due
from .members cimport MAX_KEY_SIZE, Ref, members_reserve
from .memory cimport Block, Buffer, buffer_release, buffer_room, new_block
from .packed_keys cimport PACKING_ROOM, pack_part, padded_key, spell_part, unpack_part
from .sketch cimport Sketch
from .sketch_strings cimport read_string
from .threads cimport MAX_WORKERS, run_together, workers_for
from .values cimport is_spelling


cdef enum:
    STRIP = 64  # keys. Busy ones come first, so threads take strips in turn.
    AHEAD = 8

ctypedef struct Strings:
    uint8_t* types
    uint64_t* offsets
    char* data

ctypedef struct Export:
    Groups* groups
    const Ref* refs
    size_t shares
    uint64_t numeric  # a bit for each such part
    Strings parts[MAX_KEY_PARTS]
    uint64_t* counts
    Strings sketches
    uint32_t* sketch_sizes

ctypedef struct Share:
    Export* export
    size_t index
    Scratch scratch


cdef inline size_t next_of_share(const Share* share, size_t i) noexcept nogil:
    return i + 1 if (i + 1) % STRIP else i + 1 + STRIP * (share.export.shares - 1)


cdef inline Group* fetched_group(const Export* export, size_t i) noexcept nogil:
    if i + AHEAD < export.groups.table.count and (i + AHEAD) // STRIP == i // STRIP:
        prefetch(tokens_of(group_at(export.groups, export.refs[i + AHEAD])))
    return group_at(export.groups, export.refs[i])


cdef void measure(void* argument) noexcept nogil:
    """Count, and put each string's size, or for a sketch the most, where its end will be."""
    cdef Share* share = <Share*>argument
    cdef Export* export = share.export
    cdef size_t place, i = STRIP * share.index
    cdef char room[DECIMAL_ROOM]
    cdef const char* key
    cdef Span part
    cdef Group* group
    while i < export.groups.table.count:
        key, group = stored_key(export.groups, export.refs[i]).data, fetched_group(export, i)
        for place in range(export.groups.width):
            export.parts[place].types[i] = key_types(group)[place]
            if export.numeric >> place & 1:
                key = unpack_part(key, &part)
                export.parts[place].offsets[i] = load64(part.data) if part.data else 0
            else:
                key = spell_part(key, &part, room)
                export.parts[place].offsets[i + 1] = part.size
        if export.counts:
            export.counts[i] = group_count(group, &share.scratch)
        if export.sketches.offsets:
            export.sketches.offsets[i + 1] = string_room(group, export.groups.precision)
        i = next_of_share(share, i)


cdef void write(void* argument) noexcept nogil:
    cdef Share* share = <Share*>argument
    cdef Export* export = share.export
    cdef size_t place, i = STRIP * share.index
    cdef Strings* strings
    cdef char room[DECIMAL_ROOM]
    cdef const char* key
    cdef Span part
    while i < export.groups.table.count:
        key = stored_key(export.groups, export.refs[i]).data
        for place in range(export.groups.width):
            if export.numeric >> place & 1:
                key = unpack_part(key, &part)
            else:
                key, strings = spell_part(key, &part, room), &export.parts[place]
                copy_short(strings.data + strings.offsets[i], part.data, part.size)
        if export.sketches.offsets:
            export.sketch_sizes[i] = group_string(
                fetched_group(export, i), &share.scratch,
                export.sketches.data + export.sketches.offsets[i],
            )
        i = next_of_share(share, i)


cdef void accumulate(uint64_t* offsets, size_t count) noexcept nogil:
    cdef size_t i, total = 0
    for i in range(count if offsets else 0):
        total += offsets[i + 1]
        offsets[i + 1] = total


cdef size_t close_gaps(Strings* strings, const uint32_t* sizes, size_t count) noexcept nogil:
    cdef size_t i, end = 0
    for i in range(count):
        memmove(strings.data + end, strings.data + strings.offsets[i], sizes[i])
        strings.offsets[i], end = end, end + sizes[i]
    strings.offsets[count] = end
    return end


cdef char* appended(list flat, size_t size) except NULL:
    cdef Block block = new_block(size)
    flat.append(block)
    return block.data


cdef int export_groups(
    Groups* groups, uint64_t numeric, bint counts, bint sketches, list flat
) except -1:
    """Append the buffers to `flat`: every part's types and offsets, the counts, the sketches'
    offsets, every part's spellings, and the sketches. It runs no Python code."""
    cdef size_t i, count = groups.table.count
    cdef size_t work = 8 * count + (counts or sketches) * groups.body_bytes // 8
    cdef Block refs = new_block(count * sizeof(Ref)), sizes = new_block(4 * count * sketches)
    cdef Block spare = new_block(MAX_WORKERS * sizeof(Share))
    cdef Share* shares = <Share*>spare.data
    cdef PyThreadState* state
    cdef Export export
    cdef bint has_strings = sketches
    cdef Ref ref = 0
    memset(&export, 0, sizeof(export))
    export.groups, export.refs, export.shares = groups, <Ref*>refs.data, workers_for(work)
    export.sketch_sizes, export.numeric = <uint32_t*>sizes.data, numeric
    for i in range(groups.width):
        export.parts[i].types = <uint8_t*>appended(flat, count)
        export.parts[i].offsets = <uint64_t*>appended(flat, 8 * (count + 1))
    if counts:
        export.counts = <uint64_t*>appended(flat, 8 * count)
    if sketches:
        export.sketches.offsets = <uint64_t*>appended(flat, 8 * (count + 1))
    try:
        for i in range(export.shares):
            shares[i].export, shares[i].index = &export, i
            if not scratch_open(&shares[i].scratch, groups.precision, sketches):
                raise MemoryError("cannot allocate the room to read the sketches in")
        state = detach(work)
        for i in range(count):
            ref = (<Ref*>refs.data)[i] = next_group(groups, ref)
        run_together(measure, shares, sizeof(Share), export.shares)
        for i in range(groups.width):
            if not numeric >> i & 1:
                accumulate(export.parts[i].offsets, count)
                has_strings = True
        accumulate(export.sketches.offsets, count)
        attach(state)
        for i in range(groups.width):
            export.parts[i].data = appended(flat, export.parts[i].offsets[count])
        if sketches:
            export.sketches.data = appended(flat, export.sketches.offsets[count])
        state = detach(work)
        if has_strings:
            run_together(write, shares, sizeof(Share), export.shares)
        if sketches:
            close_gaps(&export.sketches, export.sketch_sizes, count)
        attach(state)
    finally:
        for i in range(export.shares):
            scratch_close(&shares[i].scratch)
    return 0


cdef Span span_of(buffer) except *:
    """The caller keeps the buffer, which cannot be resized: bytes or a Block."""
    if isinstance(buffer, Block):
        return Span((<Block>buffer).data, (<Block>buffer).size)
    return Span(<bytes?>buffer, len(buffer))


cdef Span string_at(Span offsets, Span data, size_t i) except *:
    cdef uint64_t start = load64(offsets.data + 8 * i), end = load64(offsets.data + 8 * i + 8)
    if not start <= end <= data.size:
        raise ValueError("an offset is out of range")
    return Span(data.data + start, end - start)


cdef Span packed_row(
    const Span* parts, size_t width, size_t i, uint8_t* types, Buffer* row
) except *:
    cdef size_t place
    cdef Span part
    cdef char* end
    row.size = 0
    for place in range(width):
        types[place] = parts[3 * place].data[i]
        part = string_at(parts[3 * place + 1], parts[3 * place + 2], i)
        if types[place] == NOTHING and not part.size:
            part.data = NULL
        elif not is_spelling(part, types[place]):
            raise ValueError("a key is not spelt as its type says")
        end = buffer_room(row, part.size + PACKING_ROOM)
        row.size += pack_part(end, part) - end
    return padded_key(row.data, row.data + row.size)


cdef int import_groups(Groups* groups, list buffers) except -1:
    """Fill groups that nobody else has from each part's three buffers, then the sketches' two."""
    cdef Span spans[3 * MAX_KEY_PARTS + 2]
    cdef uint8_t types[MAX_KEY_PARTS]
    cdef size_t i, since_yield = 0, width = groups.width
    cdef Buffer row = Buffer(NULL, 0, 0)
    cdef Scratch scratch
    cdef Sketch sketch
    cdef Span key, string
    cdef Ref ref
    if <size_t>len(buffers) != 3 * width + 2:
        raise ValueError("it has not the sections of its keys")
    for i in range(3 * width + 2):
        spans[i] = span_of(buffers[i])
    cdef size_t count = spans[0].size if width else 0
    for i in range(width):
        if spans[3 * i].size != count or spans[3 * i + 1].size != 8 * (count + 1):
            raise ValueError("its columns differ in length")
    if spans[3 * width].size != 8 * (count + 1):
        raise ValueError("it has not one sketch for each key")
    members_reserve(&groups.table, count * 4 // 3)
    try:
        if not scratch_open(&scratch, groups.precision, True):
            raise MemoryError("cannot allocate the room to read the sketches in")
        for i in range(count):
            key = packed_row(spans, width, i, types, &row)
            string = string_at(spans[3 * width], spans[3 * width + 1], i)
            if not read_string(string, groups.precision, &sketch, scratch.body):
                raise ValueError("a sketch is damaged")
            hash = key_hash(groups, key)
            if key.size > MAX_KEY_SIZE or groups_find(groups, key, hash):
                raise ValueError("it has a key twice, or one that is too long")
            ref = groups_insert(groups, key, hash, types)
            if not ref or not group_merge_sketch(group_at(groups, ref), &sketch, &scratch):
                raise MemoryError("cannot allocate the map's keys and sketches")
            yield_when_due(&since_yield, 4 * work_of(key.size + 16 * string.size))
    finally:
        groups.body_bytes += scratch_close(&scratch)
        buffer_release(&row)
    return 0
