"""Commands in a Redis or Valkey server: registered, run, answered and replicated.

A command that changed a key runs again on replicas and from the AOF. If it never read `now`, it
travels as the client sent it. Otherwise it travels with that time, as

    PROBDS.REPLAY key time id argument...

where `key` is one that it changed, so that a cluster knows the slot, and `id` is `Command.id`.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport uint8_t
from libc.stdlib cimport strtoll
from libc.string cimport memchr, memset

from .compat cimport Span
from .item_handler cimport ANSWERS_ANY, ONE_ITEM, ItemHandler, takes_words
from .items cimport CHANGED, NO, UNDECIDED, StepResult
from .module_api cimport (
    FIND_BY_RANGE,
    KEY_ACCESS,
    KEY_RO,
    KEY_RW,
    KEY_UPDATE,
    SEARCH_BY_INDEX,
    SERVER_ERROR,
    SERVER_OK,
    SPEAKS_RESP3,
    CommandInfo,
    CommandProc,
    Ctx,
    Handle,
    InfoLayout,
    KeySpec,
    Registered,
    Str,
    api,
    as_bytes,
    as_string,
    context_in,
    keep_gil,
    must_obey,
)
from .module_keys cimport ServerContext, announce_change, new_context, open_key
from .module_values cimport Cell, cell_at, kind_named

import logging

from probds._native.resp import Status
from probds._native.resp_writer import ReplyWriter


cdef extern from "Python.h":
    object PyObject_Vectorcall(object function, PyObject** values, size_t count, PyObject* names)
    long long PyLong_AsLongLongAndOverflow(object number, int* overflow)
    double PyOS_string_to_double(const char* text, char** end, void* overflow) except? -1


cdef extern from "module_entries.h":
    enum:
        ENTRY_COUNT
    const CommandProc* entries
    int (*enter_command)(Ctx*, Str**, int, int) noexcept nogil


cdef enum:
    REPLAY_HEAD = 3  # words before the id
    MOST_PLAIN_WORDS = 8

ctypedef int (*Serve)(Ctx*, Str**, int, int) noexcept nogil

cdef const char* REPLAY_NAME = "probds.replay"
cdef const char* LOAD_NAME = "probds.load"
REPLAY, LOAD = <bytes>REPLAY_NAME, <bytes>LOAD_NAME

cdef object log = logging.getLogger("probds")
cdef object OK = Status("OK")
cdef object writers = (ReplyWriter(1 << 40, 2), ReplyWriter(1 << 40, 3))
cdef object failure_reply
cdef list by_number = []
cdef dict by_id = {}


@cython.final
cdef class Served:
    """A Command, with what every call needs of it unpacked."""

    cdef object command, call, handler
    cdef ItemHandler item_handler  # or None; `handler` is then what it falls back on
    cdef bytes name, id, event
    cdef bint writes, movable_keys
    cdef int plain_words  # the length of a request that needs no parsing, or 0

    def __init__(self, command, description):
        self.command, self.call, self.handler = command, command.call, command.handler
        self.name, self.id = description.name.split()[0].encode(), command.id
        self.event = command.label.encode()
        self.writes, self.movable_keys = description.may_write, command.movable_keys
        if description.is_plain and command.arity <= MOST_PLAIN_WORDS:
            self.plain_words = command.arity
        cdef ItemHandler handler = command._item_handler
        # PFADD's sketch is a string of the server's own, on which no step can be taken.
        if handler is not None and handler.form != ANSWERS_ANY:
            self.item_handler, self.handler = handler, handler.otherwise

    cdef inline bint answer_by_step(self, Ctx* ctx, Str** argv) noexcept:
        """Take the step of the ItemHandler, and reply if it decides."""
        cdef Handle* handle = open_key(ctx, argv[1], self.writes)
        cdef Cell* cell = cell_at(handle)
        cdef StepResult result = UNDECIDED
        cdef Span item
        if cell and cell.kind == <PyObject*>self.item_handler.kind:
            item.data = api.StringPtrLen(argv[2], &item.size)
            result = self.item_handler.step.take(<object>cell.value, item)
        api.CloseKey(handle)
        if result == CHANGED:
            api.ReplicateVerbatim(ctx)
            announce_change(ctx, argv[1], self.event)
        if result != UNDECIDED:
            api.ReplyWithBool(ctx, result != NO)
        return result != UNDECIDED

    cdef bint answer_all_by_step(self, Ctx* ctx, Str** argv, int count) noexcept:
        """Likewise for a list of items. It has also replied if there was no memory to try."""
        cdef Span* items = <Span*>PyMem_Malloc(count * (sizeof(Span) + 1))
        if not items:
            api.ReplyWithError(ctx, "OOM there is no memory for the request's items")
            return True
        cdef uint8_t* answers = <uint8_t*>(items + count)
        cdef Handle* handle = open_key(ctx, argv[1], self.writes)
        cdef Cell* cell = cell_at(handle)
        cdef StepResult result = UNDECIDED
        cdef int at
        if cell and cell.kind == <PyObject*>self.item_handler.kind:
            for at in range(count):
                items[at].data = api.StringPtrLen(argv[2 + at], &items[at].size)
            result = self.item_handler.step.take_all(<object>cell.value, items, count, answers)
        api.CloseKey(handle)
        if result == CHANGED:
            api.ReplicateVerbatim(ctx)
            announce_change(ctx, argv[1], self.event)
        if result != UNDECIDED:
            api.ReplyWithArray(ctx, count)
            for at in range(count):
                api.ReplyWithBool(ctx, answers[at])
        PyMem_Free(items)
        return result != UNDECIDED

    cdef object run(self, ServerContext context, Str** argv, int argc):
        cdef PyObject* values[MOST_PLAIN_WORDS]
        cdef int at, count = 1
        if argc != self.plain_words or context.knows_time:  # a replay has taken no step
            request = read_request(argv, argc)
            if argc > 1:
                context.expect(request[1], argv[1])
            if takes_words(self.item_handler, argc) and not context.knows_time:
                return self.handler(context, request[1], request[2:])
            return self.call(context, request)
        values[0] = <PyObject*>context
        try:
            while count < argc:
                word = as_bytes(argv[count])
                Py_INCREF(word)
                values[count] = <PyObject*>word
                count += 1
            if argc > 1:
                context.expect(<object>values[1], argv[1])
            return PyObject_Vectorcall(self.handler, values, count, NULL)
        finally:
            for at in range(1, count):
                Py_XDECREF(values[at])


cdef inline int key_flags(bint writes) noexcept:
    return KEY_ACCESS | (KEY_RW | KEY_UPDATE if writes else KEY_RO)


cdef list read_request(Str** argv, int argc):
    cdef list request = PyList_New(argc)
    cdef int at
    for at in range(argc):
        word = as_bytes(argv[at])
        Py_INCREF(word)
        PyList_SET_ITEM(request, at, word)
    return request


cdef inline bint is_small_int(item) noexcept:
    cdef int overflow = 1
    if type(item) is int:
        PyLong_AsLongLongAndOverflow(item, &overflow)
    return not overflow


cdef bint send_integers(Ctx* ctx, reply) except -1:
    """Send the commonest replies, which every protocol spells alike, or return False."""
    if is_small_int(reply):
        api.ReplyWithLongLong(ctx, reply)
        return True
    if type(reply) is not list:
        return False
    for item in <list>reply:
        if not is_small_int(item):
            return False
    api.ReplyWithArray(ctx, len(<list>reply))
    for item in <list>reply:
        api.ReplyWithLongLong(ctx, item)
    return True


cdef int send_resp(Ctx* ctx, bytes resp) except -1:
    """Pass well-formed RESP on, a part at a time: the server takes no raw bytes."""
    cdef char* at = PyBytes_AS_STRING(resp)
    cdef char* end = at + len(resp)
    cdef char* line
    cdef char* after
    cdef long long number
    cdef char tag
    while at < end:
        tag, line = at[0], at + 1
        after = <char*>memchr(line, 13, end - line)
        number = strtoll(line, NULL, 10) if tag in b":$*%~" else 0
        at = after + 2
        if tag == b":":
            api.ReplyWithLongLong(ctx, number)
        elif tag == b"$" and number >= 0:
            api.ReplyWithStringBuffer(ctx, at, number)
            at += number + 2
        elif tag == b"*" and number >= 0:
            api.ReplyWithArray(ctx, number)
        elif tag == b"*":
            api.ReplyWithNullArray(ctx)
        elif tag == b"%":
            api.ReplyWithMap(ctx, number)
        elif tag == b"~":
            api.ReplyWithSet(ctx, number)
        elif tag == b"#":
            api.ReplyWithBool(ctx, line[0] == b"t")
        elif tag == b",":
            api.ReplyWithDouble(ctx, PyOS_string_to_double(line, &after, NULL))
        elif tag == b"+":
            api.ReplyWithSimpleString(ctx, line[:after - line])
        elif tag == b"-":
            api.ReplyWithError(ctx, line[:after - line])
        else:
            api.ReplyWithNull(ctx)
    return 0


cdef int send(Ctx* ctx, reply, bint has_changed) except -1:
    if type(reply) is bool:
        return api.ReplyWithBool(ctx, reply is True)
    if send_integers(ctx, reply):
        return 0
    # A replica takes an error for a sign that it has diverged, but the primary had the same one.
    if has_changed and must_obey(ctx):
        reply = OK
    writer = writers[1 if api.GetContextFlags(ctx) & SPEAKS_RESP3 else 0]
    try:
        writer.add(reply)
    finally:
        resp = writer.take()
    return send_resp(ctx, resp)


cdef int propagate(
    ServerContext context, Served served, Str** arguments, size_t count
) except -1:
    if not context.knows_time:
        return api.Replicate(context.ctx, served.name, "v", arguments, count)
    return api.Replicate(
        context.ctx, REPLAY_NAME, "slcv", context.first_changed.string,
        <long long>context.time, <const char*>served.id, arguments, count,
    )


cdef int propagate_instead(ServerContext context, Served served, tuple request) except -1:
    name = served.command._id_prefix + request[0].upper()
    substitute = by_id.get(name) or by_id.get(name + b" " + b"".join(request[1:2]).upper())
    if substitute is None:
        log.error("%s replicated %r, which is not a command", served.command.name, name)
        return 0
    cdef size_t at, count = len(request) - 1
    cdef Str** arguments = <Str**>PyMem_Calloc(count + 1, sizeof(Str*))
    if not arguments:
        raise MemoryError
    for at in range(count):
        arguments[at] = as_string(request[at + 1])
    propagate(context, substitute, arguments, count)
    for at in range(count):
        api.FreeString(NULL, arguments[at])
    PyMem_Free(arguments)
    return 0


cdef int run(Ctx* ctx, Served served, Str** argv, int argc, time) except -1:
    """Run a client's request, or with a `time` one that PROBDS.REPLAY brought."""
    cdef ServerContext context = new_context(ctx, served.writes)
    cdef bint has_changed, is_failure = False
    if time is not None:
        context.time, context.knows_time = time, True
    try:
        try:
            reply = served.run(context, argv, argc)
        except BaseException as error:  # SystemExit too: the process is not the handler's to end
            reply, is_failure = error, True
        context.close()
        has_changed = context.first_changed is not None
        if has_changed:
            if time is not None or not (context.knows_time or context.replicated):
                api.ReplicateVerbatim(ctx)
            elif context.replicated:
                for substitute in context.replicated:
                    propagate_instead(context, served, substitute)
            else:
                propagate(context, served, argv + 1, argc - 1)
    finally:
        context.announce(served.event)
    if is_failure:
        reply = failure_reply(served.command, reply)
    return send(ctx, reply, has_changed)


