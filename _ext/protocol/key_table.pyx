"""A keyspace's index, in 28 to 44 bytes a key. Where keys come and go, a dict takes up to 170.

It finds a key by its name, by its slot (key_slots.pxd) and by its deadline (deadlines.pxd).

Shards   The top bits of Python's keyed hash pick one of 1,024 tables. Each grows and shrinks by
         itself, so a call moves about a thousandth of the keys at most.
Buckets  Linear probing, at most three quarters full. The hash's next bits pick the home, so
         growing reads and writes in order. Removal leaves no mark behind.
Threads  Its owner does the locking.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.math cimport isnan
from libc.string cimport memcmp

from .compat cimport prefetch
from .deadlines cimport Deadline, deadline_at, drop_deadline, release_deadlines, set_deadline
from .key_slots cimport (
    PAGE_LENGTH,
    free_slot,
    give_back,
    next_in_use,
    release_slots,
    reserve_slot,
    slot_in_use,
    take_slot,
)
from .memory cimport allocate_zeroed, release, try_allocate_zeroed


cdef enum:
    FEWEST_BUCKETS = 8
    MOST_KEYS = 1 << 30
    BYTES_HEADER = 32
    LONGEST_PREFETCHED = 256  # bytes; a longer word is seldom a key, and slow to hash


cdef inline uint64_t hash_of(key) except? 0:
    """Return the shard's number, above the 32 bits that a bucket keeps."""
    return (<uint64_t>hash(key) * 0x9E3779B97F4A7C15ULL) >> (32 - SHARD_BITS)


cdef inline size_t home_of(uint32_t hash, size_t bucket_count) noexcept:
    return (<uint64_t>hash * bucket_count) >> 32


cdef inline void place(Bucket* buckets, size_t bucket_count, Bucket bucket) noexcept:
    cdef size_t at = home_of(bucket.hash, bucket_count)
    while buckets[at].entry:
        at = (at + 1) & (bucket_count - 1)
    buckets[at] = bucket


cdef void move_to(Shard* shard, void* buckets, size_t bucket_count) noexcept:
    cdef size_t i, size = shard.bucket_count * sizeof(Bucket)
    for i in range(shard.bucket_count):
        if shard.buckets[i].entry:
            place(<Bucket*>buckets, bucket_count, shard.buckets[i])
    give_back(shard.buckets, size, size)
    shard.buckets, shard.bucket_count = <Bucket*>buckets, <uint32_t>bucket_count


cdef inline int make_room(Shard* shard, size_t count) except -1:
    cdef size_t buckets = max(<size_t>shard.bucket_count, <size_t>FEWEST_BUCKETS)
    while 4 * count > 3 * buckets:
        buckets *= 2
    if buckets > shard.bucket_count:
        move_to(shard, allocate_zeroed(buckets * sizeof(Bucket)), buckets)
    return 0


cdef inline void shrink(Shard* shard) noexcept:
    cdef size_t fewer = shard.bucket_count // 4
    cdef void* smaller
    if not shard.count:
        move_to(shard, NULL, 0)
    elif 4 * <size_t>shard.count < fewer and fewer >= FEWEST_BUCKETS:
        if (smaller := try_allocate_zeroed(fewer * sizeof(Bucket))) != NULL:
            move_to(shard, smaller, fewer)


cdef inline bint take_out(Shard* shard, uint32_t hash, PyObject* entry) noexcept:
    """Return False if it is not there, as for a key that was removed already."""
    cdef Bucket* buckets = shard.buckets
    cdef size_t home, mask = shard.bucket_count - 1
    cdef size_t at, hole = home_of(hash, shard.bucket_count)
    while shard.count and buckets[hole].entry and buckets[hole].entry != entry:
        hole = (hole + 1) & mask
    if not shard.count or not buckets[hole].entry:
        return False
    at = (hole + 1) & mask
    while buckets[at].entry:  # pull back each whose way from its home passes the hole
        home = home_of(buckets[at].hash, shard.bucket_count)
        if (at - home) & mask >= (at - hole) & mask:
            buckets[hole], hole = buckets[at], at
        at = (at + 1) & mask
    buckets[hole] = Bucket(0, NULL)
    shard.count -= 1
    return True


cdef inline bint same_bytes(one, other) noexcept:
    cdef Py_ssize_t size = PyBytes_GET_SIZE(one)
    return size == PyBytes_GET_SIZE(other) and not memcmp(
        PyBytes_AS_STRING(one), PyBytes_AS_STRING(other), size
    )


cdef inline Entry entry_at(const Slots* slots, size_t slot):
    return <Entry><PyObject*>slot_in_use(slots, slot)


@cython.final
@cython.no_gc
cdef class Entry:
    pass


