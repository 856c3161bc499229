"""What the kernels share about this process: its processor, its threads and its secret seed."""

import os

from libc.string cimport memcpy

from .compat cimport best_vector_level


cdef extern from "locks.h":
    int32_t fork_generation
    void watch_forks()
    PyThreadState* detach_thread()
    void attach_thread(PyThreadState* state)
    void take_gate(int32_t* holder, int32_t* wanted)
    void give_way(int32_t* wanted)


cdef extern from "Python.h":
    """
    static PyObject *method_for(PyObject *type, PyObject *method) {
        if (!Py_IS_TYPE(method, &PyMethodDescr_Type)) return Py_NewRef(method);
        if (!PyType_IsSubtype((PyTypeObject *)type, PyDescr_TYPE(method))) return Py_NewRef(method);
        return PyDescr_NewMethod((PyTypeObject *)type, ((PyMethodDescrObject *)method)->d_method);
    }
    """
    object method_for(object owner, object method)


cdef extern from "pythread.h" nogil:  # none of these needs the GIL
    enum:
        WAIT_LOCK
    ctypedef void* PyThread_type_lock
    PyThread_type_lock PyThread_allocate_lock()
    void PyThread_free_lock(PyThread_type_lock lock)
    int PyThread_acquire_lock(PyThread_type_lock lock, int wait)
    void PyThread_release_lock(PyThread_type_lock lock)
    unsigned long PyThread_start_new_thread(Task function, void* argument)


cdef enum:
    ITEMS_PER_WORKER = 1 << 17  # starting a thread costs as much as about 20,000 items
    # Taking the GIL back from a busy thread takes 5 ms, so a stream's short batches keep it.
    LONG_BATCH = 1 << 13

VECTOR_PATHS = ("plain", "avx2", "avx512")[: best_vector_level() + 1]
vector_level = best_vector_level()

cdef int max_workers = 1
cdef bytes seed = os.urandom(sizeof(secret))
memcpy(secret, <const char*>seed, sizeof(secret))
watch_forks()

cdef object interpreted_call = eval("lambda: None", {})


def use_vector_path(name):
    """Choose one of VECTOR_PATHS. They give the same bytes; tests compare them."""
    global vector_level
    vector_level = VECTOR_PATHS.index(name)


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


def direct_calls(cls):
    """Make a subclass's inherited kernel methods as cheap to call as the kernel's own.

    CPython calls a C method directly only on an instance of the very class that declares it.
    """
    for name in type.__dir__(cls):
        if not name.startswith("__"):
            inherited = getattr(cls, name)
            own = method_for(cls, inherited)
            if own is not inherited:
                setattr(cls, name, own)
    return cls


cdef void gate_wait(Gate* gate) noexcept:
    take_gate(&gate.holder, &gate.wanted)
    if not FREE_THREADED:
        gate_release(gate)


cdef void gate_enter_both(Gate* one, Gate* other) noexcept:
    """Enter two different gates. Leave each with `gate_leave`."""
    if FREE_THREADED:  # always in the same order, or two merges could wait for each other
        gate_wait(one if one < other else other)
        gate_wait(other if one < other else one)
    else:
        while one.holder or other.holder:
            gate_wait(one if one.holder else other)


cdef void gate_hold(Gate* gate) noexcept:
    give_way(&gate.wanted)
    take_gate(&gate.holder, &gate.wanted)


cdef PyThreadState* detach(size_t items) noexcept:
    """Release the GIL if that many items are worth it. Call only `nogil` code until `attach`."""
    return detach_thread() if items >= LONG_BATCH else NULL


cdef void attach(PyThreadState* state) noexcept:
    if state:
        attach_thread(state)


cdef int breathe() except -1:
    """Between two parts of a long job, let other threads and signal handlers run.

    The interpreter does both on entering a function. Dropping the GIL for an instant would not:
    a waiting thread wakes too late to take it, and starts its 5 ms of patience again.
    """
    interpreted_call()
    return 0


cdef int32_t process_generation() noexcept:
    """A number that is higher in the child of a fork."""
    return fork_generation


cdef int workers_for(size_t items) noexcept nogil:
    return <int>max(<size_t>1, min(<size_t>max_workers, items // ITEMS_PER_WORKER))


ctypedef struct Worker:
    Task task
    void* argument
    PyThread_type_lock running


cdef void work(void* argument) noexcept nogil:
    cdef Worker* worker = <Worker*>argument
    worker.task(worker.argument)
    PyThread_release_lock(worker.running)


cdef void run_together(Task task, void* arguments, size_t argument_size, int count) noexcept nogil:
    """Run `task` on each of `count` arguments, in this thread if no other can be started."""
    cdef Worker workers[MAX_WORKERS]
    cdef int i
    for i in range(1, count):
        workers[i] = Worker(task, <char*>arguments + i * argument_size, PyThread_allocate_lock())
        if not workers[i].running:
            task(workers[i].argument)
            continue
        PyThread_acquire_lock(workers[i].running, WAIT_LOCK)
        if PyThread_start_new_thread(work, &workers[i]) == <unsigned long>-1:
            work(&workers[i])
    task(arguments)
    for i in range(1, count):
        if workers[i].running:
            PyThread_acquire_lock(workers[i].running, WAIT_LOCK)
            PyThread_free_lock(workers[i].running)
