# cython: nonecheck=True
"""`Context` and `ZsetAccess` over the keys of a Redis or Valkey server, for one command.

A key is opened once and stays open to the end of the command: the server does not keep two
handles of one key in step. Its strings and sorted sets are its own, so `get` returns a copy of
one, and `changed` writes that back. `zset` works on the server's set in place.
"""

cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident
from libc.math cimport INFINITY, isnan

from .module_api cimport (
    ANSWER_ARRAY,
    ANSWER_INTEGER,
    HOLDS_NOTHING,
    HOLDS_STRING,
    HOLDS_ZSET,
    NO_EXPIRY,
    OPEN_READ,
    Answer,
    api,
    as_string,
    must_obey,
)
from .module_values cimport Cell, cell_at, remeasure, replace_value, store

from probds._native.resp import CommandError


cdef enum:
    LONGEST_WALK = 32  # members; past it, a command that uses the set's ranks is faster
    PAGE = 1024
    SMALL_RESERVATION = 1 << 16  # is left to the server, which checks before every command

cdef object STRING, ZSET, WRONG_TYPE, make_zset, require_room, require_savable


def configure(*, string, zset, sorted_set, wrong_type, reserve, check):
    """Supply what belongs to higher layers: two ValueTypes, a class, a text and two functions."""
    global STRING, ZSET, WRONG_TYPE, make_zset, require_room, require_savable
    STRING, ZSET, make_zset = string, zset, sorted_set
    WRONG_TYPE, require_room, require_savable = wrong_type, reserve, check


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class OpenKey:
    cdef long long expiry(self) noexcept:
        # Redis 8 crashes when asked about a missing key.
        return api.GetAbsExpire(self.handle) if api.KeyType(self.handle) else NO_EXPIRY

    cdef void set_expiry(self, long long expiry) noexcept:
        api.SetAbsExpire(self.handle, expiry)
        self.close()  # newer servers keep the expiry inside the value, which may have moved

    cdef void close(self) noexcept:
        if self.handle:
            api.CloseKey(self.handle)
            self.handle = NULL


cdef ServerContext new_context(Ctx* ctx, bint may_write):
    cdef ServerContext context = ServerContext.__new__(ServerContext)
    context.ctx, context.may_write = ctx, may_write
    context.thread = PyThread_get_thread_ident()
    return context


