"""Keeping objects from the cyclic collector, since a full collection visits all that it tracks."""

from cpython.object cimport PyObject


cdef extern from "Python.h":
    bint PyObject_GC_IsTracked(object anything)
    void PyObject_GC_UnTrack(void* container)


cdef inline list untracked_list():
    """Return an empty list, for an owner that puts nothing in it which could lead back to it."""
    cdef list made = []
    PyObject_GC_UnTrack(<PyObject*>made)
    return made
