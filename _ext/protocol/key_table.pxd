cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t

from .deadlines cimport Deadlines
from .key_slots cimport Slots


cdef enum:
    SHARD_BITS = 10
    SHARDS = 1 << SHARD_BITS
    PREFETCHED = 16  # keys at a time


@cython.final
@cython.no_gc  # a collection must not have to visit every key
cdef class Entry:
    cdef readonly object key, expiry
    cdef public object kind, value
    cdef readonly int64_t size
    cdef readonly uint32_t slot
    cdef public uint32_t epoch


cdef packed struct Bucket:
    uint32_t hash
    PyObject* entry  # which its slot keeps alive; NULL if the bucket is empty

ctypedef struct Shard:
    Bucket* buckets
    uint32_t bucket_count
    uint32_t count


@cython.final
cdef class KeyTable:
    cdef Slots slots
    cdef Deadlines deadlines
    cdef size_t count
    cdef uint64_t version
    cdef Shard shards[SHARDS]

    cpdef Entry get(self, key)
    cdef int prefetch_keys(self, list requests) except -1
    cdef Entry first_due(self, double now)
    cdef Entry insert(self, key)
    cpdef int remove(self, Entry entry) except -1
