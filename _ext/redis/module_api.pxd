from libc.stdint cimport uint64_t


cdef extern from "module_api.h" nogil:
    const char* CONTEXT_CAPSULE

    ctypedef struct Ctx
    ctypedef struct Str
    ctypedef struct Handle
    ctypedef struct DataType
    ctypedef struct Io
    ctypedef struct Hasher
    ctypedef struct Answer
    ctypedef struct Registered
    ctypedef struct InfoOut
    ctypedef struct InfoIn

    ctypedef int (*CommandProc)(Ctx*, Str**, int) noexcept nogil
    ctypedef void (*Timer)(Ctx*, void*) noexcept nogil
    ctypedef void (*Reporter)(InfoOut*, int) noexcept nogil

    ctypedef struct Event:
        uint64_t id, version

    ctypedef void (*Listener)(Ctx*, Event, uint64_t, void*) noexcept nogil

    enum:
        SERVER_OK, SERVER_ERROR, NO_EXPIRY, OPEN_READ, OPEN_WRITE
        HOLDS_NOTHING, HOLDS_STRING, HOLDS_ZSET, HOLDS_MODULE_VALUE
        ANSWER_INTEGER, ANSWER_ARRAY, EVENT_OF_MODULE, EVENT_LOOP_TURN
        FROM_PRIMARY, WHILE_LOADING, SPEAKS_RESP3
        KEY_RO, KEY_RW, KEY_ACCESS, KEY_UPDATE, SEARCH_BY_INDEX, FIND_BY_RANGE
        HANDLES_IO_ERRORS, SIGNALS_OWN_CHANGES, HANDLES_ASYNC_LOAD, HANDLES_SLOT_MIGRATION

    ctypedef struct TypeMethods:
        uint64_t version
        void* (*load)(Io*, int) noexcept
        void (*save)(Io*, void*) noexcept
        void (*rewrite)(Io*, Str*, void*) noexcept
        size_t (*measure)(const void*) noexcept
        void (*digest)(Hasher*, void*) noexcept
        void (*release)(void*) noexcept
        void* (*copy)(Str*, Str*, const void*) noexcept

    ctypedef struct KeySpec:
        uint64_t flags
        int position "start.position"
        int search, find, last, step

    ctypedef struct InfoLayout:
        int version
        size_t history_size, key_spec_size, argument_size

    ctypedef struct CommandInfo:
        const InfoLayout* layout
        const char* summary
        const char* complexity
        int arity
        KeySpec* key_specs

    ctypedef struct Api:
        bint is_valkey
        int (*IsModuleNameBusy)(const char*) noexcept nogil
        void (*SetModuleAttribs)(Ctx*, const char*, int, int) noexcept nogil
        void (*SetModuleOptions)(Ctx*, int) noexcept nogil
        void (*Log)(Ctx*, const char*, const char*, ...) noexcept nogil
        void* (*TryAlloc)(size_t) noexcept nogil
        void (*Free)(void*) noexcept nogil
        size_t (*MallocUsableSize)(void*) noexcept nogil
        long long (*Milliseconds)() noexcept nogil
        int (*GetContextFlags)(Ctx*) noexcept nogil
        uint64_t (*CreateTimer)(Ctx*, long long, Timer, void*) noexcept nogil
        InfoIn* (*GetServerInfo)(Ctx*, const char*) noexcept nogil
        const char* (*ServerInfoGetFieldC)(InfoIn*, const char*) noexcept nogil
        void (*FreeServerInfo)(Ctx*, InfoIn*) noexcept nogil
        int (*SubscribeToServerEvent)(Ctx*, Event, Listener) noexcept nogil
        int (*RegisterInfoFunc)(Ctx*, Reporter) noexcept nogil
        int (*InfoAddSection)(InfoOut*, const char*) noexcept nogil
        int (*InfoAddFieldCString)(InfoOut*, const char*, const char*) noexcept nogil
        Str* (*CreateString)(Ctx*, const char*, size_t) noexcept nogil
        void (*FreeString)(Ctx*, Str*) noexcept nogil
        const char* (*StringPtrLen)(const Str*, size_t*) noexcept nogil
        int (*CreateCommand)(
            Ctx*, const char*, CommandProc, const char*, int, int, int
        ) noexcept nogil
        int (*CreateSubcommand)(
            Registered*, const char*, CommandProc, const char*, int, int, int
        ) noexcept nogil
        Registered* (*GetCommand)(Ctx*, const char*) noexcept nogil
        int (*SetCommandInfo)(Registered*, const CommandInfo*) noexcept nogil
        int (*IsKeysPositionRequest)(Ctx*) noexcept nogil
        void (*KeyAtPosWithFlags)(Ctx*, int, int) noexcept nogil
        int (*ReplyWithLongLong)(Ctx*, long long) noexcept nogil
        int (*ReplyWithBool)(Ctx*, int) noexcept nogil
        int (*ReplyWithDouble)(Ctx*, double) noexcept nogil
        int (*ReplyWithStringBuffer)(Ctx*, const char*, size_t) noexcept nogil
        int (*ReplyWithSimpleString)(Ctx*, const char*) noexcept nogil
        int (*ReplyWithError)(Ctx*, const char*) noexcept nogil
        int (*ReplyWithNull)(Ctx*) noexcept nogil
        int (*ReplyWithNullArray)(Ctx*) noexcept nogil
        int (*ReplyWithArray)(Ctx*, long) noexcept nogil
        int (*ReplyWithMap)(Ctx*, long) noexcept nogil
        int (*ReplyWithSet)(Ctx*, long) noexcept nogil
        int (*Replicate)(Ctx*, const char*, const char*, ...) noexcept nogil
        int (*ReplicateVerbatim)(Ctx*) noexcept nogil
        int (*SignalModifiedKey)(Ctx*, Str*) noexcept nogil
        int (*NotifyKeyspaceEvent)(Ctx*, int, const char*, Str*) noexcept nogil
        Answer* (*Call)(Ctx*, const char*, const char*, ...) noexcept nogil
        int (*CallReplyType)(Answer*) noexcept nogil
        long long (*CallReplyInteger)(Answer*) noexcept nogil
        size_t (*CallReplyLength)(Answer*) noexcept nogil
        Answer* (*CallReplyArrayElement)(Answer*, size_t) noexcept nogil
        const char* (*CallReplyStringPtr)(Answer*, size_t*) noexcept nogil
        void (*FreeCallReply)(Answer*) noexcept nogil
        Handle* (*OpenKey)(Ctx*, Str*, int) noexcept nogil
        void (*CloseKey)(Handle*) noexcept nogil
        int (*KeyType)(Handle*) noexcept nogil
        size_t (*ValueLength)(Handle*) noexcept nogil
        int (*DeleteKey)(Handle*) noexcept nogil
        long long (*GetAbsExpire)(Handle*) noexcept nogil
        int (*SetAbsExpire)(Handle*, long long) noexcept nogil
        char* (*StringDMA)(Handle*, size_t*, int) noexcept nogil
        int (*StringSet)(Handle*, Str*) noexcept nogil
        int (*ZsetAdd)(Handle*, double, Str*, int*) noexcept nogil
        int (*ZsetScore)(Handle*, Str*, double*) noexcept nogil
        int (*ZsetRem)(Handle*, Str*, int*) noexcept nogil
        int (*ZsetFirstInScoreRange)(Handle*, double, double, int, int) noexcept nogil
        int (*ZsetLastInScoreRange)(Handle*, double, double, int, int) noexcept nogil
        int (*ZsetRangeEndReached)(Handle*) noexcept nogil
        int (*ZsetRangeNext)(Handle*) noexcept nogil
        int (*ZsetRangePrev)(Handle*) noexcept nogil
        Str* (*ZsetRangeCurrentElement)(Handle*, double*) noexcept nogil
        void (*ZsetRangeStop)(Handle*) noexcept nogil
        DataType* (*CreateDataType)(Ctx*, const char*, int, TypeMethods*) noexcept nogil
        DataType* (*ModuleTypeGetType)(Handle*) noexcept nogil
        void* (*ModuleTypeGetValue)(Handle*) noexcept nogil
        int (*ModuleTypeSetValue)(Handle*, DataType*, void*) noexcept nogil
        void (*SaveStringBuffer)(Io*, const char*, size_t) noexcept nogil
        char* (*LoadStringBuffer)(Io*, size_t*) noexcept nogil
        int (*IsIOError)(Io*) noexcept nogil
        void (*EmitAOF)(Io*, const char*, const char*, ...) noexcept nogil
        void (*DigestAddStringBuffer)(Hasher*, const char*, size_t) noexcept nogil
        void (*DigestEndSequence)(Hasher*) noexcept nogil
        void* (*TryCalloc)(size_t, size_t) noexcept nogil
        void* (*TryRealloc)(void*, size_t) noexcept nogil
        long long (*CachedMicroseconds)() noexcept nogil
        int (*SetCommandACLCategories)(Registered*, const char*) noexcept nogil
        int (*MustObeyClient)(Ctx*) noexcept nogil

    const char* find_functions(Ctx* ctx, Api* api)


cdef Api api

cdef Ctx* context_in(capsule) except NULL
cdef bint on_main_thread() noexcept nogil
cdef bint in_fork_child() noexcept nogil
cdef bint keep_gil() noexcept nogil
cdef bint must_obey(Ctx* ctx) noexcept


cdef inline bytes as_bytes(const Str* string):
    cdef size_t size = 0
    cdef const char* data = api.StringPtrLen(string, &size)
    return data[:size]


cdef inline Str* as_string(bytes data) noexcept:
    """The caller frees it with FreeString."""
    return api.CreateString(NULL, data, len(data))
