"""The `limits` package's counters (counter_records.pxd) in a shared file."""

from libc.stdint cimport uint8_t

from .counter_records cimport FIXED, Query, answer, forget_key, is_sound_counter
from .counters cimport read_query
from .items cimport Item, read_item
from .records cimport Key, Place
from .shared_table cimport SharedTable


cdef class SharedCountersBase(SharedTable):
    def __cinit__(self):
        self.may_step_back = True

    cdef bint is_sound(self, uint8_t kind, Place place, double now) noexcept:
        return is_sound_counter(kind, place)

    def ask(self, int kind, key, limit, length, amount, /):
        cdef Query query
        cdef Item item
        read_query(&query, kind, limit, length, amount)
        key = read_item(key, &item)
        query.key = self.key(item.span, kind)
        self.begin()
        while not answer(&self.table, &query) and self.make_room():
            pass
        self.end()
        return query.is_allowed, query.count, query.previous, query.time

    def forget(self, key, /):
        cdef Item item
        key = read_item(key, &item)
        cdef Key hashed = self.key(item.span, FIXED)
        self.begin()
        forget_key(&self.table, hashed)
        self.end()
