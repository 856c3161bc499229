"""Pausing the cyclic collector, and keeping objects from it: it visits all that it tracks."""

from cpython.object cimport PyObject


cdef extern from "Python.h":
    """
    /* From 3.12 on, no allocation starts a collection. */
    #if PY_VERSION_HEX < 0x030C0000
    #define pause_collector() PyGC_Disable()
    #define resume_collector(was_on) ((was_on) ? (void)PyGC_Enable() : (void)0)
    #else
    #define pause_collector() 0
    #define resume_collector(was_on) ((void)(was_on))
    #endif
    """
    bint pause_collector()
    void resume_collector(bint was_on)
    bint PyObject_GC_IsTracked(object anything)
    void PyObject_GC_UnTrack(void* container)


cdef inline list untracked_list():
    """Return an empty list, for an owner that puts nothing in it which could lead back to it."""
    cdef list made = []
    PyObject_GC_UnTrack(<PyObject*>made)
    return made
