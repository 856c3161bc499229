from .groups cimport Groups
from .windows cimport Outcome, Window


cdef void next_window(Window* window) noexcept nogil
cdef Outcome check_sketches(Window* window, int precision) noexcept nogil
cdef Outcome add_window(Window* window, Groups* groups) noexcept nogil
cdef void release_window(Window* window) noexcept nogil
