"""Heavy hitters in a fixed number of counters (Misra and Gries, 1982), purged by the median
(Anderson, Bevan, Lang, Liberty, Rhodes and Thaler, 2017).

Promise  An item's true count is from its `count` to `count + slack`, and an item without a counter
         has at most `floor`. No slack exceeds `floor`, nor that 2 * total / capacity.
Why      When the counters are full, `floor` rises to their median upper bound and those at or
         below it go. At least half of them lose that rise, which `total` has paid for.
Ageing   Multiplying everything by one factor keeps the promise, for the decayed counts.
Threads  `lock` guards everything. The clock is read before it is acquired.
"""

cimport cython
from libc.math cimport INFINITY, exp2, isfinite
from libc.stdint cimport SIZE_MAX, int64_t, uint32_t, uint64_t

from .arguments cimport WordArray, in_seconds, real, whole, word_array
from .batch cimport Batch, open_checked_batch
from .column cimport BLOCK
from .compat cimport Span
from .items cimport BYTES, INTEGER, Item, ItemType, TypeCode, item_object, read_item, spelt_item
from .locks cimport Lock, lock_acquire, lock_release
from .members cimport (
    Members,
    Ref,
    Slot,
    member_hash,
    member_value,
    members_find,
    members_init,
    members_insert,
    members_release,
    members_reserve,
    members_size,
    next_record,
    record_key,
)
from .memory cimport Block, buffer_room, new_block
from .ordering cimport Keyed, key_of_double, sort_keyed
from .secret cimport secret


cdef double AGEING_STEP = 0.125  # of a half-life
cdef object ONE = 1

ctypedef struct Counter:
    double count
    double slack
    TypeCode type


cdef inline Counter* counter_of(const Members* table, Ref ref) noexcept:
    return <Counter*>member_value(table, ref)


cdef inline double upper_bound(const Members* table, Ref ref) noexcept:
    return counter_of(table, ref).count + counter_of(table, ref).slack


cdef double bound_at_rank(const Members* table, size_t rank) except -1:
    """The upper bound with `rank` smaller ones before it."""
    cdef double least = INFINITY
    cdef size_t i, at_least = 0
    cdef Ref ref = 0
    while ref := next_record(table, ref):
        if upper_bound(table, ref) < least:
            least, at_least = upper_bound(table, ref), 0
        at_least += upper_bound(table, ref) == least
    if at_least > rank:  # the usual case: most items came just once
        return least
    cdef Block block = new_block(2 * table.count * sizeof(Keyed))
    cdef Keyed* bounds = <Keyed*>block.data
    for i in range(table.count):
        ref = next_record(table, ref)
        bounds[i] = Keyed(key_of_double(upper_bound(table, ref)), ref)
    sort_keyed(bounds, bounds + table.count, table.count)
    return upper_bound(table, bounds[rank].value)


cdef Counter* counter_like(
    Members* table, const Members* source, Ref ref, double slack
) except NULL:
    """Find or make, with that slack, the counter for an item of another table."""
    cdef Span key = record_key(source.records.data, ref)
    cdef uint32_t hash = member_hash(table, key)
    cdef Slot* slot = members_find(table, key, hash)
    if slot:
        return counter_of(table, slot.ref)
    cdef Counter* counter = counter_of(table, members_insert(table, key, BYTES, hash))
    counter[0] = Counter(0, slack, counter_of(source, ref).type)
    return counter


cdef int insert_counters(Members* table, triples) except -1:
    cdef Item read
    for item, count, slack in triples:
        item = read_item(item, &read)
        if members_find(table, read.span, member_hash(table, read.span)):
            raise ValueError("it has an item twice")
        ref = members_insert(table, read.span, BYTES, member_hash(table, read.span))
        counter_of(table, ref)[0] = Counter(count, slack, read.type)
    return 0


cdef TopKBase imported(double seen, double floor, triples):
    cdef TopKBase sketch = TopKBase.__new__(TopKBase)
    sketch.seen, sketch.floor = seen, floor
    insert_counters(&sketch.table, triples)
    return sketch


cdef Ref list_counters(const Members* table, Ref after, size_t most, list flat) except? 0:
    """Append items, counts and slacks, up to `most` bytes. Return the last one's place, or 0.

    Making a tuple could start a collection under the lock. So the list is flat, and an item that
    is not bytes, text or an int is in it as a Spelling.
    """
    cdef const char* records = table.records.data
    cdef Ref ref = after
    while ref := next_record(table, ref):
        key, type = record_key(records, ref), counter_of(table, ref).type
        flat.append(item_object(key, <ItemType>type) if type <= INTEGER else spelt_item(key, type))
        flat.append(counter_of(table, ref).count)
        flat.append(counter_of(table, ref).slack)
        if ref - after >= most // 8:
            break
    return ref


cdef list in_triples(list flat):
    return list(zip(flat[::3], flat[1::3], flat[2::3]))


