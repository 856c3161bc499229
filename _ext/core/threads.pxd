ctypedef void (*TaskFunction)(void* task) noexcept nogil

cdef enum:
    MAX_WORKERS = 8

cdef int workers_for(size_t items) noexcept nogil
cdef void run_together(TaskFunction run, void* tasks, size_t task_size, int count) noexcept nogil
