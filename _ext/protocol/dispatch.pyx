# cython: nonecheck=True
"""The steps that every command takes: find it, read the clock, run it, look up its keys.

These are the bases of `Command`, `Keyspace`, `Engine` and `Session` in probds.commands, which add
all that is not on the way of an ordinary request. Each names what its subclass supplies.
"""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t

from .collector cimport PyObject_GC_IsTracked, PyObject_GC_UnTrack
from .item_handler cimport ONE_ITEM, ItemHandler, takes_words
from .key_table cimport PREFETCHED, Entry, KeyTable
from .resp_buffer cimport size_in_resp
from .resp_writer cimport ReplyWriter

from time import perf_counter

from probds._native.resp import CommandError
from probds._native.resp_reader import RequestReader


cdef enum:
    LARGE = 1 << 18
    # A key is three objects and an expiry one. Without the GIL their headers are twice as large.
    PER_KEY = 136 + 3 * sizeof(PyObject)
    PER_EXPIRY = 32 + sizeof(PyObject)
    CACHED_KEYS = 4096  # fewer are not worth prefetching

LARGE_SIZE = LARGE
KEY_OVERHEAD = PER_KEY
EXPIRY_OVERHEAD = PER_EXPIRY

cdef object ERROR = CommandError


cdef inline int hide_from_collector(kind, value) except -1:
    """Or a full collection would visit every key's value, and stop the server meanwhile."""
    if type(value) is not bytes and PyObject_GC_IsTracked(value) and type(value) in kind._acyclic:
        PyObject_GC_UnTrack(<PyObject*>value)
    return 0


cdef class CommandBase:
    cdef public bint writes, grows, takes_session, _is_standard
    cdef public object call
    cdef public ItemHandler _item_handler


