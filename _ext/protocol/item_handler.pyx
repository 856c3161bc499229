"""The handler of a command `NAME key item...` whose usual case is one step of a kernel.

It takes the step on the key's value, and leaves the rest to a Python function: a key that is
missing or of another kind, and items that the step does not decide. A step decides all of a
request's items or none, so that function never finds its work half done.

Any host can call it as it calls other handlers. One that has the value and the items at hand can
take the step itself, and so run no Python at all.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uint8_t

from .compat cimport Span
from .items cimport CHANGED, NO, UNDECIDED, StepResult

from functools import partial, update_wrapper

from probds._native.resp import CommandError


cdef inline Span span_of(word) except *:
    if type(word) is not bytes:
        raise TypeError(f"an item is bytes, not {type(word).__name__}")
    return Span(<bytes>word, len(<bytes>word))


@cython.final
cdef class ItemHandler:
    def __cinit__(self, kind, ItemStep step not None, Form form, otherwise):
        self.kind, self.step, self.form, self.otherwise = kind, step, form, otherwise
        update_wrapper(self, otherwise)

    @property
    def takes_list(self):
        return self.form != ONE_ITEM

    def __call__(self, db, key, items):
        cdef bint has_changed = False
        try:
            value = db.get(key, self.kind)
        except CommandError:
            value = None
        words = [items] if self.form == ONE_ITEM else list(items)
        if (reply := self.answer(value, words, 0, &has_changed)) is None:
            return self.otherwise(db, key, items)
        if has_changed:
            db.changed(key)
        return reply

    cdef object answer(self, value, list words, Py_ssize_t first, bint* has_changed):
        """Return the reply for the items from `first` on, or None if they are undecided."""
        cdef Py_ssize_t at, count = len(words) - first
        cdef StepResult result
        if self.form == ONE_ITEM:
            result = self.step.take(value, span_of(words[first]))
            has_changed[0] = result == CHANGED
            return None if result == UNDECIDED else result != NO
        # Made first, since nothing may fail once the value has changed.
        cdef list reply = [False] * count if self.form == ANSWERS_EACH else None
        cdef Span* items = <Span*>PyMem_Malloc(count * (sizeof(Span) + 1))
        if not items:
            raise MemoryError
        cdef uint8_t* answers = <uint8_t*>(items + count)
        try:
            for at in range(count):
                items[at] = span_of(words[first + at])
            result = self.step.take_all(value, items, count, answers)
            has_changed[0] = result == CHANGED
            if result == UNDECIDED:
                return None
            if reply is None:
                return 1 if result == CHANGED else 0
            for at in range(count):
                reply[at] = answers[at] != 0
            return reply
        finally:
            PyMem_Free(items)


def tries_first(kind, step, /):
    return partial(ItemHandler, kind, step, ONE_ITEM)


def tries_all_first(kind, step, /, *, bint answers_each=True):
    return partial(ItemHandler, kind, step, ANSWERS_EACH if answers_each else ANSWERS_ANY)