cdef int locate_keys(Ctx* ctx, Served served, list request) except -1:
    positions = {word: at for at, word in enumerate(request) if at}
    for key in served.command.keys(request):
        api.KeyAtPosWithFlags(ctx, positions[key], key_flags(served.writes))
    return 0


cdef void reply_internal_error(Ctx* ctx) noexcept:
    """Answer when even wording the failure has failed."""
    api.ReplyWithError(ctx, "ERR the command failed; see the server's log")
    log.exception("a command could not be answered")


cdef int on_command(Ctx* ctx, Str** argv, int argc, int number) noexcept nogil:
    if keep_gil():
        return (<Serve><void*>serve)(ctx, argv, argc, number)  # or Cython would take it again
    with gil:
        return serve(ctx, argv, argc, number)


cdef int serve(Ctx* ctx, Str** argv, int argc, int number) noexcept:
    cdef Served served = <Served>by_number[number]
    if takes_words(served.item_handler, argc):
        if served.item_handler.form == ONE_ITEM:
            if served.answer_by_step(ctx, argv):
                return SERVER_OK
        elif served.answer_all_by_step(ctx, argv, argc - 2):
            return SERVER_OK
    return serve_in_python(ctx, served, argv, argc)


cdef int serve_in_python(Ctx* ctx, Served served, Str** argv, int argc) noexcept:
    if served.movable_keys and api.IsKeysPositionRequest(ctx):
        try:
            locate_keys(ctx, served, read_request(argv, argc))
        except BaseException:
            log.exception("the keys of %s cannot be found", served.command.name)
        return SERVER_OK
    try:
        run(ctx, served, argv, argc, None)
    except BaseException:
        reply_internal_error(ctx)
    return SERVER_OK


