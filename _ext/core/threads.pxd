ctypedef void (*Task)(void* argument) noexcept nogil

cdef enum:
    MAX_WORKERS = 8

cdef int workers_for(size_t items) noexcept nogil
cdef void run_together(Task task, void* arguments, size_t argument_size, int count) noexcept nogil
