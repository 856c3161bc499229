# cython: nonecheck=True
"""The steps that every command takes: find it, read the clock, run it, look up its keys.

These are the bases of `Keyspace`, `Engine` and `Session` in probds.commands, which add all that
is not on the way of an ordinary request. Each names the methods that its subclass supplies.
"""

cimport cython
from libc.stdint cimport int64_t, uint64_t

from probds._native.resp import CommandError
from probds._native.resp_reader import request_size


@cython.final
@cython.no_gc  # a collection must not have to visit every key
cdef class Entry:
    cdef public object kind, value, expiry
    cdef public int64_t size
    cdef readonly Py_ssize_t slot

    def __init__(self, Py_ssize_t slot):
        self.slot = slot


cdef class KeyspaceBase:
    """Needs `_create`, `_drop_expired`, `_mark_watches_dirty`, `expire`, `_wrong_type` and
    `_out_of_memory`."""

    cdef public int64_t now, changes, used_memory, max_memory
    cdef public object _snapshot
    cdef public dict _entries, _watches
    cdef public list replicated

    def __cinit__(self):
        self._entries, self._watches, self.replicated = {}, {}, []

    cdef Entry live(self, key):
        cdef Entry entry = self._entries.get(key)
        if entry is None:
            return None
        if entry.expiry is not None and entry.expiry < self.now:
            self._drop_expired(key)
            return None
        if self._snapshot is not None:
            self._snapshot.copy_before_write(key)
        return entry

    cdef int touch(self, key) except -1:
        self.changes += 1
        if self._watches:
            self._mark_watches_dirty(key)
        return 0

    cdef inline void resize(self, Entry entry, int64_t size) noexcept:
        self.used_memory += size - entry.size
        entry.size = size

    cdef int make_room(self, double size) except -1:  # a double, since any size may be asked for
        if size > self.max_memory - self.used_memory:
            raise self._out_of_memory()
        return 0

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
        cdef int64_t size = kind.size(value)
        cdef Entry entry = self.live(key) or self._create(key)
        if entry.expiry is not None and not keep_expiry:
            self.expire(key, None)
        entry.kind, entry.value = kind, value
        self.resize(entry, size)
        self.touch(key)

    def changed(self, key):
        cdef Entry entry = <Entry?>self._entries[key]
        self.touch(key)
        self.resize(entry, entry.kind.size(entry.value))

    def recode(self, key, value):
        cdef Entry entry = <Entry?>self._entries[key]
        self.resize(entry, entry.kind.size(value))
        entry.value = value

    def reserve(self, size):
        self.make_room(size)

    def _touch(self, key, /):
        self.touch(key)


cdef class EngineBase:
    """Needs `_before_clock_steps_back`."""

    cdef readonly KeyspaceBase keyspace
    cdef public object recorder, observe_key
    cdef public uint64_t observe_one_in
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


cdef class SessionBase:
    """Needs `_check_or_queue`, `_failure_reply` and `_record_replicated`."""

    cdef readonly EngineBase engine
    cdef readonly KeyspaceBase keyspace
    cdef public bint authenticated, aborted
    cdef public list queue
    cdef dict by_word

    def __init__(self, EngineBase engine not None, dict by_word not None):
        if engine.keyspace is None:
            raise ValueError("the engine was never initialised")
        self.engine, self.keyspace, self.by_word = engine, engine.keyspace, by_word
        self.authenticated = True

    def dispatch(self, list request not None, /):
        if not request:
            raise ValueError("a request needs a command name")
        command = self.by_word.get(request[0])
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
                self.make_room(command.grows, request_size(request))
        except CommandError as error:
            self.aborted = self.queue is not None
            return error.with_traceback(None)
        self.engine.read_clock()
        return self.perform(command, request)

    def admit(self, bint grows, size, /):
        self.make_room(grows, size)

    def run(self, command, list request not None, /):
        return self.perform(command, request)

    cdef int make_room(self, bint grows, size) except -1:
        if grows:
            self.keyspace.make_room(size)
        recorder = self.engine.recorder
        if recorder is not None and size > recorder.room:
            recorder.admit(size)
        return 0

    cdef object perform(self, command, list request):
        cdef KeyspaceBase keyspace = self.keyspace
        cdef int64_t changes = keyspace.changes
        cdef bint takes_session = command.takes_session
        try:
            if self.engine.observe_key is not None and self.engine.is_observed():
                for key in command.keys(request):
                    self.engine.observe_key(key)
            reply = command.call(self if takes_session else <object>keyspace, request)
        except Exception as error:
            reply = self._failure_reply(command, error)
        if keyspace.replicated:
            self._record_replicated(command)
        elif keyspace.changes != changes and self.engine.recorder is not None and not takes_session:
            self.engine.recorder.record(keyspace.now, command, request)
        return reply