@cython.final
@cython.no_gc
@cython.freelist(2)
cdef class ServerContext:
    cdef int require_running(self) except -1:
        if not self.ctx or self.thread != <unsigned long>PyThread_get_thread_ident():
            raise RuntimeError("a context works only during its command, and in its thread")
        return 0

    cdef int64_t read_clock(self) except -1:
        if not self.knows_time:
            self.require_running()
            self.knows_time = True
            if api.CachedMicroseconds:  # the time that expiry goes by, fixed for a transaction
                self.time = api.CachedMicroseconds() // 1000
            else:
                self.time = api.Milliseconds()
        return self.time

    cdef int expect(self, name, Str* string) except -1:
        """Note the request's first argument, which is nearly always the key, to save a copy."""
        self.first = self.last = OpenKey.__new__(OpenKey)
        self.first.name, self.first.string = name, string
        return 0

    cdef OpenKey open(self, name):
        self.require_running()
        cdef OpenKey key = self.first
        if key is not None and key.name is not name:
            if type(name) is not bytes or key.name != name:
                key = None if self.others is None else self.others.get(name)
        if key is None:
            if type(name) is not bytes:
                raise TypeError(f"a key is bytes, not {type(name).__name__}")
            key = OpenKey.__new__(OpenKey)
            if self.first is None:
                self.first = key
            else:
                if self.others is None:
                    self.others = {}
                self.others[name] = self.last.next = key
            self.last = key
            key.name, key.string, key.owns_string = name, as_string(name), True
        if not key.handle:
            key.handle = open_key(self.ctx, key.string, self.may_write)
        return key

    cdef OpenKey open_to_write(self, name):
        cdef OpenKey key = self.open(name)
        if not self.may_write:
            raise RuntimeError("a command that changes keys must be declared WRITE or GROWS")
        return key

    cdef void mark(self, OpenKey key) noexcept:
        key.is_changed = True
        if self.first_changed is None:
            self.first_changed = key

    cdef int write_back(self, OpenKey key, kind, value, bint keep_expiry) except -1:
        cdef long long expiry = key.expiry() if keep_expiry else NO_EXPIRY
        cdef Str* string
        cdef Cell* cell
        if kind is STRING:
            if isinstance(value, int):  # which would be saved as that many zeros
                require_savable(kind, value)
            string = as_string(<bytes?>STRING.dump(value))
            api.StringSet(key.handle, string)
            api.FreeString(NULL, string)
        elif kind is ZSET:
            pairs = [(<bytes?>member, float(score)) for member, score in value.items()]
            api.DeleteKey(key.handle)
            for member, score in pairs:
                add_member(key.handle, member, score)
        else:
            cell = cell_at(key.handle)
            if not cell or cell.value != <PyObject*>value:  # or each change would cost a dump
                require_savable(kind, value)
            store(key.handle, kind, value)
            kind = value = None
        self.mark(key)
        key.kind, key.value = kind, value
        if expiry != key.expiry():
            key.set_expiry(expiry)
        return 0

    cdef void close(self) noexcept:
        cdef OpenKey key = self.first
        while key is not None:
            key.close()
            key = key.next

    cdef void announce(self, const char* event) noexcept:
        """End the command, after `close`."""
        cdef Ctx* ctx = self.ctx
        cdef OpenKey following, key = self.first
        self.ctx, self.first, self.last, self.first_changed = NULL, None, None, None
        self.others = None
        while key is not None:
            if key.is_changed:
                announce_change(ctx, key.string, event)
            if key.owns_string:
                api.FreeString(NULL, key.string)
            following, key.next = key.next, None  # or a long chain would be freed by recursion
            key = following

    @property
    def now(self):
        return self.read_clock()

    def get(self, key, kind):
        cdef OpenKey opened = self.open(key)
        cdef Cell* cell = cell_at(opened.handle)
        if cell and cell.kind == <PyObject*>kind:
            return <object>cell.value
        if cell and not cell.kind:
            raise CommandError("ERR the value was lost when saving it failed; delete the key")
        cdef int held = api.KeyType(opened.handle)
        cdef size_t size = 0
        cdef const char* data
        if held == HOLDS_NOTHING:
            return None
        if opened.kind is kind:
            return opened.value
        if held == HOLDS_STRING and kind is STRING:
            data = api.StringDMA(opened.handle, &size, OPEN_READ)
            value = data[:size]
        elif held == HOLDS_ZSET and kind is ZSET:
            words = self.zset(key).page(0, -1, True)
            value = make_zset(zip(words[::2], map(float, words[1::2])))
        else:
            raise CommandError(WRONG_TYPE)
        opened.kind, opened.value = kind, value
        return value

    def put(self, key, kind, value, *, bint keep_expiry=False):
        self.write_back(self.open_to_write(key), kind, value, keep_expiry)

    def changed(self, key):
        cdef OpenKey opened = self.open_to_write(key)
        cdef Cell* cell = cell_at(opened.handle)
        self.mark(opened)
        if opened.kind is not None:
            self.write_back(opened, opened.kind, opened.value, True)
        elif cell and cell.kind:
            remeasure(cell)

    def recode(self, key, value):
        cdef OpenKey opened = self.open(key)
        cdef Cell* cell = cell_at(opened.handle)
        if opened.kind is not None:
            opened.value = value
        elif cell and cell.kind:
            replace_value(cell, value)

    def delete(self, key):
        cdef OpenKey opened = self.open_to_write(key)
        opened.kind = opened.value = None
        if api.KeyType(opened.handle) == HOLDS_NOTHING:
            return False
        api.DeleteKey(opened.handle)
        self.mark(opened)
        return True

    def expire(self, key, at):
        cdef OpenKey opened = self.open_to_write(key)
        cdef long long expiry = NO_EXPIRY if at is None else at
        if at is not None and expiry < self.read_clock():
            self.delete(key)
        elif api.KeyType(opened.handle) != HOLDS_NOTHING:
            opened.set_expiry(expiry)
            self.mark(opened)

    def reserve(self, size):
        self.require_running()
        if size > <int>SMALL_RESERVATION and not must_obey(self.ctx):
            require_room(size)

    def replicate(self, *request):
        if not request or any([type(word) is not bytes for word in request]):
            raise TypeError("replicate() takes a command's name and arguments, as bytes")
        if self.replicated is None:
            self.replicated = []
        self.replicated.append(request)

    def zset(self, key):
        cdef ServerZset zset = ServerZset.__new__(ServerZset)
        zset.context, zset.name = self, key
        zset.open()
        return zset


cdef inline double as_score(number) except? -1:
    """CPython turns an int as large as a time into a double slowly."""
    cdef int overflow = 1
    cdef long long whole = 0
    if type(number) is int:
        whole = PyLong_AsLongLongAndOverflow(number, &overflow)
    return <double>number if overflow else <double>whole


cdef int add_member(Handle* handle, bytes member, double score) except -1:
    if isnan(score):
        raise ValueError("a score cannot be NaN")
    cdef Str* string = as_string(member)
    api.ZsetAdd(handle, score, string, NULL)
    api.FreeString(NULL, string)
    return 0


cdef Answer* expected(Answer* answer, int kind, str command) except NULL:
    if answer and api.CallReplyType(answer) == kind:
        return answer
    if answer:
        api.FreeCallReply(answer)
    raise CommandError(f"ERR the server refused {command}, which this command needs")


