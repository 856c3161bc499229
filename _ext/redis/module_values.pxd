from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from .module_api cimport Handle


ctypedef struct Cell:  # what the server holds for a key
    PyObject* kind  # a ValueType, which `kinds` keeps alive; NULL if the value was lost
    PyObject* value
    int64_t size
    Cell* next_freed


cdef Cell* cell_at(Handle* handle) noexcept
cdef int store(Handle* handle, kind, value) except -1
cdef int remeasure(Cell* cell) except -1
cdef int replace_value(Cell* cell, value) except -1
cdef object kind_named(bytes name)
