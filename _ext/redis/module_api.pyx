"""Python embedded in a Redis or Valkey process: the server's functions, memory, log and forks.

The GIL is taken for the first command of a turn of the server's event loop and kept to the end
of that turn, so other Python threads run while the server waits. No thread of the server but the
main one ever waits for it.
"""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.string cimport memcpy, memset

from .memory cimport Allocator, set_allocator


cdef extern from "Python.h" nogil:
    ctypedef enum PyGILState_STATE:
        pass
    PyGILState_STATE PyGILState_Ensure()
    void PyGILState_Release(PyGILState_STATE state)
    bint PyGILState_Check()
    void* PyEval_GetFrame()
    void PyOS_BeforeFork()
    void PyOS_AfterFork_Parent()
    void PyOS_AfterFork_Child()


ctypedef void (*ForkHook)() noexcept nogil


cdef extern from "<pthread.h>" nogil:
    ctypedef unsigned long pthread_t
    pthread_t pthread_self()
    int pthread_atfork(ForkHook prepare, ForkHook in_parent, ForkHook in_child)


cdef pthread_t main_thread = 0
cdef bint server_is_forking = False, is_child = False, sees_turns = False, keeps_gil = False
cdef PyGILState_STATE gil_for_fork, gil_for_turn
cdef object report_figures


cdef Ctx* context_in(capsule) except NULL:
    return <Ctx*>PyCapsule_GetPointer(capsule, CONTEXT_CAPSULE)


cdef bint on_main_thread() noexcept nogil:
    return pthread_self() == main_thread


cdef bint in_fork_child() noexcept nogil:
    return is_child


cdef bint must_obey(Ctx* ctx) noexcept:
    """Whether the command has run already: it comes from a primary, a migration or the AOF."""
    if api.GetContextFlags(ctx) & (FROM_PRIMARY | WHILE_LOADING):
        return True
    return api.MustObeyClient != NULL and api.MustObeyClient(ctx)


cdef void* emulated_calloc(size_t count, size_t size) noexcept nogil:
    cdef void* block = api.TryAlloc(count * size)
    return memset(block, 0, count * size) if block else NULL


cdef void* emulated_realloc(void* block, size_t size) noexcept nogil:
    cdef void* moved = api.TryAlloc(size)
    if moved:
        memcpy(moved, block, min(size, api.MallocUsableSize(block)))
        api.Free(block)
    return moved


cdef bint keep_gil() noexcept nogil:
    """Return whether this thread has it for the turn. Taking it for each command is slow."""
    global keeps_gil, gil_for_turn
    if not on_main_thread():
        return False
    if not keeps_gil and sees_turns and not PyGILState_Check():
        gil_for_turn, keeps_gil = PyGILState_Ensure(), True
    return keeps_gil


cdef void end_turn(Ctx* _ctx, Event _event, uint64_t _step, void* _data) noexcept nogil:
    global keeps_gil
    if keeps_gil and not python_is_running():
        keeps_gil = False
        PyGILState_Release(gil_for_turn)


cdef bint python_is_running() noexcept nogil:
    return PyEval_GetFrame() != NULL if keeps_gil else PyGILState_Check()


cdef void before_fork() noexcept nogil:
    """A child that saves needs the GIL, and would wait for ever for a thread that it lacks."""
    global server_is_forking, gil_for_fork
    if on_main_thread() and not python_is_running():  # os.fork does all this itself
        gil_for_fork = PyGILState_Ensure()
        PyOS_BeforeFork()
        server_is_forking = True


cdef void after_fork_in_parent() noexcept nogil:
    global server_is_forking
    if on_main_thread() and server_is_forking:
        server_is_forking = False
        PyOS_AfterFork_Parent()
        PyGILState_Release(gil_for_fork)


cdef void after_fork_in_child() noexcept nogil:
    global server_is_forking, is_child
    if server_is_forking:
        server_is_forking, is_child = False, True
        PyOS_AfterFork_Child()
        PyGILState_Release(gil_for_fork)


cdef void add_info_section(InfoOut* out) noexcept with gil:
    for name, figure in report_figures().items():
        api.InfoAddFieldCString(out, name.encode(), str(figure).encode())


cdef void on_info(InfoOut* out, int is_crash_report) noexcept nogil:
    if not is_crash_report and api.InfoAddSection(out, NULL) == SERVER_OK:
        add_info_section(out)


def initialise(capsule, figures):
    """Join the server that is loading us. `figures` returns the fields of INFO probds."""
    global main_thread, report_figures
    cdef Ctx* ctx = context_in(capsule)
    cdef Allocator allocator
    if not main_thread:
        find_functions(ctx, &api)
        allocator = Allocator(api.TryAlloc, emulated_calloc, emulated_realloc, api.Free)
        if api.TryCalloc and api.TryRealloc:
            allocator.allocate_zeroed, allocator.reallocate = api.TryCalloc, api.TryRealloc
        set_allocator(&allocator)
        if pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child):
            raise MemoryError
        main_thread = pthread_self()
    cdef int options = HANDLES_IO_ERRORS | SIGNALS_OWN_CHANGES | HANDLES_ASYNC_LOAD
    api.SetModuleOptions(ctx, options | (HANDLES_SLOT_MIGRATION if api.is_valkey else 0))
    report_figures = figures
    api.RegisterInfoFunc(ctx, on_info)


def subscribe_to_event_loop(capsule):
    """Call this once the load cannot fail: a server may go on calling a module that it refused."""
    global sees_turns
    cdef Event event = Event(EVENT_LOOP_TURN, 1)
    sees_turns = api.SubscribeToServerEvent(context_in(capsule), event, end_turn) == SERVER_OK


cdef int require_server() except -1:
    if not main_thread:
        raise RuntimeError("this process is not a Redis or Valkey server")
    return 0


def log(bytes level not None, bytes line not None, /):
    """Write a line to the server's log, from any thread."""
    require_server()
    api.Log(NULL, level, "probds: %s", <const char*>line)


def memory_info(*names):
    """Return these fields of INFO memory, with "" for one that the server does not have."""
    require_server()
    cdef const char* found
    cdef InfoIn* info = api.GetServerInfo(NULL, "memory")
    fields = []
    try:
        for name in names:
            found = api.ServerInfoGetFieldC(info, name.encode())
            fields.append(found.decode() if found else "")
    finally:
        api.FreeServerInfo(NULL, info)
    return fields
