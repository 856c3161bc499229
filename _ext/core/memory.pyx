"""The one allocator behind every kernel.

A host replaces it so that its own accounting sees our memory: inside Redis, `maxmemory` cannot
see malloc. Blocks are released with their size, which keeps `allocated()` exact without headers.
"""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free, malloc, realloc
from libc.string cimport memcmp, memcpy


cdef extern from "atomics.h" nogil:
    """
    #if defined(__linux__)
    #include <sys/mman.h>
    #endif

    /* Filters and tables are read at random, so small pages cost a TLB miss per item. */
    static void advise_huge_pages(void *block, size_t size) {
    #if defined(MADV_HUGEPAGE)
        uintptr_t start = (uintptr_t)block & ~(uintptr_t)4095;
        if (size >= (size_t)4 << 20)
            madvise((void *)start, (uintptr_t)block + size - start, MADV_HUGEPAGE);
    #endif
    }

    #if defined(__GLIBC__)
    #include <malloc.h>
    #else
    #define malloc_trim(pad) 0
    #endif
    """
    int malloc_trim(size_t pad)
    void advise_huge_pages(void* block, size_t size)
    int64_t atomic_add64(int64_t* word, int64_t amount)


cdef extern from "glibc_heap.h" nogil:
    void heap_merge_freed()
    void* heap_set_apart(void* block, size_t used, size_t capacity)
    void drain_step(Drain* drain, size_t in_use)


cdef enum:
    HUGE_PAGE = 2 << 20

cdef Allocator allocator = Allocator(malloc, calloc, realloc, free)
cdef int64_t bytes_in_use = 0


cdef int set_allocator(const Allocator* replacement) except -1:
    global allocator
    if bytes_in_use:
        raise RuntimeError("the allocator can only be replaced before any structure exists")
    allocator = replacement[0]
    return 0


cdef inline void* counted(void* block, size_t size) noexcept nogil:
    if block:
        atomic_add64(&bytes_in_use, <int64_t>size)
        advise_huge_pages(block, size)
    return block


cdef inline void* required(void* block, size_t size) except NULL:
    if not block:
        raise MemoryError(f"cannot allocate {size:,} bytes")
    return block


cdef void* try_allocate(size_t size) noexcept nogil:
    """For work that can wait, or that runs without the GIL: NULL instead of an exception."""
    return counted(allocator.allocate(size or 1), size)


cdef void* try_allocate_zeroed(size_t size) noexcept nogil:
    return counted(allocator.allocate_zeroed(1, size or 1), size)


cdef void* try_reallocate(void* block, size_t old_size, size_t size) noexcept nogil:
    if not block:
        return try_allocate(size)
    block = allocator.reallocate(block, size or 1)
    if block:
        atomic_add64(&bytes_in_use, <int64_t>size - <int64_t>old_size)
        advise_huge_pages(block, size)
    return block


cdef void* allocate(size_t size) except NULL:
    return required(try_allocate(size), size)


cdef void* allocate_zeroed(size_t size) except NULL:
    return required(try_allocate_zeroed(size), size)


cdef void* reallocate(void* block, size_t old_size, size_t size) except NULL:
    return required(try_reallocate(block, old_size, size), size)


cdef void release(void* block, size_t size) noexcept nogil:
    if block:
        allocator.release(block)
        atomic_add64(&bytes_in_use, -<int64_t>size)


cdef void return_free_pages() noexcept nogil:
    """glibc keeps what is freed in the middle of its heap until asked. It takes milliseconds."""
    if allocator.release == free:
        malloc_trim(0)


cdef void merge_free_blocks() noexcept nogil:
    if allocator.release == free:
        heap_merge_freed()


cdef void drain_free_blocks(Drain* drain, size_t in_use) noexcept nogil:
    if allocator.release == free:
        drain_step(drain, in_use)


