from .items cimport ItemStep


cdef enum Form:
    ONE_ITEM
    ANSWERS_EACH  # a list of items, and a list of answers
    ANSWERS_ANY  # a list of items, and 1 if the value changed, or 0


cdef class ItemHandler:
    cdef object kind, otherwise
    cdef ItemStep step
    cdef Form form
    cdef dict __dict__

    cdef object answer(self, value, list words, Py_ssize_t first, bint* has_changed)


cdef inline bint takes_words(ItemHandler handler, Py_ssize_t count) noexcept:
    """Say whether a request of so many words has the items that the step needs."""
    return handler is not None and (count == 3 or (count > 3 and handler.form != ONE_ITEM))
