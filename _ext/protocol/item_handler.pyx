"""The handler of a command `NAME key item` whose usual case is one step of a kernel.

It takes the step on the key's value, and leaves the rest to a Python function: a key that is
missing or of another kind, and an item that the step does not decide. Any host can call it as it
calls other handlers. One that has the value and the item at hand can take the step itself, and so
make no Python object at all.
"""

cimport cython

from .compat cimport Span
from .items cimport CHANGED, NO, UNDECIDED, StepResult

from functools import partial, update_wrapper

from probds._native.resp import CommandError


@cython.final
cdef class ItemHandler:
    def __cinit__(self, kind, ItemStep step not None, otherwise):
        self.kind, self.step, self.otherwise = kind, step, otherwise
        update_wrapper(self, otherwise)

    def __call__(self, db, key, bytes item not None):
        try:
            value = db.get(key, self.kind)
        except CommandError:
            value = None
        cdef StepResult result = self.step.take(value, Span(item, len(item)))
        if result == UNDECIDED:
            return self.otherwise(db, key, item)
        if result == CHANGED:
            db.changed(key)
        return result != NO


def tries_first(kind, step, /):
    """Decorate a handler, so that it gets only what `step` leaves undecided for this ValueType."""
    return partial(ItemHandler, kind, step)
