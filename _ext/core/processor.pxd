cdef int vector_level
