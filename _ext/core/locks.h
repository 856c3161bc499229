/* The lock of one object, free when nobody contends.
 *
 * Short operations use lock_acquire and lock_release. They keep the GIL and run no Python code, so
 * on an ordinary build they only have to wait for a long one, and write nothing. Long operations
 * use lock_acquire_long and lock_release_long, and may drop the GIL in between.
 *
 * A lock holds the fork generation of its holder. A child process has the next generation, so a
 * lock that a vanished thread held reads as free. fork() first waits for all work outside the
 * GIL (between detach and attach), so the child finds no half-made change.
 */
#ifndef PROBDS_LOCKS_H
#define PROBDS_LOCKS_H

#include <Python.h>

#include "atomics.h"
#include "scheduling.h"

#ifndef _WIN32
#include <pthread.h>
#endif

#define short_sleep() sleep_for(20e-6)

static int32_t fork_generation = 1, detached_threads, forking;

static void before_fork(void) {
    atomic_add32(&forking, 1);
    while (atomic_read(&detached_threads)) short_sleep();
}

static void after_fork_in_parent(void) { atomic_add32(&forking, -1); }

static void after_fork_in_child(void) {
    fork_generation++;
    detached_threads = forking = 0;
}

static void watch_forks(void) {
#ifndef _WIN32
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
#endif
}

static void sleep_without_gil(void) {
    Py_BEGIN_ALLOW_THREADS
    short_sleep();
    Py_END_ALLOW_THREADS
}

static PyThreadState *detach_thread(void) {
    for (atomic_add32(&detached_threads, 1); atomic_read(&forking);
         atomic_add32(&detached_threads, 1)) {
        atomic_add32(&detached_threads, -1);
        sleep_without_gil();
    }
    return PyEval_SaveThread();
}

static void attach_thread(PyThreadState *state) {
    atomic_add32(&detached_threads, -1);
    PyEval_RestoreThread(state);
}

static void spin_acquire(int32_t *holder, int32_t *wanted) {
    for (int tries = 0; atomic_swap32(holder, fork_generation) == fork_generation; tries++) {
#ifdef Py_GIL_DISABLED
        if (tries < 200) continue; /* a short operation on another core ends sooner than a sleep */
#endif
        atomic_write32(wanted, 1);
        sleep_without_gil();
    }
    atomic_write32(wanted, 0);
}

/* A batch takes the lock again right after releasing it, which would starve those who sleep. */
static void yield_to_waiters(int32_t *wanted) {
    for (int sleeps = 0; atomic_read(wanted) && sleeps < 50; sleeps++) sleep_without_gil();
}

#endif
