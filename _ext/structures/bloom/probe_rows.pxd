"""Probing a filter with the rows of a batch, for whichever owner has it."""

from cpython.pystate cimport PyThreadState
from libc.stdint cimport uint8_t
from libc.string cimport memset

from .column cimport BLOCK, SPANS, Column, Digests, column_digests
from .compat cimport Span
from .hashes cimport HASH_MURMUR3, HASH_REDIS_BLOOM, HashKind
from .layers cimport Chain, chain_probe_many
from .locks cimport attach, detach
from .processor cimport vector_level
from .threads cimport MAX_WORKERS, run_together, workers_for


cdef extern from "few_keys.h" nogil:
    bint suits_few(const Chain* chain, size_t count)
    size_t chain_probe_few(
        int level, const Chain* chain, const Span* items, size_t count, bint add, uint8_t* answers
    )


ctypedef struct ProbeTask:  # one thread's rows
    const Chain* chain
    const Column* column
    size_t start  # moves up to `stop`, or to a row that needs another layer
    size_t stop
    bint add
    uint8_t* answers  # by row, or NULL


cdef inline HashKind hash_kind(const Chain* chain) noexcept nogil:
    return HASH_MURMUR3 if chain.is_blocked else HASH_REDIS_BLOOM


cdef inline void run_probe_task(void* argument) noexcept nogil:
    cdef ProbeTask* task = <ProbeTask*>argument
    cdef Digests digests
    cdef uint8_t unwanted[BLOCK]
    cdef size_t count = 0, done = 0
    while task.start < task.stop and done == count:
        count = min(<size_t>BLOCK, task.stop - task.start)
        column_digests(task.column, task.start, count, hash_kind(task.chain), &digests)
        done = chain_probe_many(
            vector_level, task.chain, digests.a, digests.b, digests.present, count, task.add,
            task.answers + task.start if task.answers else unwanted,
        )
        task.start += done


cdef inline Column span_column(const Span* items, size_t length) noexcept nogil:
    cdef Column column
    memset(&column, 0, sizeof(column))
    column.layout, column.values, column.length = SPANS, <const char*>items, length
    return column


cdef inline void probe_spans(
    const Chain* chain, const Span* items, size_t count, bint add, uint8_t* answers
) noexcept nogil:
    """To add, the last layer must have room for all of them."""
    cdef Column column = span_column(items, count)
    cdef ProbeTask task = ProbeTask(chain, &column, 0, count, add, answers)
    if suits_few(chain, count):
        chain_probe_few(vector_level, chain, items, count, add, answers)
    else:
        run_probe_task(&task)


cdef inline size_t probe_work(const Chain* chain) noexcept:
    """How many short items take as long as probing every layer for one."""
    cdef size_t i, probes = 0
    for i in range(chain.length):
        probes += chain.layers[i].probes
    return 1 + probes // (16 if chain.is_blocked else 8)


cdef inline void find_rows(
    const Chain* chain, const Column* column, size_t start, size_t stop, uint8_t* answers
) noexcept:
    cdef ProbeTask tasks[MAX_WORKERS]
    cdef size_t i, count = stop - start, work = count * probe_work(chain)
    cdef size_t workers = workers_for(work)
    for i in range(workers):
        tasks[i] = ProbeTask(
            chain, column,
            start + count * i // workers, start + count * (i + 1) // workers, False, answers,
        )
    cdef PyThreadState* state = detach(work)
    run_together(run_probe_task, tasks, sizeof(ProbeTask), workers)
    attach(state)
