"""Python values as data types of the server: saved, copied, measured and freed by their ValueType.

Bytes    Encoding 900 is two strings: the name of the ValueType, and what its `dump` returned.
         The number is far from RedisBloom's, which has a type of the same name, so that each
         refuses the other's bytes. An empty name marks a value whose `dump` raised.
Freeing  At once on the main thread, since eviction watches memory fall key by key. What FLUSHALL
         ASYNC frees on another thread waits in a queue for the main one.
Memory   The server counts only what came from its allocator, as the kernels' memory does. For the
         rest of the sizes that values declare, which is in Python's heap, we hold as much
         ballast: blocks that are allocated and never written, so they count but take no pages.
"""

import logging

from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.string cimport memset
from posix.unistd cimport _exit

from .module_api cimport (
    HOLDS_MODULE_VALUE,
    WHILE_LOADING,
    Ctx,
    DataType,
    Hasher,
    Io,
    Str,
    TypeMethods,
    api,
    context_in,
    in_fork_child,
    on_main_thread,
)

from probds._native.memory import allocated


cdef extern from * nogil:
    """
    #define read_pointer(at) __atomic_load_n(at, __ATOMIC_RELAXED)
    #define take_pointer(at) __atomic_exchange_n(at, NULL, __ATOMIC_ACQUIRE)
    #define replace_pointer(at, expected, with) \\
        __atomic_compare_exchange_n(at, expected, with, 1, __ATOMIC_RELEASE, __ATOMIC_RELAXED)
    """
    Cell* read_pointer(Cell** at)
    Cell* take_pointer(Cell** at)
    bint replace_pointer(Cell** at, Cell** expected, Cell* new)


cdef enum:
    ENCODING = 900
    MOST_TYPES = 64
    OBJECT_OVERHEAD = 320  # bytes of object headers, which a value's size leaves out
    BALLAST_BLOCK = 1 << 16
    MOST_NEW_BALLAST = 1 << 14  # blocks at a time, in case a size is absurd
    FREED_PER_TICK = 4096
    IDLE_TICK_MS = 50

cdef object log = logging.getLogger("probds")
cdef dict kinds = {}  # by name
cdef dict type_numbers = {}  # of each kind, in `data_types`
cdef DataType* data_types[MOST_TYPES]
cdef int type_count = 0
cdef bytes load_command = b""

cdef Cell* freed_elsewhere = NULL  # any thread pushes here
cdef Cell* to_free = NULL  # the main thread's share of those
cdef int64_t cell_count = 0, declared_bytes = 0
cdef list ballast = []


cdef int trim_ballast() except -1:
    cdef int64_t wanted = max(0, declared_bytes - <int64_t>allocated()) // BALLAST_BLOCK
    cdef void* block
    wanted = min(wanted, len(ballast) + MOST_NEW_BALLAST)
    while len(ballast) > wanted:
        api.Free(<void*><size_t>ballast.pop())
    while len(ballast) < wanted and (block := api.TryAlloc(BALLAST_BLOCK)) != NULL:
        ballast.append(<size_t>block)
    return 0


cdef int64_t size_of(kind, value) except -1:
    return min(max(<int64_t>kind.size(value), 0), <int64_t>1 << 44) + OBJECT_OVERHEAD


cdef inline int declare(Cell* cell, int64_t size) except -1:
    global declared_bytes
    if size != cell.size:
        declared_bytes += size - cell.size
        cell.size = size
        trim_ballast()
    return 0


cdef int remeasure(Cell* cell) except -1:
    return declare(cell, size_of(<object>cell.kind, <object>cell.value))


cdef int replace_value(Cell* cell, value) except -1:
    cdef int64_t size = size_of(<object>cell.kind, value)
    cdef PyObject* old = cell.value
    Py_INCREF(value)
    cell.value = <PyObject*>value
    Py_XDECREF(old)
    return declare(cell, size)


cdef Cell* new_cell(kind, value) except NULL:
    global cell_count
    free_queued(2)  # no timer runs while the server loads a file
    cdef int64_t size = 0 if kind is None else size_of(kind, value)
    cdef Cell* cell = <Cell*>api.TryAlloc(sizeof(Cell))
    if not cell:
        raise MemoryError
    Py_INCREF(value)
    memset(cell, 0, sizeof(Cell))
    cell.value = <PyObject*>value
    if kind is not None:
        cell.kind = <PyObject*>kind
    cell_count += 1
    declare(cell, size)
    return cell


cdef void free_cell(Cell* cell) noexcept with gil:
    global cell_count, declared_bytes
    cell_count -= 1
    declared_bytes -= cell.size
    Py_XDECREF(cell.value)
    api.Free(cell)
    trim_ballast()


cdef void free_queued(int most) noexcept nogil:
    global to_free
    cdef Cell* cell
    if not to_free:
        to_free = take_pointer(&freed_elsewhere)
    while to_free and most:
        cell, to_free = to_free, to_free.next_freed
        free_cell(cell)
        most -= 1


cdef void on_free(void* value) noexcept nogil:
    cdef Cell* cell = <Cell*>value
    if on_main_thread():
        free_cell(cell)
        return
    cell.next_freed = read_pointer(&freed_elsewhere)
    while not replace_pointer(&freed_elsewhere, &cell.next_freed, cell):
        pass


cdef void on_tick(Ctx* ctx, void* unused) noexcept nogil:
    free_queued(FREED_PER_TICK)
    cdef bint busy = to_free or read_pointer(&freed_elsewhere)
    api.CreateTimer(ctx, 1 if busy else IDLE_TICK_MS, on_tick, NULL)


