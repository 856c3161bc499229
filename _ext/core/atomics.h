/* The few atomic operations that the kernels need, on words of 64, 32 and 8 bits. */
#ifndef PROBDS_ATOMICS_H
#define PROBDS_ATOMICS_H

#include "compat.h"

#if defined(HAVE_GNU_C)
#define atomic_read(word) __atomic_load_n(word, __ATOMIC_SEQ_CST)
#define atomic_write32(word, value) __atomic_store_n(word, value, __ATOMIC_RELEASE)
#define atomic_add32(word, amount) __atomic_add_fetch(word, amount, __ATOMIC_SEQ_CST)
#define atomic_add64(word, amount) __atomic_add_fetch(word, amount, __ATOMIC_RELAXED)
#define atomic_swap32(word, value) __atomic_exchange_n(word, value, __ATOMIC_ACQUIRE)
#define atomic_read64(word) __atomic_load_n(word, __ATOMIC_ACQUIRE)
#define atomic_write64(word, value) __atomic_store_n(word, value, __ATOMIC_RELEASE)
#define atomic_replace64(word, old, value) __sync_bool_compare_and_swap(word, old, value)
#define atomic_read8(word) __atomic_load_n(word, __ATOMIC_RELAXED)
#define atomic_replace8(word, old, value) __sync_bool_compare_and_swap(word, old, value)
#define read_fence() __atomic_thread_fence(__ATOMIC_ACQUIRE)
#define compiler_fence() __atomic_signal_fence(__ATOMIC_SEQ_CST)
#else
#define atomic_read(word) _InterlockedOr((volatile long *)(word), 0)
#define atomic_write32(word, value) _InterlockedExchange((volatile long *)(word), value)
#define atomic_add32(word, amount) \
    (_InterlockedExchangeAdd((volatile long *)(word), amount) + (amount))
#define atomic_add64(word, amount) (_InterlockedExchangeAdd64(word, amount) + (amount))
#define atomic_swap32(word, value) _InterlockedExchange((volatile long *)(word), value)
#define atomic_replace64(word, old, value) \
    (_InterlockedCompareExchange64((volatile int64_t *)(word), value, old) == (int64_t)(old))
#define atomic_read8(word) (*(const volatile uint8_t *)(word))
#if defined(_MSC_VER)
#define atomic_replace8(word, old, value) \
    ((uint8_t)_InterlockedCompareExchange8((volatile char *)(word), value, old) == (old))
#else /* MinGW lacks that intrinsic */
#define atomic_replace8(word, old, value) __sync_bool_compare_and_swap(word, old, value)
#endif
#define compiler_fence() _ReadWriteBarrier()
#if defined(_M_X64) /* which keeps loads in order, and stores after all that precedes them */
#define read_fence() compiler_fence()
#else
#define read_fence() __dmb(_ARM64_BARRIER_ISH)
#endif

INLINE uint64_t atomic_read64(const uint64_t *word) {
    uint64_t value = *(const volatile uint64_t *)word;
    read_fence();
    return value;
}

INLINE void atomic_write64(uint64_t *word, uint64_t value) {
    read_fence();
    *(volatile uint64_t *)word = value;
}
#endif

#endif
