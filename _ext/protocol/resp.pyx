"""Replies are plain Python values, and these few classes for what Python has no type for."""

cimport cython


class CommandError(Exception):
    __module__ = "probds.commands"


class Status(str):
    __module__ = "probds.commands"
    __slots__ = ()


class Pairs(list):
    __module__ = "probds.commands"
    __slots__ = ()


class Fields(dict):
    __module__ = "probds.commands"
    __slots__ = ()


class Declined(int):
    __slots__ = ()


@cython.final
cdef class NullArray:
    """No result where an array was due: RESP2 spells that apart from a missing string."""

    def __repr__(self):
        return "NULL_ARRAY"


NULL_ARRAY = NullArray()

# CPython hides the signature that starts a docstring only for a class written in C.
for reply_type in (CommandError, Status, Pairs, Fields, Declined):
    reply_type.__doc__ = reply_type.__doc__.rpartition("--\n\n")[2]
del reply_type