cdef class KeyspaceBase:
    """Needs `_mark_watches_dirty`, `expire`, `_wrong_type` and `_find_room`."""

    cdef public int64_t now, changes, used_memory, peak_memory, max_memory, scratch, flushed_memory
    cdef public int64_t hits, misses, expired, keys_changed, reservations
    cdef public uint32_t epoch
    cdef public bint is_writing
    cdef public object snapshot, on_lookup, on_store, _string
    cdef public KeyTable _table
    cdef public dict large, _watches
    cdef public list replicated, refused
    cdef public tuple to_refuse
    cdef object last_changed, last_read
    cdef set all_changed

    def __cinit__(self):
        self._table, self.large, self._watches = KeyTable(), {}, {}
        self.replicated, self.refused = [], []
        self.is_writing, self.to_refuse = True, ()

    @cython.final
    cdef inline void begin_command(self, bint writes) noexcept:
        self.is_writing, self.keys_changed, self.reservations = writes, 0, 0
        self.last_changed = self.last_read = self.all_changed = None
        if self.refused:
            self.refused = []

    @cython.final
    cdef Entry live(self, key):
        cdef Entry entry = self._table.get(key)
        if entry is not None and entry.expiry is not None and entry.expiry < self.now:
            self.unlink(entry)
            self.expired += 1
            entry = None
        if not self.is_writing and key is not self.last_read:
            self.last_read = key
            self.hits += entry is not None
            self.misses += entry is None
        if self.snapshot is not None and entry is not None and entry.epoch != self.epoch:
            # A read may still change a small value, as PFCOUNT does.
            if self.is_writing or entry.size < LARGE:
                self.snapshot.save(key, entry)
        if self.on_lookup is not None:
            self.on_lookup(key, entry)
        return entry

    @cython.final
    cdef Entry create(self, key):
        cdef int64_t size = PER_KEY + len(key)
        cdef Entry entry = self._table.insert(key)
        entry.epoch = self.epoch
        self.used_memory += size
        return entry

    @cython.final
    cdef int unlink(self, Entry entry) except -1:
        self._table.remove(entry)
        self.used_memory -= PER_KEY + len(entry.key) + entry.size
        self.used_memory -= PER_EXPIRY * (entry.expiry is not None)
        if entry.size >= LARGE:
            self.large.pop(entry.key, None)
        if self._watches:
            self._mark_watches_dirty(entry.key)
        return 0

    @cython.final
    cdef Entry existing(self, key):
        cdef Entry entry = self._table.get(key)
        if entry is None:
            raise KeyError(key)
        return entry

    @cython.final
    cdef int touch(self, key) except -1:
        self.changes += 1
        if key is not self.last_changed and key != self.last_changed:
            self.note_other_key(key)
        if self._watches:
            self._mark_watches_dirty(key)
        return 0

    @cython.final
    cdef inline int note_other_key(self, key) except -1:
        if self.last_changed is None:  # one key is usual, and needs no set
            self.keys_changed += 1
        else:
            if self.all_changed is None:
                self.all_changed = {self.last_changed}
            if key not in self.all_changed:
                self.keys_changed += 1
                self.all_changed.add(key)
        self.last_changed = key
        return 0

    @cython.final
    cdef inline int64_t measure(self, kind, value) except? -1:
        if kind is self._string and type(value) is bytes:
            return len(<bytes>value)
        return <int64_t>kind.size(value) + <int64_t>kind._overhead

    @cython.final
    cdef inline int resize(self, key, Entry entry, int64_t size) except -1:
        if size != entry.size:
            if size >= LARGE:
                self.large[key] = entry
                self.scratch = max(self.scratch, <int64_t>(size * <double>entry.kind._scratch))
            elif entry.size >= LARGE:
                self.large.pop(key, None)
            self.used_memory += size - entry.size
            entry.size = size
        self.peak_memory = max(self.peak_memory, self.used_memory)
        return 0

    @cython.final
    cdef inline bint fits(self, double size) noexcept:  # a double, since any size may be asked for
        cdef int64_t held_back = max(0, self.scratch - self.max_memory // 5)
        cdef int64_t taken = self.used_memory + self.flushed_memory
        return size <= <double>self.max_memory - taken - held_back

    @cython.final
    cdef object answer_by_step(self, ItemHandler handler, list request):
        """Do what calling the handler does. A step leaves the value's size as it was."""
        cdef bint has_changed = False
        key = request[1]
        cdef Entry entry = self.live(key)
        if entry is not None and entry.kind is handler.kind:
            if (reply := handler.answer(entry.value, request, 2, &has_changed)) is not None:
                if has_changed:
                    self.touch(key)
                return reply
        return handler.otherwise(self, key, request[2] if handler.form == ONE_ITEM else request[2:])

    def find(self, key, /):
        return self.live(key)

    def get(self, key, kind):
        cdef Entry entry = self.live(key)
        if entry is None:
            return None
        if entry.kind is not kind:
            raise self._wrong_type()
        return entry.value

    def put(self, key, kind, value, *, bint keep_expiry=False):
        self.is_writing = True
        cdef Entry entry = self.live(key)
        if self.on_store is not None:
            self.on_store(key, entry, kind, value)
        cdef int64_t size = self.measure(kind, value)
        hide_from_collector(kind, value)
        if entry is None:
            entry = self.create(key)
        elif entry.expiry is not None and not keep_expiry:
            self.expire(key, None)
        entry.kind, entry.value = kind, value
        self.resize(key, entry, size)
        self.touch(key)

    def delete(self, key):
        self.is_writing = True
        cdef Entry entry = self.live(key)
        if entry is None:
            return False
        self.unlink(entry)
        self.touch(key)
        return True

    def changed(self, key):
        cdef Entry entry = self.existing(key)
        self.touch(key)
        if self.on_store is not None:
            self.on_store(key, entry, entry.kind, entry.value)
        self.resize(key, entry, self.measure(entry.kind, entry.value))

    def recode(self, key, value):
        cdef Entry entry = self.existing(key)
        if self.on_store is not None:
            self.on_store(key, entry, entry.kind, value)
        hide_from_collector(entry.kind, value)
        self.resize(key, entry, self.measure(entry.kind, value))
        entry.value = value

    def reserve(self, size):
        self.reservations += 1
        if not self.fits(size) or self.to_refuse:
            try:
                self._find_room(size)
            except CommandError:
                self.refused.append(self.reservations)
                raise

    def has_room(self, size, /):
        return self.fits(size)

    def _drop_first_due(self):
        cdef Entry entry = self._table.first_due(self.now)
        if entry is not None:
            self.unlink(entry)
            self.expired += 1
        return entry

    def _touch(self, key, /):
        self.touch(key)


cdef class EngineBase:
    """Needs `_before_clock_steps_back`."""

    cdef readonly KeyspaceBase keyspace
    cdef public object recorder, observe_key, _guard
    cdef public bint _guards_standard_commands
    cdef public uint64_t observe_one_in, _requests_served, _error_replies
    cdef public double _seconds_serving, _seconds_writing
    cdef uint64_t dice
    cdef object clock

    def __init__(self, KeyspaceBase keyspace not None, clock):
        self.keyspace, self.clock = keyspace, clock
        self.observe_one_in = 1

    @cython.final
    cdef inline bint is_observed(self) noexcept:
        """By chance, since every nth command could keep missing one step of a client's loop."""
        self.dice = self.dice * 6364136223846793005ULL + 1442695040888963407ULL  # Knuth's MMIX
        return (self.dice >> 32) * self.observe_one_in >> 32 == 0

    cdef int read_clock(self) except -1:
        cdef double seconds = self.clock()
        if not 0 <= seconds < 1e15:
            raise ValueError(f"the clock must give Unix time in seconds, not {seconds}")
        cdef int64_t now = <int64_t>(seconds * 1000 + 0.5)
        if now < self.keyspace.now:
            self._before_clock_steps_back()
        self.keyspace.now = now
        return 0

    def tick(self):
        self.read_clock()


cdef bint holds_error(reply) except -1:
    if type(reply) is list or type(reply) is tuple:
        for item in reply:
            if type(item) is not bool and isinstance(item, ERROR):
                return True
        return False
    return type(reply) is not int and isinstance(reply, ERROR)


cdef class SessionBase:
    """Needs `_check_or_queue`, `_failure_reply`, `_outcome` and `_record_replicated`."""

    cdef readonly EngineBase engine
    cdef readonly KeyspaceBase keyspace
    cdef public bint authenticated, aborted
    cdef public list queue
    cdef public Py_ssize_t batch_size
    cdef dict by_word

    def __init__(self, EngineBase engine not None, dict by_word not None):
        if engine.keyspace is None:
            raise ValueError("the engine was never initialised")
        self.engine, self.keyspace, self.by_word = engine, engine.keyspace, by_word
        self.authenticated = True

    def dispatch(self, list request not None, /):
        return self.answer(request)

    def serve(self, requests, ReplyWriter replies not None, double most_seconds, /):
        cdef EngineBase engine = self.engine
        cdef int64_t count = 0, changes = self.keyspace.changes, checked_at = -1
        cdef double seconds, started = perf_counter()
        # The limits on a request rise when its client authenticates, so none is parsed before.
        cdef bint reads_ahead = self.authenticated and type(requests) is RequestReader
        try:
            for request in requests:
                if count % PREFETCHED == 0 and reads_ahead:
                    if self.keyspace._table.count > CACHED_KEYS:
                        self.keyspace._table.prefetch_keys(requests.read_ahead(PREFETCHED))
                count += 1
                if replies.add(self.answer(<list?>request)) > self.batch_size:
                    return True
                # The command has read a clock already, though perhaps one that stands still.
                if count > 1 and (self.keyspace.now != checked_at or count % 64 == 0):
                    if <double>perf_counter() - started > most_seconds:
                        return True
                checked_at = self.keyspace.now
            return False
        finally:
            seconds = <double>perf_counter() - started
            engine._requests_served += count
            engine._seconds_serving += seconds
            engine._seconds_writing += seconds * (self.keyspace.changes != changes)

    @cython.final
    cdef object answer(self, list request):
        if not request:
            raise ValueError("a request needs a command name")
        cdef CommandBase command = self.by_word.get(request[0])
        self.engine.read_clock()  # first, since keys that have expired make room
        try:
            if (
                command is None
                or self.queue is not None
                or not self.authenticated
                or command.takes_session
            ):
                command, queued = self._check_or_queue(request)
                if queued is not None:
                    return queued
            if command.writes:
                self.make_room(command.grows, size_in_resp(request))
        except CommandError as error:
            self.aborted = self.queue is not None
            self.engine._error_replies += 1
            return error.with_traceback(None)
        return self.perform(command, request)

    def admit(self, bint grows, Py_ssize_t size, /):
        self.make_room(grows, size)

    def run(self, CommandBase command not None, list request not None, /):
        return self.perform(command, request)

    def outcome(self, reply, /):
        return self.unusual_outcome(reply)

    @cython.final
    cdef int make_room(self, bint grows, Py_ssize_t size) except -1:
        if grows and not self.keyspace.fits(size):
            self.keyspace._find_room(size)
        recorder = self.engine.recorder
        if recorder is not None and size > <Py_ssize_t>recorder.room:
            recorder.admit(size)
        return 0

    @cython.final
    cdef object unusual_outcome(self, reply):
        if self.keyspace.keys_changed != 1 or self.keyspace.refused or holds_error(reply):
            return self._outcome(reply)
        return None

    @cython.final
    cdef object perform(self, CommandBase command, list request):
        cdef EngineBase engine = self.engine
        cdef KeyspaceBase keyspace = self.keyspace
        cdef bint takes_session = command.takes_session
        keyspace.begin_command(takes_session or command.writes)
        try:
            if engine.observe_key is not None and engine.is_observed():
                for key in command.keys(request):
                    engine.observe_key(key)
            if takes_session:
                reply = command.call(self, request)
            elif not command._is_standard or engine._guards_standard_commands:
                reply = engine._guard.call(command, request)
            elif takes_words(command._item_handler, len(request)):
                reply = keyspace.answer_by_step(command._item_handler, request)
            else:
                reply = command.call(keyspace, request)
        except Exception as error:
            reply = self._failure_reply(command, error)
            engine._error_replies += 1
        if keyspace.replicated:
            self._record_replicated(command, request, reply)
        elif keyspace.keys_changed and engine.recorder is not None and not takes_session:
            engine.recorder.record(keyspace.now, command, request, self.unusual_outcome(reply))
        return reply
