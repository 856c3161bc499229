cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t


@cython.final
@cython.no_gc  # a collection must not have to visit every key
cdef class Entry:
    cdef readonly object key
    cdef public object kind, value, expiry
    cdef readonly int64_t size
    cdef readonly uint32_t slot
    cdef public uint32_t epoch


ctypedef struct Bucket:
    uint32_t hash
    uint32_t place  # its slot and one, or 0 if the bucket is empty


@cython.final
cdef class KeyTable:
    cdef Bucket* buckets
    cdef uintptr_t* slots
    cdef size_t bucket_count, slot_room, count, first_free
    cdef readonly size_t slot_count
    cdef uint64_t version

    cpdef Entry get(self, key)
    cdef Entry insert(self, key)
    cdef int remove(self, Entry entry) except -1
    cdef int grow_slots(self, size_t room) except -1
    cdef void move_to(self, Bucket* buckets, size_t bucket_count) noexcept
