"""Numeric arguments, refused with the argument's name and its rule."""

cimport cython
from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS,
    PyBUF_WRITABLE,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from cpython.float cimport PyFloat_AsDouble
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.number cimport PyIndex_Check, PyNumber_Index


@cython.final
cdef class WordArray:
    """A held view of a contiguous array of eight-byte numbers."""

    def __dealloc__(self):
        PyBuffer_Release(&self.view)


cdef WordArray word_array(object source, bint writable=False):
    cdef WordArray words = WordArray.__new__(WordArray)
    PyObject_GetBuffer(source, &words.view, PyBUF_C_CONTIGUOUS | (PyBUF_WRITABLE * writable))
    words.data, words.length = words.view.buf, words.view.len // 8
    if words.view.itemsize != 8 or (words.length and <size_t>words.data % 8):
        raise TypeError("expected an aligned array of eight-byte numbers")
    return words


cdef double unusual_real(object value, str name) except? -1:
    try:
        if not isinstance(value, bool):
            return PyFloat_AsDouble(value)
    except OverflowError:
        raise ValueError(f"{name} is too large for a float") from None
    except TypeError:
        pass
    raise TypeError(f"{name} must be a number, not {type(value).__name__}")


def number(value, str name, /):
    """Return `value` as a float. It may be NaN or infinite."""
    return real(value, name)


cpdef double in_seconds(object value, str name) except? -1:
    """Like `number`, for a time or a length of time. numpy's would pass as nanoseconds."""
    if type(value) not in (float, int) and getattr(value, "dtype", None) is not None:
        if getattr(value.dtype, "kind", None) in ("m", "M"):
            import numpy as np

            value = (value - np.zeros((), value.dtype)) / np.timedelta64(1, "s")
    return real(value, name)


cpdef int64_t whole(object value, str name, int64_t least, int64_t most) except? -1:
    """Return `value` as an int from `least` to `most`."""
    cdef int overflow
    if isinstance(value, bool) or not PyIndex_Check(value):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    value = PyNumber_Index(value)
    cdef int64_t result = PyLong_AsLongLongAndOverflow(value, &overflow)
    if overflow or not least <= result <= most:
        rule = f"at least {least:,}" if most > 2**53 > value else f"from {least:,} to {most:,}"
        raise ValueError(f"{name} must be {rule}, not {'so far outside' if overflow else value}")
    return result
