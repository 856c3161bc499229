/* The part of the module interface of Redis 7.0 and later, and of Valkey, that probds uses.
 *
 * A server exports no symbols. The first word of the context that it passes to a module points
 * to a function that looks the others up by name. The structs are read by the server, so their
 * layouts are the server's; each starts with a version, which says where it ends.
 */
#ifndef PROBDS_MODULE_API_H
#define PROBDS_MODULE_API_H

#include <stddef.h>
#include <stdint.h>

#define CONTEXT_CAPSULE "probds.server_context"

typedef struct Ctx Ctx;
typedef struct Str Str;
typedef struct Handle Handle; /* an open key */
typedef struct DataType DataType;
typedef struct Io Io;
typedef struct Hasher Hasher;
typedef struct Answer Answer; /* the reply of a command that we called */
typedef struct Registered Registered; /* a command */
typedef struct InfoOut InfoOut;
typedef struct InfoIn InfoIn;

typedef int (*CommandProc)(Ctx *, Str **, int);
typedef void (*Timer)(Ctx *, void *);
typedef void (*Reporter)(InfoOut *, int);

typedef struct {
    uint64_t id, version;
} Event;
typedef void (*Listener)(Ctx *, Event, uint64_t, void *);

enum { SERVER_OK, SERVER_ERROR };
enum { NO_EXPIRY = -1 };
enum { OPEN_READ = 1, OPEN_WRITE = 2 };
enum { HOLDS_NOTHING = 0, HOLDS_STRING = 1, HOLDS_ZSET = 5, HOLDS_MODULE_VALUE = 6 };
enum { ANSWER_INTEGER = 2, ANSWER_ARRAY = 3 };
enum { EVENT_OF_MODULE = 1 << 13 };
enum { EVENT_LOOP_TURN = 15 }; /* before and after each wait for clients */
enum { FROM_PRIMARY = 1 << 12, WHILE_LOADING = 1 << 13, SPEAKS_RESP3 = 1 << 22 };
enum { KEY_RO = 1 << 0, KEY_RW = 1 << 1, KEY_ACCESS = 1 << 4, KEY_UPDATE = 1 << 5 };
enum { SEARCH_BY_INDEX = 2, FIND_BY_RANGE = 2 };
enum {
    HANDLES_IO_ERRORS = 1 << 0,
    SIGNALS_OWN_CHANGES = 1 << 1,
    HANDLES_ASYNC_LOAD = 1 << 2,
    HANDLES_SLOT_MIGRATION = 1 << 5 /* Valkey only */
};

typedef struct {
    uint64_t version; /* 3 */
    void *(*load)(Io *, int);
    void (*save)(Io *, void *);
    void (*rewrite)(Io *, Str *, void *);
    size_t (*measure)(const void *);
    void (*digest)(Hasher *, void *);
    void (*release)(void *);
    void *aux_load, *aux_save;
    int aux_triggers;
    void *free_effort, *unlink;
    void *(*copy)(Str *, Str *, const void *);
    void *defrag;
} TypeMethods;

typedef struct {
    const char *notes;
    uint64_t flags;
    int search;
    union {
        int position;
        struct { const char *keyword; int from; } by_keyword;
    } start;
    int find, last, step, limit;
} KeySpec;

typedef struct {
    int version; /* 1 */
    size_t history_size, key_spec_size, argument_size;
} InfoLayout;

typedef struct {
    const InfoLayout *layout;
    const char *summary, *complexity, *since;
    void *history;
    const char *tips;
    int arity;
    KeySpec *key_specs; /* ends with one of zeros */
    void *arguments;
} CommandInfo;

