"""A stored member as a Python object. Most of the time of a range or a search goes here."""

from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from .compat cimport Span, load32, load64
from .items cimport TEXT, ItemType, item_object


cdef extern from "Python.h":
    object PyUnicode_New(Py_ssize_t size, int highest)
    char* ascii_of "(char *)PyUnicode_1BYTE_DATA" (object text)


cdef inline object member_object(Span key, int type):
    """As `item_object`. Short text is checked and copied as two words, which may overlap."""
    cdef uint64_t first, last
    if type != TEXT or not 4 <= key.size <= 16:
        return item_object(key, <ItemType>type)
    if key.size >= 8:
        first, last = load64(key.data), load64(key.data + key.size - 8)
    else:
        first, last = load32(key.data), load32(key.data + key.size - 4)
    if (first | last) & 0x8080808080808080ULL:
        return item_object(key, TEXT)
    text = PyUnicode_New(key.size, 127)
    cdef char* data = ascii_of(text)
    if key.size >= 8:
        memcpy(data, &first, 8)
        memcpy(data + key.size - 8, &last, 8)
    else:
        memcpy(data, &first, 4)
        memcpy(data + key.size - 4, &last, 4)
    return text
