/* The few atomic operations that the kernels need, on words of 64, 32 and 8 bits. */
#ifndef PROBDS_ATOMICS_H
#define PROBDS_ATOMICS_H

#include "compat.h"

#if defined(__GNUC__)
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
#endif

#endif