cdef Cell* cell_at(Handle* handle) noexcept:
    """Return NULL unless the key holds a value of ours."""
    cdef DataType* held
    cdef int number
    if api.KeyType(handle) == HOLDS_MODULE_VALUE:
        held = api.ModuleTypeGetType(handle)
        for number in range(type_count):
            if data_types[number] == held:
                return <Cell*>api.ModuleTypeGetValue(handle)
    return NULL


cdef int store(Handle* handle, kind, value) except -1:
    """Put a value at a key that is open for writing. What becomes of its expiry is undefined."""
    cdef Cell* cell = cell_at(handle)
    if cell and cell.kind == <PyObject*>kind:
        return replace_value(cell, value)
    if (number := type_numbers.get(kind)) is None:
        raise TypeError(f"the type {kind.name} is not among the types of any loaded module")
    api.ModuleTypeSetValue(handle, data_types[<int>number], new_cell(kind, value))
    return 0


cdef object kind_named(bytes name):
    if (kind := kinds.get(name)) is None:
        shown = name[:64].decode(errors="replace")
        raise LookupError(f"no loaded module has the type {shown!r}; add it to modules=")
    return kind


cdef tuple dumped(const Cell* cell):
    """Return the two strings of the encoding."""
    if cell.kind:
        kind = <object>cell.kind
        try:
            data = kind.dump(<object>cell.value)
            return kind.name.encode(), data if type(data) is bytes else bytes(memoryview(data))
        except BaseException:
            log.exception("a value of the type %s cannot be saved", kind.name)
        if in_fork_child():  # the only way to fail a save, which keeps the last good file
            _exit(1)
    return b"", b""


cdef void on_save(Io* io, void* cell) noexcept with gil:
    cdef bytes part
    for part in dumped(<Cell*>cell):
        api.SaveStringBuffer(io, part, len(part))


cdef void on_rewrite(Io* io, Str* key, void* cell) noexcept with gil:
    cdef bytes name, data
    name, data = dumped(<Cell*>cell)
    if name:
        api.EmitAOF(
            io, load_command, "scb", key, <const char*>name, <const char*>data, <size_t>len(data)
        )


cdef void on_digest(Hasher* hasher, void* cell) noexcept with gil:
    cdef bytes part
    for part in dumped(<Cell*>cell):
        api.DigestAddStringBuffer(hasher, part, len(part))
    api.DigestEndSequence(hasher)


cdef bytes read_string(Io* io):
    cdef size_t size = 0
    cdef char* data = api.LoadStringBuffer(io, &size)
    if not data or api.IsIOError(io):
        raise ValueError("it is cut short")
    try:
        return data[:size]
    finally:
        api.Free(data)


cdef void* on_load(Io* io, int encoding) noexcept with gil:
    try:
        if encoding < ENCODING:
            raise ValueError("another module wrote it; move filters with BF.SCANDUMP")
        if encoding > ENCODING:
            raise ValueError("a newer probds wrote it; upgrade probds")
        name, data = read_string(io), read_string(io)
        if name:
            kind = kind_named(name)
            return new_cell(kind, kind.load(data))
        # One such key must not keep a server from starting, but MIGRATE must not deliver it.
        if not api.GetContextFlags(NULL) & WHILE_LOADING:
            raise ValueError("saving it had failed")
        log.warning("a value is lost, because saving it had failed")
        return new_cell(None, None)
    except BaseException as error:
        log.warning("cannot load a value: %s: %s", type(error).__name__, error)
    return NULL


cdef void* on_copy(Str* source, Str* target, const void* value) noexcept with gil:
    cdef const Cell* cell = <const Cell*>value
    try:
        if cell.kind:
            return new_cell(<object>cell.kind, (<object>cell.kind).copy(<object>cell.value))
    except BaseException:
        log.exception("a value cannot be copied")
    return NULL


cdef size_t on_measure(const void* cell) noexcept nogil:
    return sizeof(Cell) + (<const Cell*>cell).size


def register_types(capsule, dict by_type_name not None, bytes loader not None):
    """Create a data type of each name, for its list of ValueTypes.

    A rewritten AOF calls the command `loader` with a key and the two strings of the encoding.
    """
    global type_count, load_command
    cdef Ctx* ctx = context_in(capsule)
    cdef TypeMethods methods
    memset(&methods, 0, sizeof(methods))
    methods.version = 3
    methods.load, methods.save, methods.rewrite = on_load, on_save, on_rewrite
    methods.measure, methods.digest = on_measure, on_digest
    methods.release, methods.copy = on_free, on_copy
    if len(by_type_name) > MOST_TYPES:
        raise ValueError(f"at most {MOST_TYPES - 1} value types can be loaded")
    kinds.clear()
    type_numbers.clear()
    type_count, load_command = 0, loader
    for name, members in by_type_name.items():
        data_types[type_count] = api.CreateDataType(ctx, name.encode(), ENCODING, &methods)
        if not data_types[type_count]:
            raise ValueError(f"the server already has a type named {name}; load with prefix=NAME.")
        for kind in members:
            kinds[kind.name.encode()], type_numbers[kind] = kind, type_count
        type_count += 1


def start_freeing(capsule):
    """Call this last: a timer would outlive a module that is then refused."""
    on_tick(context_in(capsule), NULL)


def value_figures():
    return {"values": cell_count, "ballast_bytes": len(ballast) * BALLAST_BLOCK}
