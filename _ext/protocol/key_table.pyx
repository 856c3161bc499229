"""A keyspace's index, in 20 to 35 bytes a key. Where keys come and go, a dict takes up to 170.

Slots    A key keeps one slot for as long as it exists, so a slot's number serves as a cursor. A
         slot holds a reference to an Entry, or else twice the next free slot's place, and one.
Buckets  Linear probing on Python's keyed hash, at most three quarters full. The hash's top bits
         pick the home, so growing reads and writes in order. Removal leaves no mark behind.
Threads  Its owner does the locking.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.string cimport memcmp, memset

from .memory cimport allocate_zeroed, reallocate, release, try_allocate


cdef enum:
    FEWEST_BUCKETS = 16
    MOST_KEYS = 1 << 30


cdef inline uint32_t hash_of(key) except? 0:
    return (<uint64_t>hash(key) * 0x9E3779B97F4A7C15ULL) >> 32


cdef inline size_t home_of(uint32_t hash, size_t bucket_count) noexcept:
    return (<uint64_t>hash * bucket_count) >> 32


cdef inline void place(Bucket* buckets, size_t bucket_count, Bucket bucket) noexcept:
    cdef size_t at = home_of(bucket.hash, bucket_count)
    while buckets[at].place:
        at = (at + 1) & (bucket_count - 1)
    buckets[at] = bucket


cdef inline bint is_free(uintptr_t slot) noexcept:
    return slot & 1


cdef inline bint same_bytes(one, other) noexcept:
    cdef Py_ssize_t size = PyBytes_GET_SIZE(one)
    return size == PyBytes_GET_SIZE(other) and not memcmp(
        PyBytes_AS_STRING(one), PyBytes_AS_STRING(other), size
    )


@cython.final
@cython.no_gc
cdef class Entry:
    pass


@cython.final
cdef class KeyTable:
    def __dealloc__(self):
        cdef size_t i
        for i in range(self.slot_count):
            if not is_free(self.slots[i]):
                Py_DECREF(<object><PyObject*>self.slots[i])
        release(self.slots, self.slot_room * sizeof(uintptr_t))
        release(self.buckets, self.bucket_count * sizeof(Bucket))

    def __len__(self):
        return self.count

    cpdef Entry get(self, key):
        cdef uint32_t hash = hash_of(key)
        cdef uint64_t version = self.version
        cdef size_t at = home_of(hash, self.bucket_count)
        cdef Entry entry
        while self.count and self.buckets[at].place:
            if self.buckets[at].hash == hash:
                entry = <Entry><PyObject*>self.slots[self.buckets[at].place - 1]
                if type(key) is bytes and type(entry.key) is bytes:
                    if same_bytes(key, entry.key):
                        return entry
                elif key == entry.key and version == self.version:
                    return entry
                elif version != self.version:
                    raise RuntimeError("the keys changed while two were compared")
            at = (at + 1) & (self.bucket_count - 1)
        return None

    cdef Entry insert(self, key):
        """Add a key that is absent. Without memory, nothing changes."""
        cdef uint32_t hash = hash_of(key)
        cdef Entry entry = Entry.__new__(Entry)
        cdef size_t room = max(2 * self.bucket_count, <size_t>FEWEST_BUCKETS)
        if self.count >= MOST_KEYS:
            raise MemoryError(f"a keyspace holds at most {<size_t>MOST_KEYS:,} keys")
        if 4 * (self.count + 1) > 3 * self.bucket_count:
            self.move_to(<Bucket*>allocate_zeroed(room * sizeof(Bucket)), room)
        if self.first_free:
            entry.slot = self.first_free - 1
            self.first_free = self.slots[entry.slot] >> 1
        else:
            if self.slot_count == self.slot_room:
                self.grow_slots(self.slot_room + self.slot_room // 2 + FEWEST_BUCKETS)
            entry.slot = self.slot_count
            self.slot_count += 1
        entry.key = key
        Py_INCREF(entry)
        self.slots[entry.slot] = <uintptr_t><PyObject*>entry
        place(self.buckets, self.bucket_count, Bucket(hash, entry.slot + 1))
        self.count, self.version = self.count + 1, self.version + 1
        return entry

    cdef int remove(self, Entry entry) except -1:
        cdef uint32_t hash = hash_of(entry.key)
        cdef size_t home, mask = self.bucket_count - 1
        cdef size_t at, hole = home_of(hash, self.bucket_count)
        while self.count and self.buckets[hole].place not in (0, entry.slot + 1):
            hole = (hole + 1) & mask
        if (
            not self.count
            or not self.buckets[hole].place
            or self.slots[entry.slot] != <uintptr_t><PyObject*>entry
        ):
            raise KeyError(entry.key)
        at = (hole + 1) & mask
        while self.buckets[at].place:  # pull back each whose way from its home passes the hole
            home = home_of(self.buckets[at].hash, self.bucket_count)
            if (at - home) & mask >= (at - hole) & mask:
                self.buckets[hole], hole = self.buckets[at], at
            at = (at + 1) & mask
        self.buckets[hole] = Bucket(0, 0)
        self.slots[entry.slot], self.first_free = self.first_free << 1 | 1, entry.slot + 1
        self.count, self.version = self.count - 1, self.version + 1
        if not self.count:
            release(self.slots, self.slot_room * sizeof(uintptr_t))
            self.slots = NULL
            self.slot_room = self.slot_count = self.first_free = 0
        cdef size_t fewer = self.bucket_count // 4
        cdef void* smaller
        if 4 * self.count < fewer and fewer >= FEWEST_BUCKETS:
            if (smaller := try_allocate(fewer * sizeof(Bucket))) != NULL:
                self.move_to(<Bucket*>memset(smaller, 0, fewer * sizeof(Bucket)), fewer)
        Py_DECREF(entry)
        return 0

    def reserve(self, size_t count, /):
        cdef size_t buckets = FEWEST_BUCKETS
        count = min(count, <size_t>MOST_KEYS)
        while 4 * count > 3 * buckets:
            buckets *= 2
        if buckets > self.bucket_count:
            self.move_to(<Bucket*>allocate_zeroed(buckets * sizeof(Bucket)), buckets)
        if count > self.slot_room:
            self.grow_slots(count)

    cdef int grow_slots(self, size_t room) except -1:
        self.slots = <uintptr_t*>reallocate(
            self.slots, self.slot_room * sizeof(uintptr_t), room * sizeof(uintptr_t)
        )
        self.slot_room = room
        return 0

    cdef void move_to(self, Bucket* buckets, size_t bucket_count) noexcept:
        cdef size_t i
        for i in range(self.bucket_count):
            if self.buckets[i].place:
                place(buckets, bucket_count, self.buckets[i])
        release(self.buckets, self.bucket_count * sizeof(Bucket))
        self.buckets, self.bucket_count = buckets, bucket_count

    def entries(self, size_t start, size_t stop, size_t most, /):
        found = []
        while start < min(stop, self.slot_count) and <size_t>len(found) < most:
            if not is_free(self.slots[start]):
                found.append(<object><PyObject*>self.slots[start])
            start += 1
        return start, found

    def nth(self, size_t rank, /):
        cdef size_t i
        for i in range(self.slot_count):
            if not is_free(self.slots[i]):
                if not rank:
                    return <object><PyObject*>self.slots[i]
                rank -= 1
        raise IndexError("there are not that many keys")