@cython.final
cdef class KeyTable:
    def __dealloc__(self):
        cdef size_t i, slot = 0
        while (slot := next_in_use(&self.slots, slot, self.slots.end)) < self.slots.end:
            Py_DECREF(<object><PyObject*>slot_in_use(&self.slots, slot))
            slot += 1
        release_slots(&self.slots)
        release_deadlines(&self.deadlines)
        for i in range(SHARDS):
            release(self.shards[i].buckets, self.shards[i].bucket_count * sizeof(Bucket))

    def __len__(self):
        return self.count

    @property
    def slot_count(self):
        return self.slots.end

    @property
    def expiring(self):
        return self.deadlines.count

    cpdef Entry get(self, key):
        cdef uint64_t hash = hash_of(key), version = self.version
        cdef const Shard* shard = self.shards + (hash >> 32)
        cdef size_t at = home_of(<uint32_t>hash, shard.bucket_count)
        cdef Entry entry
        while shard.count and shard.buckets[at].entry:
            if shard.buckets[at].hash == <uint32_t>hash:
                entry = <Entry>shard.buckets[at].entry
                if type(key) is bytes and type(entry.key) is bytes:
                    if same_bytes(key, entry.key):
                        return entry
                elif key == entry.key and version == self.version:
                    return entry
                elif version != self.version:
                    raise RuntimeError("the keys changed while two were compared")
            at = (at + 1) & (shard.bucket_count - 1)
        return None

    cdef int prefetch_keys(self, list requests) except -1:
        """Bring into the cache what looking up each request's first argument will read.

        A lookup misses it three times in a row. A stage at a time, the requests' misses overlap.
        """
        cdef const Shard* shards[PREFETCHED]
        cdef uint32_t hashes[PREFETCHED]
        cdef PyObject* entries[PREFETCHED]
        cdef size_t i, at, count = 0, found = 0
        cdef uint64_t hash
        cdef Entry entry
        for request in requests:
            key = (<list?>request)[1] if len(<list?>request) > 1 else None
            if type(key) is bytes and len(<bytes>key) <= LONGEST_PREFETCHED and count < PREFETCHED:
                hash = hash_of(key)
                shards[count], hashes[count] = self.shards + (hash >> 32), <uint32_t>hash
                count += shards[count].count > 0
        for i in range(count):
            prefetch(shards[i].buckets + home_of(hashes[i], shards[i].bucket_count))
        for i in range(count):
            at = home_of(hashes[i], shards[i].bucket_count)
            while shards[i].buckets[at].entry and shards[i].buckets[at].hash != hashes[i]:
                at = (at + 1) & (shards[i].bucket_count - 1)
            if shards[i].buckets[at].entry:
                entries[found] = shards[i].buckets[at].entry
                prefetch(entries[found])
                found += 1
        for i in range(found):
            entry = <Entry>entries[i]
            prefetch(<PyObject*>entry.key)
            prefetch(<char*><PyObject*>entry.key + BYTES_HEADER)
            prefetch(<PyObject*>entry.value)
        return 0

    cdef Entry insert(self, key):
        """Add a key that is absent. Without memory, nothing changes."""
        cdef uint64_t hash = hash_of(key)
        cdef Shard* shard = self.shards + (hash >> 32)
        cdef Entry entry = Entry.__new__(Entry)
        if self.count >= MOST_KEYS:
            raise MemoryError(f"a keyspace holds at most {<size_t>MOST_KEYS:,} keys")
        make_room(shard, <size_t>shard.count + 1)
        reserve_slot(&self.slots)
        Py_INCREF(entry)
        entry.key, entry.slot = key, <uint32_t>take_slot(&self.slots, <PyObject*>entry)
        place(shard.buckets, shard.bucket_count, Bucket(<uint32_t>hash, <PyObject*>entry))
        shard.count += 1
        self.count, self.version = self.count + 1, self.version + 1
        return entry

    cpdef int remove(self, Entry entry) except -1:
        if entry is None:
            raise TypeError("None is not an entry")
        cdef uint64_t hash = hash_of(entry.key)
        cdef Shard* shard = self.shards + (hash >> 32)
        if not take_out(shard, <uint32_t>hash, <PyObject*>entry):
            raise KeyError(entry.key)
        shrink(shard)
        if entry.expiry is not None:
            drop_deadline(&self.deadlines, &self.slots, entry.slot)
        free_slot(&self.slots, entry.slot)
        self.count, self.version = self.count - 1, self.version + 1
        if not self.count:
            release_slots(&self.slots)
            release_deadlines(&self.deadlines)
        Py_DECREF(entry)
        return 0

    def set_expiry(self, Entry entry not None, at, /):
        cdef double time = 0 if at is None else at
        if self.get(entry.key) is not entry:
            raise KeyError(entry.key)
        if isnan(time):
            raise ValueError("a key cannot expire at NaN")
        if at is None:
            drop_deadline(&self.deadlines, &self.slots, entry.slot)
        else:
            set_deadline(&self.deadlines, &self.slots, Deadline(time, entry.slot))
        entry.expiry = at

    cdef Entry first_due(self, double now):
        """Return the key with the earliest deadline, if that is before `now`."""
        if self.deadlines.count and deadline_at(&self.deadlines, 0).at < now:
            return entry_at(&self.slots, deadline_at(&self.deadlines, 0).slot)
        return None

    def deadline(self, size_t rank, /):
        if rank >= self.deadlines.count:
            raise IndexError("there are not that many deadlines")
        return deadline_at(&self.deadlines, rank).at

    def reserve(self, size_t count, /):
        cdef size_t i, each = min(count, <size_t>MOST_KEYS) // SHARDS
        for i in range(SHARDS if each else 0):
            make_room(self.shards + i, each)

    def entries(self, size_t start, size_t stop, size_t most, /):
        found = []
        stop = min(stop, self.slots.end)
        while start < stop and <size_t>len(found) < most:
            if (start := next_in_use(&self.slots, start, stop)) < stop:
                found.append(entry_at(&self.slots, start))
                start += 1
        return start, found

    def nth(self, size_t rank, /):
        cdef size_t _, slot, page = 0
        if rank >= self.count:
            raise IndexError("there are not that many keys")
        while rank >= self.slots.heads[page].used:
            rank -= self.slots.heads[page].used
            page += 1
        slot = next_in_use(&self.slots, page * PAGE_LENGTH, self.slots.end)
        for _ in range(rank):
            slot = next_in_use(&self.slots, slot + 1, self.slots.end)
        return entry_at(&self.slots, slot)
