from .chunks cimport HeldColumns


cdef class KeyedRows:
    cdef HeldColumns held  # chunks of two parts: the keys, and the values
    cdef readonly object names
    cdef readonly object arrow_types
    cdef readonly size_t width  # the parts of a key; 0 if there is none to tell
    cdef readonly bint has_more
    cdef bint has_sketches
    cdef size_t rows_before

    cdef int read(self, size_t enough) except -1
    cdef bytes value_start(self, size_t row)
