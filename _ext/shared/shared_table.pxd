from libc.stdint cimport uint8_t, uint64_t

from .compat cimport Span
from .heap cimport Head
from .records cimport Key, Place, Table
from .shared_file cimport SharedFile


cdef class SharedTable(SharedFile):
    cdef Table table
    cdef uint64_t secret[4]
    cdef readonly uint64_t max_size
    cdef readonly object _clock  # None for an object that only looks, and moves no time on
    cdef double offset           # from the monotonic clock to the system's time
    cdef bint may_step_back      # a user's clock is then the time, whatever it says

    # An owner fills these in, for its kinds of state.
    cdef bint is_sound(self, uint8_t kind, Place place, double now) noexcept
    cdef bytes dump_state(self, Place place)

    cdef Key key(self, Span span, uint8_t kind) except *
    cdef double read_own_clock(self) except? -1
    cdef int begin(self) except -1
    cdef int end(self) except -1
    cdef bint make_room(self) noexcept
    cdef int remove(self, Key key) except -1

    cdef bint locate(self) noexcept
    cdef bint grow(self) noexcept
    cdef bint is_whole_record(self, Place place, Head head, double now) noexcept
    cdef bint is_whole(self) noexcept
    cdef void repair(self) noexcept