cdef bint buffer_try_grow(Buffer* buffer, size_t extra, size_t step) noexcept nogil:
    """Grow by about `step`, or more if `extra` bytes need it."""
    cdef size_t capacity = max(buffer.size + extra + 8, buffer.capacity + step)
    # Linux moves a block's huge pages whole only if it fills them, with malloc's header.
    cdef size_t whole_pages = capacity // HUGE_PAGE * HUGE_PAGE
    if whole_pages >= 4 * HUGE_PAGE and whole_pages >= buffer.size + extra + 72:
        capacity = whole_pages - 64
    cdef char* data = <char*>try_reallocate(buffer.data, buffer.capacity, capacity)
    if data:
        buffer.data, buffer.capacity = data, capacity
    return data != NULL


cdef int buffer_grow(Buffer* buffer, size_t extra) except -1:
    if not buffer_try_grow(buffer, extra, buffer.capacity // 4):
        required(NULL, buffer.size + extra)
    return 0


cdef void buffer_set_apart(Buffer* buffer) noexcept nogil:
    if allocator.release == free:
        buffer.data = <char*>heap_set_apart(buffer.data, buffer.size, buffer.capacity)


cdef void buffer_release(Buffer* buffer) noexcept nogil:
    release(buffer.data, buffer.capacity)
    buffer[0] = Buffer(NULL, 0, 0)


@cython.final
cdef class Block:
    """A writable buffer of zeros that starts on a cache line."""

    def __init__(self, size_t size):
        if self.allocation:
            raise RuntimeError("a block cannot change its size")
        self.fill(size)

    cdef int fill(self, size_t size) except -1:
        self.allocation = allocate_zeroed(min(size, <size_t>1 << 62) + 63)
        self.data = <char*>self.allocation + (-<size_t>self.allocation & 63)
        self.size = size
        return 0

    def __dealloc__(self):
        release(self.allocation, self.size + 63)

    def __len__(self):
        return self.size

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.size, False, flags)

    def write_sparsely(self, size_t offset, bytes data not None, /):
        """Copy in bytes where there are still zeros. A page that stays zero takes no memory."""
        cdef const char* source = data
        cdef size_t count, left = len(data)
        if offset > self.size or left > self.size - offset:
            raise ValueError("the data runs past the end of the block")
        while left:
            count = min(left, 4096 - (<size_t>self.data + offset) % 4096)
            if source[0] or memcmp(source, source + 1, count - 1):
                memcpy(self.data + offset, source, count)
            source, offset, left = source + count, offset + count, left - count


cdef Block new_block(size_t size):
    """Like Block(size), but it cannot start a garbage collection, so it is safe under a lock."""
    cdef Block block = Block.__new__(Block)
    block.fill(size)
    return block


def allocated():
    """Return the bytes that all kernels in this process hold."""
    return atomic_add64(&bytes_in_use, 0)


cdef int64_t successes_left = 0


cdef inline bint due_to_fail() noexcept nogil:
    return atomic_add64(&successes_left, -1) == -1


cdef void* failing_malloc(size_t size) noexcept nogil:
    return NULL if due_to_fail() else malloc(size)


cdef void* failing_calloc(size_t count, size_t size) noexcept nogil:
    return NULL if due_to_fail() else calloc(count, size)


cdef void* failing_realloc(void* block, size_t size) noexcept nogil:
    return NULL if due_to_fail() else realloc(block, size)


def fail_after(successes):
    """For tests: fail one allocation after that many more, or none if `successes` is None.

    Returns whether the failure that was last asked for has happened.
    """
    global allocator, successes_left
    if allocator.release != free:
        raise RuntimeError("a host has replaced the allocator")
    cdef bint happened = successes_left < 0
    successes_left = successes or 0
    if successes is None:
        allocator = Allocator(malloc, calloc, realloc, free)
    else:
        allocator = Allocator(failing_malloc, failing_calloc, failing_realloc, free)
    return happened