#define IN_EVERY_SERVER(X) \
    X(int, IsModuleNameBusy, const char *) \
    X(void, SetModuleAttribs, Ctx *, const char *, int, int) \
    X(void, SetModuleOptions, Ctx *, int) \
    X(void, Log, Ctx *, const char *, const char *, ...) \
    X(void *, TryAlloc, size_t) \
    X(void, Free, void *) \
    X(size_t, MallocUsableSize, void *) \
    X(long long, Milliseconds, void) \
    X(int, GetContextFlags, Ctx *) \
    X(uint64_t, CreateTimer, Ctx *, long long, Timer, void *) \
    X(int, SubscribeToServerEvent, Ctx *, Event, Listener) \
    X(InfoIn *, GetServerInfo, Ctx *, const char *) \
    X(const char *, ServerInfoGetFieldC, InfoIn *, const char *) \
    X(void, FreeServerInfo, Ctx *, InfoIn *) \
    X(int, RegisterInfoFunc, Ctx *, Reporter) \
    X(int, InfoAddSection, InfoOut *, const char *) \
    X(int, InfoAddFieldCString, InfoOut *, const char *, const char *) \
    X(Str *, CreateString, Ctx *, const char *, size_t) \
    X(void, FreeString, Ctx *, Str *) \
    X(const char *, StringPtrLen, const Str *, size_t *) \
    X(int, CreateCommand, Ctx *, const char *, CommandProc, const char *, int, int, int) \
    X(int, CreateSubcommand, Registered *, const char *, CommandProc, const char *, int, int, int) \
    X(Registered *, GetCommand, Ctx *, const char *) \
    X(int, SetCommandInfo, Registered *, const CommandInfo *) \
    X(int, IsKeysPositionRequest, Ctx *) \
    X(void, KeyAtPosWithFlags, Ctx *, int, int) \
    X(int, ReplyWithLongLong, Ctx *, long long) \
    X(int, ReplyWithBool, Ctx *, int) \
    X(int, ReplyWithDouble, Ctx *, double) \
    X(int, ReplyWithStringBuffer, Ctx *, const char *, size_t) \
    X(int, ReplyWithSimpleString, Ctx *, const char *) \
    X(int, ReplyWithError, Ctx *, const char *) \
    X(int, ReplyWithNull, Ctx *) \
    X(int, ReplyWithNullArray, Ctx *) \
    X(int, ReplyWithArray, Ctx *, long) \
    X(int, ReplyWithMap, Ctx *, long) \
    X(int, ReplyWithSet, Ctx *, long) \
    X(int, Replicate, Ctx *, const char *, const char *, ...) \
    X(int, ReplicateVerbatim, Ctx *) \
    X(int, SignalModifiedKey, Ctx *, Str *) \
    X(int, NotifyKeyspaceEvent, Ctx *, int, const char *, Str *) \
    X(Answer *, Call, Ctx *, const char *, const char *, ...) \
    X(int, CallReplyType, Answer *) \
    X(long long, CallReplyInteger, Answer *) \
    X(size_t, CallReplyLength, Answer *) \
    X(Answer *, CallReplyArrayElement, Answer *, size_t) \
    X(const char *, CallReplyStringPtr, Answer *, size_t *) \
    X(void, FreeCallReply, Answer *) \
    X(Handle *, OpenKey, Ctx *, Str *, int) \
    X(void, CloseKey, Handle *) \
    X(int, KeyType, Handle *) \
    X(size_t, ValueLength, Handle *) \
    X(int, DeleteKey, Handle *) \
    X(long long, GetAbsExpire, Handle *) \
    X(int, SetAbsExpire, Handle *, long long) \
    X(char *, StringDMA, Handle *, size_t *, int) \
    X(int, StringSet, Handle *, Str *) \
    X(int, ZsetAdd, Handle *, double, Str *, int *) \
    X(int, ZsetScore, Handle *, Str *, double *) \
    X(int, ZsetRem, Handle *, Str *, int *) \
    X(int, ZsetFirstInScoreRange, Handle *, double, double, int, int) \
    X(int, ZsetLastInScoreRange, Handle *, double, double, int, int) \
    X(int, ZsetRangeEndReached, Handle *) \
    X(int, ZsetRangeNext, Handle *) \
    X(int, ZsetRangePrev, Handle *) \
    X(Str *, ZsetRangeCurrentElement, Handle *, double *) \
    X(void, ZsetRangeStop, Handle *) \
    X(DataType *, CreateDataType, Ctx *, const char *, int, TypeMethods *) \
    X(DataType *, ModuleTypeGetType, Handle *) \
    X(void *, ModuleTypeGetValue, Handle *) \
    X(int, ModuleTypeSetValue, Handle *, DataType *, void *) \
    X(void, SaveStringBuffer, Io *, const char *, size_t) \
    X(char *, LoadStringBuffer, Io *, size_t *) \
    X(int, IsIOError, Io *) \
    X(void, EmitAOF, Io *, const char *, const char *, ...) \
    X(void, DigestAddStringBuffer, Hasher *, const char *, size_t) \
    X(void, DigestEndSequence, Hasher *)

#define IN_NEWER_SERVERS(X) \
    X(void *, TryCalloc, size_t, size_t) \
    X(void *, TryRealloc, void *, size_t) \
    X(long long, CachedMicroseconds, void) \
    X(int, SetCommandACLCategories, Registered *, const char *) \
    X(int, MustObeyClient, Ctx *)

typedef struct {
#define AS_MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
    IN_EVERY_SERVER(AS_MEMBER)
    IN_NEWER_SERVERS(AS_MEMBER) /* NULL where the server has none */
    int is_valkey;
} Api;

/* Fills `api`, and returns NULL or the name of a function that this server is too old to have. */
static inline const char *find_functions(Ctx *ctx, Api *api) {
    int (*find)(const char *, void *) = *(int (**)(const char *, void *))ctx;
    const char *missing = NULL;
    void *unused;
#define REQUIRED(result, name, ...) \
    if (find("RedisModule_" #name, &api->name) != SERVER_OK) missing = #name;
#define IF_PRESENT(result, name, ...) \
    if (find("RedisModule_" #name, &api->name) != SERVER_OK) api->name = NULL;
    IN_EVERY_SERVER(REQUIRED)
    IN_NEWER_SERVERS(IF_PRESENT)
    api->is_valkey = find("ValkeyModule_Free", &unused) == SERVER_OK;
    return missing;
}

#endif
