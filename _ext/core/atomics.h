/* The few atomic operations that the kernels need, on 64-bit and 32-bit words. */
#ifndef PROBDS_ATOMICS_H
#define PROBDS_ATOMICS_H

#include "compat.h"

#if defined(__GNUC__)
#define atomic_read(word) __atomic_load_n(word, __ATOMIC_SEQ_CST)
#define atomic_write32(word, value) __atomic_store_n(word, value, __ATOMIC_RELEASE)
#define atomic_add32(word, amount) __atomic_add_fetch(word, amount, __ATOMIC_SEQ_CST)
#define atomic_add64(word, amount) __atomic_add_fetch(word, amount, __ATOMIC_RELAXED)
#define atomic_swap32(word, value) __atomic_exchange_n(word, value, __ATOMIC_ACQUIRE)
#else
#define atomic_read(word) _InterlockedOr((volatile long *)(word), 0)
#define atomic_write32(word, value) _InterlockedExchange((volatile long *)(word), value)
#define atomic_add32(word, amount) \
    (_InterlockedExchangeAdd((volatile long *)(word), amount) + (amount))
#define atomic_add64(word, amount) (_InterlockedExchangeAdd64(word, amount) + (amount))
#define atomic_swap32(word, value) _InterlockedExchange((volatile long *)(word), value)
#endif

#endif