cdef class TopKBase:
    cdef Lock lock
    cdef Members table
    cdef double floor
    cdef double seen
    cdef uint64_t purges  # and merges: the times that `table` was replaced
    cdef readonly size_t k
    cdef readonly size_t counters
    cdef readonly double _half_life  # 0 without ageing
    cdef readonly object _clock
    cdef double aged_at

    def __cinit__(self):
        members_init(&self.table, sizeof(Counter), secret)

    def __dealloc__(self):
        members_release(&self.table)

    def _set_up(self, k, counters, double half_life, clock):
        cdef size_t top = whole(k, "k", 1, 1 << 22)
        cdef size_t capacity = whole(counters, "counters", 2 * top, 1 << 28)
        if not 0 <= half_life < INFINITY:
            raise ValueError(f"half_life must be above 0 seconds and finite, not {half_life}")
        cdef double now = in_seconds(clock(), "the clock's reading") if half_life else 0
        if self.counters:
            raise RuntimeError("a TopK can be initialised only once")
        self._clock, self.aged_at = clock, now
        self.k, self.counters, self._half_life = top, capacity, half_life

    @cython.final
    cdef double now(self) except? -1:
        if not self.counters:
            raise RuntimeError("the TopK was never initialised")
        if not self._half_life:
            return 0
        cdef double now = in_seconds(self._clock(), "the clock's reading")
        if not isfinite(now):
            raise ValueError(f"the clock's reading must be finite, not {now}")
        return now

    @cython.final
    cdef inline void acquire(self, double now) noexcept:
        lock_acquire(&self.lock)
        if self._half_life and now - self.aged_at >= AGEING_STEP * self._half_life:
            self.scale(exp2((self.aged_at - now) / self._half_life))
            self.aged_at = now

    cdef void scale(self, double factor) noexcept:
        cdef Ref ref = 0
        while ref := next_record(&self.table, ref):
            counter_of(&self.table, ref).count *= factor
            counter_of(&self.table, ref).slack *= factor
        self.floor *= factor
        self.seen *= factor

    cdef int purge(self) except -1:
        """Keep at most half of the counters."""
        cdef double floor = bound_at_rank(&self.table, self.table.count - self.counters // 2 - 1)
        cdef Members kept
        cdef Ref ref = 0
        members_init(&kept, sizeof(Counter), secret)
        kept.salt = self.table.salt  # callers hold hashes
        try:
            members_reserve(&kept, 2 * self.counters)  # sparse slots make misses quick
            buffer_room(&kept.records, self.table.records.size)
            while ref := next_record(&self.table, ref):
                if upper_bound(&self.table, ref) > floor:
                    counter_like(&kept, &self.table, ref, 0)[0] = counter_of(&self.table, ref)[0]
            self.table, kept = kept, self.table
            self.purges += 1
            self.floor = max(self.floor, floor)
        finally:
            members_release(&kept)
        return 0

    @cython.final
    cdef inline double tally(self, Span key, TypeCode type, uint32_t hash, double count) except -1:
        cdef Slot* slot = members_find(&self.table, key, hash)
        cdef Counter* counter
        if slot:
            counter = counter_of(&self.table, slot.ref)
        else:
            if self.table.count >= self.counters:
                self.purge()
            counter = counter_of(&self.table, members_insert(&self.table, key, BYTES, hash))
            counter.slack, counter.type = self.floor, type
        counter.count += count
        self.seen += count
        return counter.count

    def add(self, item, count=1):
        cdef double amount = 1 if count is ONE else whole(count, "count", 1, 2**53)
        cdef Item read
        item = read_item(item, &read)
        self.acquire(self.now())
        try:
            amount = self.tally(read.span, read.type, member_hash(&self.table, read.span), amount)
        finally:
            lock_release(&self.lock)
        return int(amount + 0.5) if self._half_life else int(amount)

    def _update(self, batch, counts, /):
        """`counts` is None, or an array with a 64-bit count for each item."""
        cdef Batch reader = open_checked_batch(batch)
        cdef WordArray given = None if counts is None else word_array(counts)
        cdef const Span* keys = reader.spans.items
        cdef uint32_t hashes[BLOCK]
        cdef double count = 1, now = self.now()
        cdef size_t i, done = 0
        while reader.next_spans():
            if given is not None and done + reader.spans.count > given.length:
                raise ValueError(f"there are more items than the {given.length:,} counts")
            self.acquire(now)
            try:
                for i in range(reader.spans.count):
                    hashes[i] = member_hash(&self.table, keys[i]) if keys[i].data else 0
                for i in range(reader.spans.count):
                    if given is not None:
                        count = (<const int64_t*>given.data)[done + i]
                    if keys[i].data and count > 0:
                        self.tally(keys[i], reader.types[i], hashes[i], count)
            finally:
                lock_release(&self.lock)
            done, now = done + reader.spans.count, self.now()
        if given is not None and done < given.length:
            raise ValueError(f"there are {done:,} items but {given.length:,} counts")

    def decay(self, factor=0.5):
        cdef double by = real(factor, "factor")
        if not 0 <= by <= 1:
            raise ValueError(f"factor must be from 0 to 1, not {by}")
        lock_acquire(&self.lock)
        self.scale(by)
        lock_release(&self.lock)

    def _bounds(self, item, /):
        cdef Item read
        item = read_item(item, &read)
        self.acquire(self.now())
        cdef Slot* slot = members_find(&self.table, read.span, member_hash(&self.table, read.span))
        cdef Counter counter = Counter(0, self.floor, BYTES)
        if slot:
            counter = counter_of(&self.table, slot.ref)[0]
        lock_release(&self.lock)
        return counter.count, counter.count + counter.slack

    def _backdate(self, double age, /):
        """Note that the counts are as they stood `age` seconds ago."""
        cdef double now = self.now()
        lock_acquire(&self.lock)
        self.aged_at = now - age
        lock_release(&self.lock)

    def _export(self, bint aged=True):
        """Return the total, the floor, the time since ageing, and (item, count, slack) triples.

        Unless `aged`, a step of ageing that is due stays due, so the sketch goes on as it would.
        """
        cdef list flat = []
        cdef double now = self.now(), seen, floor, age
        self.acquire(now if aged else -INFINITY)
        try:
            seen, floor, age = self.seen, self.floor, max(0.0, now - self.aged_at)
            list_counters(&self.table, 0, SIZE_MAX, flat)
        finally:
            lock_release(&self.lock)
        return seen, floor, age, in_triples(flat)

    def _clone(self, bint aged=True):
        """Return what `_export` does, with the counters in a bare sketch instead of triples."""
        cdef TopKBase twin = TopKBase.__new__(TopKBase)
        cdef double now = self.now(), age
        cdef Ref ref = 0
        self.acquire(now if aged else -INFINITY)
        try:
            twin.seen, twin.floor, age = self.seen, self.floor, max(0.0, now - self.aged_at)
            members_reserve(&twin.table, self.table.count)
            buffer_room(&twin.table.records, self.table.records.size)
            while ref := next_record(&self.table, ref):
                counter_like(&twin.table, &self.table, ref, 0)[0] = counter_of(&self.table, ref)[0]
        finally:
            lock_release(&self.lock)
        return twin.seen, twin.floor, age, twin

    def _export_parts(self, size_t part_size, /):
        """Yield the total, the floor and some of the triples, for a sketch that does not age."""
        cdef uint64_t purges = self.purges
        cdef double seen, floor
        cdef Ref ref = 0
        while True:
            flat = []
            lock_acquire(&self.lock)
            try:
                if self.purges != purges:  # `ref` would point into another table
                    raise RuntimeError("the TopK changed while it was being saved")
                seen, floor = self.seen, self.floor
                ref = list_counters(&self.table, ref, part_size, flat)
            finally:
                lock_release(&self.lock)
            yield seen, floor, in_triples(flat)
            if not ref:
                return

    def _extend(self, triples, /):
        """Take a further part, in a sketch that nobody else has yet."""
        insert_counters(&self.table, triples)
        if self.table.count > self.counters:
            raise ValueError("it has more items than counters")

    cdef int add_counters(self, TopKBase other) except -1:
        """Agarwal and others (2012). Without memory, it stops half way."""
        cdef const Members* theirs = &other.table
        cdef Counter* counter
        cdef Ref ref = 0
        members_reserve(&self.table, self.table.count + theirs.count)
        while ref := next_record(&self.table, ref):
            key = record_key(self.table.records.data, ref)
            if not members_find(theirs, key, member_hash(theirs, key)):
                counter_of(&self.table, ref).slack += other.floor
        while ref := next_record(theirs, ref):
            counter = counter_like(&self.table, theirs, ref, self.floor)
            counter.count += counter_of(theirs, ref).count
            counter.slack += counter_of(theirs, ref).slack
        self.floor += other.floor
        self.seen += other.seen
        return self.purge() if self.table.count > self.counters else 0

    def _merge(self, *exports):
        """Add all of these, or none. Each is a clone, or a total, a floor and triples."""
        cdef list sketches = [self] + [
            one if isinstance(one, TopKBase) else imported(one[0], one[1], one[2])
            for one in exports
        ]
        cdef TopKBase merged = TopKBase.__new__(TopKBase)
        merged.counters = self.counters
        self.acquire(self.now())
        try:
            if self.floor:  # as `purge` did, unless stored data claims counters that it lacks
                members_reserve(&merged.table, min(2 * self.counters, 16 * self.table.count))
            for sketch in sketches:
                merged.add_counters(<TopKBase>sketch)
            self.table, merged.table = merged.table, self.table
            self.purges += 1
            self.floor, self.seen = merged.floor, merged.seen
        finally:
            lock_release(&self.lock)

    @property
    def total(self):
        self.acquire(self.now())
        cdef double seen = self.seen
        lock_release(&self.lock)
        return round(seen)

    @property
    def max_error(self):
        self.acquire(self.now())
        cdef double floor = self.floor
        lock_release(&self.lock)
        return round(floor)

    @property
    def nbytes(self):
        return members_size(&self.table)
