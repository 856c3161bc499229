from .items cimport ItemStep


cdef class ItemHandler:
    cdef object kind, otherwise
    cdef ItemStep step
    cdef dict __dict__
