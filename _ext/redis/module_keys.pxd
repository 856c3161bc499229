from libc.stdint cimport int64_t

from .module_api cimport EVENT_OF_MODULE, OPEN_READ, OPEN_WRITE, Ctx, Handle, Str, api


cdef class OpenKey:
    cdef bytes name
    cdef Str* string
    cdef bint owns_string, is_changed
    cdef Handle* handle
    cdef object kind, value
    cdef OpenKey next

    cdef long long expiry(self) noexcept
    cdef void set_expiry(self, long long expiry) noexcept
    cdef void close(self) noexcept


cdef class ServerContext:
    cdef Ctx* ctx
    cdef unsigned long thread
    cdef bint may_write, knows_time
    cdef int64_t time
    cdef OpenKey first, last, first_changed
    cdef dict others
    cdef list replicated

    cdef int require_running(self) except -1
    cdef int64_t read_clock(self) except -1
    cdef int expect(self, name, Str* string) except -1
    cdef OpenKey open(self, key)
    cdef OpenKey open_to_write(self, key)
    cdef void mark(self, OpenKey key) noexcept
    cdef int write_back(self, OpenKey key, kind, value, bint keep_expiry) except -1
    cdef void close(self) noexcept
    cdef void announce(self, const char* event) noexcept


cdef ServerContext new_context(Ctx* ctx, bint may_write)


cdef inline Handle* open_key(Ctx* ctx, Str* name, bint may_write) noexcept:
    """Return NULL for a missing key in a command that only reads."""
    return api.OpenKey(ctx, name, OPEN_READ | (OPEN_WRITE if may_write else 0))


cdef inline void announce_change(Ctx* ctx, Str* name, const char* event) noexcept:
    """Tell watchers, caching clients and subscribers. The key must be closed."""
    api.SignalModifiedKey(ctx, name)
    api.NotifyKeyspaceEvent(ctx, EVENT_OF_MODULE, event, name)
