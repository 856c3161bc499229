cdef extern from "glibc_heap.h" nogil:
    ctypedef struct Drain:
        pass
    void drain_stop(Drain* drain)


ctypedef struct Allocator:
    # Each returns NULL on failure. `reallocate` is only given blocks from the same allocator.
    void* (*allocate)(size_t size) noexcept nogil
    void* (*allocate_zeroed)(size_t count, size_t size) noexcept nogil
    void* (*reallocate)(void* block, size_t size) noexcept nogil
    void (*release)(void* block) noexcept nogil

ctypedef struct Buffer:  # grows at its end; all zeros is an empty one
    char* data
    size_t size
    size_t capacity


cdef class Block:
    cdef void* allocation
    cdef char* data
    cdef size_t size
    cdef int fill(self, size_t size) except -1


cdef Block new_block(size_t size)
cdef int set_allocator(const Allocator* replacement) except -1

cdef void* try_allocate(size_t size) noexcept nogil
cdef void* try_allocate_zeroed(size_t size) noexcept nogil
cdef void* try_reallocate(void* block, size_t old_size, size_t size) noexcept nogil
cdef void* allocate(size_t size) except NULL
cdef void* allocate_zeroed(size_t size) except NULL
cdef void* reallocate(void* block, size_t old_size, size_t size) except NULL
cdef void release(void* block, size_t size) noexcept nogil
cdef void return_free_pages() noexcept nogil
cdef void merge_free_blocks() noexcept nogil
cdef void drain_free_blocks(Drain* drain, size_t in_use) noexcept nogil

cdef bint buffer_try_grow(Buffer* buffer, size_t extra, size_t step) noexcept nogil
cdef int buffer_grow(Buffer* buffer, size_t extra) except -1
cdef void buffer_set_apart(Buffer* buffer) noexcept nogil
cdef void buffer_release(Buffer* buffer) noexcept nogil


cdef inline char* buffer_room(Buffer* buffer, size_t extra) except NULL:
    """Return the end of the buffer, with room after it for `extra` bytes and eight more."""
    if extra + 8 > buffer.capacity - buffer.size:
        buffer_grow(buffer, extra)
    return buffer.data + buffer.size


cdef inline char* buffer_try_room(Buffer* buffer, size_t extra) noexcept nogil:
    if extra + 8 > buffer.capacity - buffer.size:
        if not buffer_try_grow(buffer, extra, buffer.capacity // 4):
            return NULL
    return buffer.data + buffer.size