@cython.final
@cython.no_gc
@cython.freelist(2)
cdef class ServerZset:
    cdef ServerContext context
    cdef bytes name

    cdef OpenKey open(self):
        cdef OpenKey key = self.context.open(self.name)
        if api.KeyType(key.handle) not in (HOLDS_NOTHING, HOLDS_ZSET):
            raise CommandError(WRONG_TYPE)
        return key

    cdef OpenKey open_to_write(self):
        cdef OpenKey key = self.open()
        if not self.context.may_write:
            self.context.open_to_write(self.name)
        key.kind = key.value = None
        return key

    cdef Str* lend(self) except NULL:
        """Return the name for a call to the server, which may move the value under a handle."""
        cdef OpenKey key = self.open()
        key.close()
        return key.string

    def page(self, long long first, long long last, bint with_scores):
        """Return the words of ZRANGE."""
        cdef Str* name = self.lend()
        cdef const char* layout = b"sllc" if with_scores else b"sll"
        cdef Answer* answer = expected(
            api.Call(self.context.ctx, "ZRANGE", layout, name, first, last, b"WITHSCORES"),
            ANSWER_ARRAY,
            "ZRANGE",
        )
        cdef const char* data
        cdef size_t at, size = 0
        words = []
        try:
            for at in range(api.CallReplyLength(answer)):
                data = api.CallReplyStringPtr(api.CallReplyArrayElement(answer, at), &size)
                words.append(data[:size])
        finally:
            api.FreeCallReply(answer)
        return words

    def __len__(self):
        return api.ValueLength(self.open().handle)

    def __contains__(self, bytes member not None):
        cdef Handle* handle = self.open().handle
        cdef Str* name = as_string(member)
        cdef double score
        cdef bint is_there = api.ValueLength(handle) and api.ZsetScore(handle, name, &score) == 0
        api.FreeString(NULL, name)
        return is_there

    def members(self):
        for first in range(0, len(self), PAGE):
            yield from self.page(first, first + PAGE - 1, False)

    def score_at(self, long long rank):
        cdef Handle* handle = self.open().handle
        cdef long long _, size = api.ValueLength(handle)
        cdef double score = 0
        if not -size <= rank < size:
            raise IndexError(f"a set of {size} members has no rank {rank}")
        rank += size if rank < 0 else 0
        if min(rank, size - 1 - rank) > LONGEST_WALK:
            return float(self.page(rank, rank, True)[1])
        if rank <= size - 1 - rank:
            api.ZsetFirstInScoreRange(handle, -INFINITY, INFINITY, False, False)
            for _ in range(rank):
                api.ZsetRangeNext(handle)
        else:
            api.ZsetLastInScoreRange(handle, -INFINITY, INFINITY, False, False)
            for _ in range(size - 1 - rank):
                api.ZsetRangePrev(handle)
        api.FreeString(NULL, api.ZsetRangeCurrentElement(handle, &score))
        api.ZsetRangeStop(handle)
        return score

    def member_at(self, long long rank):
        return self.page(rank, rank, False)[0]

    def count(self, low, high):
        return self.count_between(as_score(low), as_score(high))

    cdef long long count_between(self, double low, double high) except -1:
        cdef Handle* handle = self.open().handle
        cdef long long count = 0
        if not api.ValueLength(handle) or not low <= high:
            return 0
        if low == -INFINITY:
            api.ZsetFirstInScoreRange(handle, low, high, False, False)
        else:  # a limiter's other question is about its newest members
            api.ZsetLastInScoreRange(handle, low, high, False, False)
        while count <= LONGEST_WALK and not api.ZsetRangeEndReached(handle):
            count += 1
            if low == -INFINITY:
                api.ZsetRangeNext(handle)
            else:
                api.ZsetRangePrev(handle)
        api.ZsetRangeStop(handle)
        if count <= LONGEST_WALK:
            return count
        cdef bytes least = repr(low).encode(), most = repr(high).encode()
        cdef Str* name = self.lend()
        cdef Answer* answer = expected(
            api.Call(self.context.ctx, "ZCOUNT", "scc", name, <char*>least, <char*>most),
            ANSWER_INTEGER,
            "ZCOUNT",
        )
        count = api.CallReplyInteger(answer)
        api.FreeCallReply(answer)
        return count

    def add(self, bytes member not None, score):
        cdef OpenKey key = self.open_to_write()
        add_member(key.handle, member, as_score(score))
        self.context.mark(key)

    def remove(self, bytes member not None):
        cdef OpenKey key = self.open_to_write()
        cdef Str* name = as_string(member)
        cdef int was_there = 0
        api.ZsetRem(key.handle, name, &was_there)
        api.FreeString(NULL, name)
        if was_there:
            self.context.mark(key)

    def remove_lowest(self, long long count):
        cdef OpenKey key = self.open_to_write()
        cdef Str* member
        cdef long long _
        for _ in range(min(count, <long long>api.ValueLength(key.handle))):
            api.ZsetFirstInScoreRange(key.handle, -INFINITY, INFINITY, False, False)
            member = api.ZsetRangeCurrentElement(key.handle, NULL)
            api.ZsetRangeStop(key.handle)
            api.ZsetRem(key.handle, member, NULL)
            api.FreeString(NULL, member)
            self.context.mark(key)
