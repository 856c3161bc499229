from .compat cimport Span
from .items cimport TypeCode


cdef bint is_spelling(Span text, TypeCode type) except -1
cdef object value_of(Span text, TypeCode type)
