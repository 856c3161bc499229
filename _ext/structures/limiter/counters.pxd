from .counter_records cimport Query


cdef int read_query(Query* query, int kind, limit, length, amount) except -1
