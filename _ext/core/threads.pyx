"""Worker threads, for the parts of a batch that need no GIL. None outlives its call."""

import os


cdef extern from "pythread.h" nogil:  # none of these needs the GIL
    enum:
        WAIT_LOCK
    ctypedef void* PyThread_type_lock
    PyThread_type_lock PyThread_allocate_lock()
    void PyThread_free_lock(PyThread_type_lock lock)
    int PyThread_acquire_lock(PyThread_type_lock lock, int wait)
    void PyThread_release_lock(PyThread_type_lock lock)
    unsigned long PyThread_start_new_thread(TaskFunction function, void* argument)


cdef enum:
    ITEMS_PER_WORKER = 1 << 17  # starting a thread costs as much as about 20,000 items

cdef int max_workers = 1


def use_threads(count=None):
    """Let a long batch use up to `count` threads: by default PROBDS_THREADS, or one a core."""
    global max_workers
    if count is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        count = os.environ.get("PROBDS_THREADS") or cores or 1
    if not str(count).isdecimal() or int(count) < 1:
        raise ValueError(f"PROBDS_THREADS must be a whole number, at least 1, not {count!r}")
    max_workers = min(int(count), MAX_WORKERS)


use_threads()


def thread_limit():
    return max_workers


cdef int workers_for(size_t items) noexcept nogil:
    return <int>max(<size_t>1, min(<size_t>max_workers, items // ITEMS_PER_WORKER))


ctypedef struct Worker:
    TaskFunction run
    void* task
    PyThread_type_lock running


cdef void work(void* argument) noexcept nogil:
    cdef Worker* worker = <Worker*>argument
    worker.run(worker.task)
    PyThread_release_lock(worker.running)


cdef void run_together(TaskFunction run, void* tasks, size_t task_size, int count) noexcept nogil:
    """Call `run` with each of `count` tasks, in this thread if no other can be started."""
    cdef Worker workers[MAX_WORKERS]
    cdef int i
    for i in range(1, count):
        workers[i] = Worker(run, <char*>tasks + i * task_size, PyThread_allocate_lock())
        if not workers[i].running:
            run(workers[i].task)
            continue
        PyThread_acquire_lock(workers[i].running, WAIT_LOCK)
        if PyThread_start_new_thread(work, &workers[i]) == <unsigned long>-1:
            work(&workers[i])
    run(tasks)
    for i in range(1, count):
        if workers[i].running:
            PyThread_acquire_lock(workers[i].running, WAIT_LOCK)
            PyThread_free_lock(workers[i].running)
