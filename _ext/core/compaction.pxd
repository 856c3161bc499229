from libc.stdint cimport uint32_t

from .members cimport Members, Ref


ctypedef struct Evacuation:  # all zeros when there is none
    Ref limit   # the window has the Refs from the gap up to this one
    Ref lowest  # of those that this pass has left behind the gap

cdef bint compaction_slide(Members* members) noexcept
cdef void evacuation_open(const Members* members, Evacuation* evacuation) noexcept
cdef size_t evacuate(
    Members* members, Evacuation* evacuation, uint32_t* refs, size_t count, Py_ssize_t* budget
) noexcept
cdef void evacuation_end_pass(Members* members, Evacuation* evacuation) noexcept
