"""The core of HyperLogLog (Flajolet, Fusy, Gandouet and Meunier, 2007).

Promise  At precision 14, the registers, the count and the bytes equal Redis's.
Forms    Sparse (runs.pxd) until Redis would turn dense; then one byte a register, which merges and
         counts in vectors. Encoded, registers take six bits each.
Memory   A sketch is a `Sketch` and a body, which the caller owns and may move between calls. The
         `_room` functions say how many bytes the body must have. When an add answers NEEDS_DENSE,
         the caller promotes the sketch into a new body, and adds the same again.
"""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from .compat cimport load64, trailing_zeros
from .estimator cimport estimate
from .runs cimport (
    NEEDS_DENSE,
    RAISED,
    UNCHANGED,
    Edit,
    Runs,
    empty_run_count,
    run_at,
    run_start,
    run_value,
    runs_append,
    runs_begin,
    runs_clear,
    runs_decode,
    runs_encode,
    runs_finish,
    runs_raise,
    size_limit,
)


cdef extern from "registers.h" nogil:
    uint8_t rank_of(uint64_t hash, int precision)
    void raise_registers(
        int level, uint8_t* registers, int precision, uint8_t least, const uint64_t* hashes,
        size_t count,
    )
    uint8_t least_register(const uint8_t* registers, size_t count)
    uint8_t highest_register(const uint8_t* registers, size_t count)
    void take_maximum(int level, uint8_t* into, const uint8_t* source, size_t count)
    void count_values(int level, const uint8_t* registers, size_t count, uint32_t* histogram)


ctypedef struct Sketch:
    Runs runs  # none once it is dense
    int precision


cdef inline bint is_dense(const Sketch* sketch) noexcept nogil:
    return not sketch.runs.count


cdef inline size_t register_count(const Sketch* sketch) noexcept nogil:
    """It is also the room of a dense body."""
    return <size_t>1 << sketch.precision


cdef inline size_t empty_room(int precision) noexcept nogil:
    return 4 * (empty_run_count(precision) + 1)


cdef inline size_t sparse_room(const Sketch* sketch, size_t raises) noexcept nogil:
    """The room in which that many more registers can rise."""
    cdef size_t most_runs = max(sketch.runs.size, size_limit(sketch.precision))
    return 4 * (1 + min(sketch.runs.count + 2 * raises, most_runs))


cdef inline Sketch empty_sketch(void* body, int precision) noexcept nogil:
    return Sketch(runs_clear(<uint32_t*>body, precision), precision)


cdef inline bint would_rise(const Sketch* sketch, const void* body, uint64_t hash) noexcept nogil:
    cdef const uint32_t* entries = <const uint32_t*>body
    cdef size_t index = hash & (register_count(sketch) - 1)
    if is_dense(sketch):
        return rank_of(hash, sketch.precision) > (<const uint8_t*>body)[index]
    return rank_of(hash, sketch.precision) > run_value(entries[run_at(sketch.runs, entries, index)])


cdef inline Edit sketch_add(Sketch* sketch, void* body, uint64_t hash) noexcept nogil:
    cdef size_t index = hash & (register_count(sketch) - 1)
    cdef uint8_t rank = rank_of(hash, sketch.precision)
    if not is_dense(sketch):
        return runs_raise(&sketch.runs, <uint32_t*>body, sketch.precision, index, rank)
    if rank <= (<uint8_t*>body)[index]:
        return UNCHANGED
    (<uint8_t*>body)[index] = rank
    return RAISED


cdef inline bint sparse_add_hashes(
    Sketch* sketch, void* body, uint8_t* mirror, const uint64_t* hashes, size_t count
) noexcept nogil:
    """Add hashes in order, and return False at one that needs the dense form.

    `mirror` is the sketch as dense registers, so a hash that raises nothing needs no search.
    """
    cdef Sketch dense = Sketch(Runs(0, 0), sketch.precision)
    cdef size_t i
    for i in range(count):
        if sketch_add(&dense, mirror, hashes[i]) == RAISED:
            if sketch_add(sketch, body, hashes[i]) == NEEDS_DENSE:
                return False
    return True


cdef inline bint sparse_add_registers(
    Sketch* sketch, void* body, const uint8_t* registers
) noexcept nogil:
    """Likewise for registers of the same precision, from the first up, as PFMERGE does."""
    cdef size_t index = 0, count = register_count(sketch)
    while index < count:
        if registers[index] and NEEDS_DENSE == runs_raise(
            &sketch.runs, <uint32_t*>body, sketch.precision, index, registers[index]
        ):
            return False
        index += 8 if index % 8 == 0 and not load64(registers + index) else 1  # most are zero
    return True