cdef bint refuse_if_from_client(Ctx* ctx) noexcept:
    """A client could otherwise choose its own time, and evade the ACL of a command."""
    if must_obey(ctx):
        return False
    api.ReplyWithError(ctx, "ERR this command is only for replication and the AOF")
    return True


cdef int on_replay(Ctx* ctx, Str** argv, int argc) noexcept with gil:
    if refuse_if_from_client(ctx):
        return SERVER_OK
    try:
        served = by_id.get(as_bytes(argv[REPLAY_HEAD])) if argc > REPLAY_HEAD else None
        if served is None:
            raise LookupError(f"no loaded module has {read_request(argv, argc)[3:4]}")
        time = int(as_bytes(argv[2]))
        run(ctx, served, argv + REPLAY_HEAD, argc - REPLAY_HEAD, time)
    except BaseException:
        reply_internal_error(ctx)
    return SERVER_OK


cdef int on_load(Ctx* ctx, Str** argv, int argc) noexcept with gil:
    if refuse_if_from_client(ctx):
        return SERVER_OK
    cdef ServerContext context = None
    try:
        _, key, name, data = read_request(argv, argc)
        kind = kind_named(name)
        context = new_context(ctx, True)
        context.put(key, kind, kind.load(data))
        api.ReplicateVerbatim(ctx)
        api.ReplyWithSimpleString(ctx, "OK")
    except BaseException:
        reply_internal_error(ctx)
    if context is not None:
        context.close()
        context.announce(LOAD_NAME)
    return SERVER_OK


