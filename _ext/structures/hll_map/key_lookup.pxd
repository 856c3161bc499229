from .windows cimport Outcome, Share


cdef void look_up_rows(void* share) noexcept nogil
cdef Outcome insert_missed(Share* share) noexcept nogil
