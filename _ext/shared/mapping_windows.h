/* mapping.h on Windows, where nothing forks, and a file that is mapped cannot be cut.
 *
 * Tickets  Their locks belong to a handle. Nothing asks who has a lock, so a ticket is tested by
 *          taking a shared lock on it for a moment, which others that test it can take too.
 * Growth   A view cannot reach past the file's end, so each growth maps the file again.
 */
#include <io.h>

#define TICKET_COUNT (1ULL << 61)

typedef struct {
    char *base;
    uint64_t size;
    uint64_t is_usable;
    uint64_t ticket;
    HANDLE file;
    int is_opening;
    int fork_error; /* always 0 */
} Mapping;

static int last_errno(void) {
    switch (GetLastError()) {
    case ERROR_LOCK_VIOLATION: return EAGAIN;
    case ERROR_ACCESS_DENIED:
    case ERROR_SHARING_VIOLATION:
    case ERROR_WRITE_PROTECT: return EACCES;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL: return ENOSPC;
    case ERROR_FILE_TOO_LARGE: return EFBIG;
    case ERROR_COMMITMENT_LIMIT:
    case ERROR_NO_SYSTEM_RESOURCES:
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY: return ENOMEM;
    default: return EIO;
    }
}

static OVERLAPPED position(uint64_t offset) {
    OVERLAPPED at = {0};
    at.Offset = (DWORD)offset, at.OffsetHigh = (DWORD)(offset >> 32);
    return at;
}

static int lock_bytes(const Mapping *mapping, DWORD flags, uint64_t first, uint64_t count) {
    OVERLAPPED at = position(first);
    flags |= LOCKFILE_FAIL_IMMEDIATELY;
    if (LockFileEx(mapping->file, flags, 0, (DWORD)count, (DWORD)(count >> 32), &at)) return 0;
    return last_errno();
}

static int unlock_bytes(const Mapping *mapping, uint64_t first, uint64_t count) {
    OVERLAPPED at = position(first);
    if (UnlockFileEx(mapping->file, 0, (DWORD)count, (DWORD)(count >> 32), &at)) return 0;
    return last_errno();
}

static int is_any_locked(const Mapping *mapping, uint64_t first, uint64_t end) {
    if (first >= end) return 0;
    if (lock_bytes(mapping, 0, first, end - first)) return 1;
    unlock_bytes(mapping, first, end - first);
    return 0;
}

/* Whether another mapping has one of `count` tickets, or of all from there on if that is 0. */
static int are_tickets_held(const Mapping *mapping, uint64_t first, uint64_t count) {
    uint64_t end = count ? first + count : FIRST_TICKET + TICKET_COUNT, own = mapping->ticket;
    if (first >> 62 != 1) return 0;
    if (own < first || own >= end) return is_any_locked(mapping, first, end);
    /* Around its own, whose lock the unlocking could take away. */
    return is_any_locked(mapping, first, own) || is_any_locked(mapping, own + 1, end);
}

static int mapping_begin_opening(Mapping *mapping) {
    int error = lock_bytes(mapping, LOCKFILE_EXCLUSIVE_LOCK, OPENING_BYTE, 1);
    mapping->is_opening = !error;
    return error;
}

static int mapping_end_opening(Mapping *mapping) {
    mapping->is_opening = 0;
    return unlock_bytes(mapping, OPENING_BYTE, 1);
}

static int mapping_take_ticket(Mapping *mapping, uint64_t seed) {
    int error = lock_bytes(mapping, LOCKFILE_EXCLUSIVE_LOCK, ticket_for(seed), 1);
    mapping->ticket = error ? 0 : ticket_for(seed);
    return error;
}

static Mapping *mapping_new(void) { return calloc(1, sizeof(Mapping)); }

/* It unlocks first, since Windows may take its time over the locks of a handle that is closed. */
static void mapping_close(Mapping *mapping) {
    if (mapping->base) UnmapViewOfFile(mapping->base);
    if (mapping->file) {
        if (mapping->ticket) unlock_bytes(mapping, mapping->ticket, 1);
        if (mapping->is_opening) mapping_end_opening(mapping);
        CloseHandle(mapping->file);
    }
    mapping->base = NULL, mapping->file = NULL;
    mapping->is_usable = mapping->size = 0;
}

static void mapping_release(Mapping *mapping) {
    mapping_close(mapping);
    free(mapping);
}

/* Not a duplicate, which would share the locks, and wait for the other handle's flush. */
static HANDLE reopened(HANDLE file) {
    file = ReOpenFile(file, GENERIC_READ | GENERIC_WRITE, FILE_SHARE_READ | FILE_SHARE_WRITE, 0);
    return file == INVALID_HANDLE_VALUE ? NULL : file;
}

static int mapping_open(Mapping *mapping, int file, const char *path) {
    (void)path;
    mapping->file = reopened((HANDLE)_get_osfhandle(file));
    return mapping->file ? 0 : last_errno();
}

/* Returns a descriptor, or minus an errno. */
static int mapping_duplicate(const Mapping *mapping) {
    HANDLE file = reopened(mapping->file);
    if (!file) return -last_errno();
    int descriptor = _open_osfhandle((intptr_t)file, _O_RDWR | _O_NOINHERIT);
    if (descriptor >= 0) return descriptor;
    CloseHandle(file);
    return -EMFILE;
}

static uint64_t mapping_file_size(const Mapping *mapping) {
    LARGE_INTEGER size;
    return GetFileSizeEx(mapping->file, &size) ? (uint64_t)size.QuadPart : 0;
}

static HANDLE new_section(const Mapping *mapping, uint64_t size) {
    DWORD high = (DWORD)(size >> 32), low = (DWORD)size;
    return CreateFileMappingW(mapping->file, NULL, PAGE_READWRITE, high, low, NULL);
}

/* A section larger than its file enlarges that, even while others map it, or fails if the disk is
 * full. It changes no byte of the file. */
static int mapping_allocate(const Mapping *mapping, uint64_t start, uint64_t size) {
    HANDLE section = new_section(mapping, size);
    (void)start;
    if (!section) return last_errno();
    CloseHandle(section);
    return 0;
}

/* A failed allocation has nothing to give back. */
static int mapping_truncate(const Mapping *mapping, uint64_t size) {
    (void)mapping, (void)size;
    return 0;
}

static int mapping_enlarge(Mapping *mapping, uint64_t size) {
    HANDLE section = new_section(mapping, size);
    if (!section) return last_errno();
    char *base = MapViewOfFile(section, FILE_MAP_WRITE, 0, 0, size);
    int error = base ? 0 : last_errno();
    CloseHandle(section);
    if (error) return error;
    if (mapping->base) UnmapViewOfFile(mapping->base);
    mapping->base = base, mapping->size = size;
    return 0;
}

static void watch_mappings(void) {}