cdef int describe(Registered* registered, description) except -1:
    cdef InfoLayout layout = InfoLayout(1, 0, sizeof(KeySpec), 0)
    cdef CommandInfo info
    cdef KeySpec* spec
    cdef bytes summary = description.summary.encode()
    cdef bytes complexity = description.complexity.encode()
    memset(&info, 0, sizeof(info))
    info.layout, info.arity = &layout, description.arity
    info.summary, info.complexity = summary, complexity
    cdef KeySpec* specs = <KeySpec*>PyMem_Calloc(len(description.keys) + 1, sizeof(KeySpec))
    if not specs:
        raise MemoryError
    try:
        spec = specs
        for keys in description.keys:
            spec.flags = key_flags(keys.written)
            spec.search, spec.position = SEARCH_BY_INDEX, keys.first
            spec.find, spec.last, spec.step = FIND_BY_RANGE, keys.last, keys.step
            spec += 1
        info.key_specs = specs if description.keys else NULL
        if api.SetCommandInfo(registered, &info) != SERVER_OK:
            raise ValueError(f"the server refused the description of {description.name}")
    finally:
        PyMem_Free(specs)
    if api.SetCommandACLCategories != NULL:
        api.SetCommandACLCategories(registered, description.categories.encode())
    return 0


cdef int create(Ctx* ctx, description, CommandProc function) except -1:
    cdef bytes name = description.name.lower().encode(), flags = description.flags.encode()
    cdef bytes parent, child
    cdef int status
    cdef Registered* container
    parent, _, child = name.partition(b" ")
    if not child:
        status = api.CreateCommand(ctx, name, function, flags, 0, 0, 0)
    else:
        api.CreateCommand(ctx, parent, NULL, "", 0, 0, 0)  # fails for all but the first child
        if (container := api.GetCommand(ctx, parent)) != NULL:
            status = api.CreateSubcommand(container, child, function, flags, 0, 0, 0)
        else:
            status = SERVER_ERROR
    if status != SERVER_OK:
        raise ValueError(
            f"the server already has a command named {description.name}; "
            "load with prefix=NAME. or leave its module out of modules="
        )
    return describe(api.GetCommand(ctx, name.replace(b" ", b"|")), description)


def register_commands(capsule, commands, *, replay, load, on_failure):
    """Create commands from pairs of a Command and its description, and the two internal ones."""
    global enter_command, failure_reply
    cdef Ctx* ctx = context_in(capsule)
    cdef Served served
    if len(commands) > ENTRY_COUNT:
        raise ValueError(f"at most {<int>ENTRY_COUNT} commands can be loaded")
    enter_command, failure_reply = on_command, on_failure
    by_number.clear()
    by_id.clear()
    create(ctx, replay, on_replay)
    create(ctx, load, on_load)
    for command, description in commands:
        create(ctx, description, entries[len(by_number)])
        served = by_id[command.id] = Served(command, description)
        by_number.append(served)
