"""Replies are plain Python values, and these few classes for what Python has no type for."""

cimport cython


class CommandError(Exception):
    """An error reply. Raise it, or return it inside an array. Its first word is the code."""

    __module__ = "probds.commands"


class Status(str):
    """A short fixed text such as OK, sent as a simple string."""

    __module__ = "probds.commands"
    __slots__ = ()


class Pairs(list):
    """(member, score) pairs: nested in RESP3, one flat array in RESP2."""

    __module__ = "probds.commands"
    __slots__ = ()


class Fields(dict):
    """A map in RESP3, and an array of its values alone in RESP2."""

    __module__ = "probds.commands"
    __slots__ = ()


@cython.final
cdef class NullArray:
    """No result where an array was due: RESP2 spells that apart from a missing string."""

    def __repr__(self):
        return "NULL_ARRAY"


NULL_ARRAY = NullArray()
