from libc.stdint cimport uint8_t, uint64_t

from .compat cimport Span
from .heap cimport Head
from .records cimport Key, Place, Table
from .shared_file cimport SharedFile


cdef class SharedTable(SharedFile):
    cdef Table table
    cdef uint64_t secret[4]
    cdef readonly uint64_t max_size
    cdef readonly object _clock
    cdef double offset   # from this process's clock to the table's time
    cdef double reading  # of the clock, plus `offset`, for the call that has the lock

    # An owner fills these in, for its kinds of state.
    cdef bint is_sound(self, uint8_t kind, Place place, double now) noexcept
    cdef bytes dump_state(self, Place place)

    cdef Key key(self, Span span, uint8_t kind) except *
    cdef double read_clock(self) except? -1
    cdef int begin(self) except -1
    cdef int end(self) except -1
    cdef bint make_room(self) noexcept
    cdef int remove(self, Key key) except -1

    cdef bint locate(self) noexcept
    cdef bint grow(self) noexcept
    cdef bint is_whole_record(self, Place place, Head head, double now) noexcept
    cdef bint is_whole(self) noexcept
    cdef int salvage(self) except -1