cdef inline bint registers_to_runs(
    const uint8_t* registers, int precision, Runs* runs, uint32_t* entries
) noexcept nogil:
    """Return False if they need the dense form."""
    cdef uint32_t index
    runs[0] = runs_begin(entries)
    for index in range(1 << precision):
        if registers[index] and not runs_append(runs, entries, precision, index, registers[index]):
            return False
    return runs_finish(runs, entries, precision)


cdef inline void raise_folded(
    uint8_t* registers, int precision, size_t index, uint8_t value, int source_precision
) noexcept nogil:
    """Raise the register that the same hash would have reached at a lower precision."""
    if index >> precision:
        value = 1 + trailing_zeros(index >> precision)
    else:
        value = min(63, value + source_precision - precision)
    index &= (<size_t>1 << precision) - 1
    registers[index] = max(registers[index], value)


cdef inline void sketch_merge_into(
    int level, const Sketch* sketch, const void* body, uint8_t* registers, int precision
) noexcept nogil:
    """Raise dense `registers`, of the sketch's precision or a lower one, to the sketch's."""
    cdef const uint8_t* dense = <const uint8_t*>body
    cdef const uint32_t* entries = <const uint32_t*>body
    cdef Sketch source = sketch[0]  # or each write to a register would have it read again
    cdef size_t i, index
    cdef uint8_t value
    if is_dense(&source) and precision == source.precision:
        take_maximum(level, registers, dense, register_count(&source))
    elif is_dense(&source):
        for index in range(register_count(&source)):
            if dense[index]:
                raise_folded(registers, precision, index, dense[index], source.precision)
    for i in range(source.runs.count):
        value = run_value(entries[i])
        if value:
            for index in range(run_start(entries[i]), run_start(entries[i + 1])):
                raise_folded(registers, precision, index, value, source.precision)


cdef inline void sketch_promote(Sketch* sketch, const void* old, uint8_t* registers) noexcept nogil:
    """Turn a sparse sketch dense. `registers`, zeros or more to merge, are its body from now on."""
    sketch_merge_into(0, sketch, old, registers, sketch.precision)
    sketch.runs = Runs(0, 0)


cdef inline uint64_t sketch_count(int level, const Sketch* sketch, const void* body) noexcept nogil:
    cdef const uint32_t* entries = <const uint32_t*>body
    cdef uint32_t histogram[64]
    cdef size_t i
    memset(histogram, 0, sizeof(histogram))
    if is_dense(sketch):
        count_values(level, <const uint8_t*>body, register_count(sketch), histogram)
    for i in range(sketch.runs.count):
        histogram[run_value(entries[i])] += run_start(entries[i + 1]) - run_start(entries[i])
    return estimate(histogram, sketch.precision)


cdef inline size_t encoded_size(const Sketch* sketch) noexcept nogil:
    return register_count(sketch) // 4 * 3 if is_dense(sketch) else sketch.runs.size


cdef inline void sketch_encode(const Sketch* sketch, const void* body, uint8_t* out) noexcept nogil:
    """Write what follows the header in Redis's string."""
    cdef const uint8_t* dense = <const uint8_t*>body
    cdef uint32_t four
    cdef size_t i
    runs_encode(sketch.runs, <const uint32_t*>body, out)
    for i in range(0, register_count(sketch) if is_dense(sketch) else 0, 4):
        four = dense[i] | dense[i + 1] << 6 | dense[i + 2] << 12 | dense[i + 3] << 18
        memcpy(out + i // 4 * 3, &four, 3)


cdef inline size_t decoded_room(int precision, bint is_sparse, size_t size) noexcept nogil:
    return 4 * (min(size, <size_t>1 << precision) + 1) if is_sparse else <size_t>1 << precision


cdef inline bint sketch_decode(
    Sketch* sketch, void* body, int precision, bint is_sparse, const uint8_t* data, size_t size
) noexcept nogil:
    """Undo `sketch_encode`, or return False if the data is not of exactly so many registers."""
    cdef uint32_t four
    cdef size_t i
    sketch[0] = Sketch(Runs(0, 0), precision)
    if is_sparse:
        return runs_decode(&sketch.runs, <uint32_t*>body, precision, data, size)
    if size != encoded_size(sketch):
        return False
    for i in range(size // 3):
        four = data[3 * i] | data[3 * i + 1] << 8 | data[3 * i + 2] << 16
        four = four & 0x3f | four << 2 & 0x3f00 | four << 4 & 0x3f0000 | four << 6 & 0x3f000000
        memcpy(<uint8_t*>body + 4 * i, &four, 4)
    return True
