/* Ways around three habits of glibc's malloc, each of which stops a large structure's caller for
 * tens of milliseconds. Off Linux they do nothing.
 */
#ifndef PROBDS_GLIBC_HEAP_H
#define PROBDS_GLIBC_HEAP_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct { /* all zeros to start */
    size_t peak; /* the most that the owner has had in small blocks, less what has been drained */
    void *held;  /* a list of drained blocks */
} Drain;

static inline void drain_stop(Drain *drain) {
    while (drain->held) {
        void *block = drain->held;
        drain->held = *(void **)block;
        free(block);
    }
    drain->peak = 0;
}

#if defined(__linux__)
#include <sys/mman.h>
#include <unistd.h>
#endif

/* For a block that is about to be freed: the pages wholly within it go back to the system now. */
static inline void drop_whole_pages(void *block, size_t size) {
#if defined(__linux__) && defined(MADV_DONTNEED)
    uintptr_t mask = (uintptr_t)sysconf(_SC_PAGESIZE) - 1;
    uintptr_t start = ((uintptr_t)block + mask) & ~mask, end = ((uintptr_t)block + size) & ~mask;
    if (start < end) madvise((void *)start, end - start, MADV_DONTNEED);
#endif
}

#if defined(__GLIBC__) && defined(__linux__)
/* It merges small freed blocks only when a large one is asked for, however many there are. */
static inline void heap_merge_freed(void) {
    void *volatile block = malloc(2048);
    free(block);
}

/* It keeps blocks of up to 32 MiB in the heap, and copies them as they grow. A larger one has its
 * own mapping, also after it is cut down, and grows with no copy. Returns where the block now is. */
static inline void *heap_set_apart(void *block, size_t used, size_t capacity) {
    void *volatile large = malloc(33 << 20);
    void *apart = large ? realloc(large, capacity) : NULL;
    if (!apart) {
        free(large);
        return block;
    }
    memcpy(apart, block, used);
    free(block);
    return apart;
}

/* The last of many small blocks to be freed takes all their pages back to the system with it. So,
 * shortly before, borrow the free room two megabytes a call, and drop its pages. */
static inline void drain_step(Drain *drain, size_t in_use) {
    enum { BLOCK = 64 << 10, AT_ONCE = 32, LEAST_PEAK = 16 << 20 };
    if (!drain->held) {
        if (in_use > drain->peak) drain->peak = in_use;
        if (drain->peak < LEAST_PEAK || in_use > drain->peak / 256) return;
    }
    void *end_of_heap = sbrk(0);
    for (int i = 0; i < AT_ONCE; i++) {
        void **block = drain->peak >= BLOCK && sbrk(0) == end_of_heap ? malloc(BLOCK) : NULL;
        if (!block) {
            drain_stop(drain);
            return;
        }
        drop_whole_pages(block + 1, BLOCK - sizeof(*block));
        *block = drain->held;
        drain->held = block, drain->peak -= BLOCK;
    }
}
#else
#define heap_merge_freed() ((void)0)
#define heap_set_apart(block, used, capacity) (block)
#define drain_step(drain, in_use) ((void)0)
#endif

#endif
