/* mapping.h on Linux and macOS.
 *
 * Tickets  Their locks belong to an open file description, so that closing some other descriptor of
 *          the file does not drop them. The child of a fork swaps its parent's for one of its own.
 * SIGBUS   Touching a page that the file no longer has, or that the disk cannot supply, would end
 *          the process. The handler puts zeros in the mapping's place, which the owner then finds.
 */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#if defined(__APPLE__) && !defined(F_OFD_SETLK) /* its kernel had them long before its headers */
#define F_OFD_SETLK 90
#define F_OFD_GETLK 92
#endif

#define HUGE_PAGE_SIZE (2ULL << 20)

typedef struct Mapping {
    char *base;
    uint64_t size, reserved;
    uint64_t is_usable;
    uint64_t ticket;
    int file, locks; /* two descriptions, since a mapping keeps its own open in every child */
    int fork_error;
    char *path, descriptor_path[32];
    uint64_t is_taken;
    struct Mapping *next;
} Mapping;

/* The signal handler walks this list, so its entries are used again and never freed. */
static Mapping *mappings;

static Mapping *mapping_new(void) {
    Mapping *mapping = atomic_read(&mappings);
    for (; mapping; mapping = mapping->next)
        if (!atomic_read64(&mapping->is_taken) && atomic_replace64(&mapping->is_taken, 0, 1))
            return mapping;
    if (!(mapping = calloc(1, sizeof(Mapping)))) return NULL;
    mapping->is_taken = 1;
    mapping->file = mapping->locks = -1;
    do mapping->next = atomic_read(&mappings);
    while (!atomic_replace64(&mappings, mapping->next, mapping));
    return mapping;
}

static void mapping_close(Mapping *mapping) {
    mapping->is_usable = 0;
    atomic_write64(&mapping->size, 0);
    if (mapping->reserved) munmap(mapping->base, mapping->reserved);
    if (mapping->locks >= 0) close(mapping->locks);
    if (mapping->file >= 0) close(mapping->file);
    free(mapping->path);
    mapping->base = mapping->path = NULL;
    mapping->file = mapping->locks = -1;
    mapping->reserved = mapping->fork_error = 0;
}

static void mapping_release(Mapping *mapping) {
    mapping_close(mapping);
    atomic_write64(&mapping->is_taken, 0);
}

static int lock_byte(const Mapping *mapping, int command, short type, uint64_t offset) {
    struct flock range = {.l_type = type, .l_start = (off_t)offset, .l_len = 1};
    return fcntl(mapping->locks, command, &range) ? errno : 0;
}

/* Whether another mapping has one of `count` tickets, or of all from there on if that is 0. */
static int are_tickets_held(const Mapping *mapping, uint64_t first, uint64_t count) {
    struct flock range = {.l_type = F_WRLCK, .l_start = (off_t)first, .l_len = (off_t)count};
    if (first >> 62 != 1) return 0;
    return fcntl(mapping->locks, F_OFD_GETLK, &range) || range.l_type != F_UNLCK;
}

static int mapping_begin_opening(const Mapping *mapping) {
    return lock_byte(mapping, F_OFD_SETLK, F_WRLCK, OPENING_BYTE);
}

static int mapping_end_opening(const Mapping *mapping) {
    return lock_byte(mapping, F_OFD_SETLK, F_UNLCK, OPENING_BYTE);
}

static int mapping_take_ticket(Mapping *mapping, uint64_t seed) {
    mapping->ticket = ticket_for(seed);
    return lock_byte(mapping, F_OFD_SETLK, F_WRLCK, mapping->ticket);
}

/* Linux can open a descriptor's file again even after it was renamed or deleted. */
static int open_locks(Mapping *mapping) {
    struct stat mapped, opened;
    int locks = open(mapping->descriptor_path, O_RDWR | O_CLOEXEC);
    if (locks < 0 && (locks = open(mapping->path, O_RDWR | O_CLOEXEC)) < 0) return errno;
    if (fstat(mapping->file, &mapped) || fstat(locks, &opened) || mapped.st_dev != opened.st_dev ||
        mapped.st_ino != opened.st_ino) {
        close(locks);
        return ESTALE;
    }
    mapping->locks = locks;
    return 0;
}

static int mapping_open(Mapping *mapping, int file, const char *path) {
    if (!(mapping->path = strdup(path))) return ENOMEM;
    if ((mapping->file = fcntl(file, F_DUPFD_CLOEXEC, 0)) < 0) return errno;
    snprintf(mapping->descriptor_path, 32, "/proc/self/fd/%d", mapping->file);
    return open_locks(mapping);
}

/* Returns a descriptor, or minus an errno. */
static int mapping_duplicate(const Mapping *mapping) {
    int file = fcntl(mapping->file, F_DUPFD_CLOEXEC, 0);
    return file < 0 ? -errno : file;
}

static uint64_t mapping_file_size(const Mapping *mapping) {
    struct stat status;
    return fstat(mapping->file, &status) ? 0 : (uint64_t)status.st_size;
}

/* Takes the blocks now, so that a full disk is an error here. It changes no byte of the file. */
static int mapping_allocate(const Mapping *mapping, uint64_t start, uint64_t size) {
    static char zeros[1 << 16];
#if defined(__linux__)
    int error;
    do error = fallocate(mapping->file, 0, (off_t)start, (off_t)(size - start)) ? errno : 0;
    while (error == EINTR);
    if (error != EOPNOTSUPP) return error;
#endif
    for (off_t end; (end = lseek(mapping->file, 0, SEEK_END)) < (off_t)size;) {
        size_t count = size - end < sizeof(zeros) ? size - end : sizeof(zeros);
        if (end < 0 || pwrite(mapping->file, zeros, count, end) < 0) return errno;
    }
    return 0;
}

/* Gives back what a failed allocation did get. */
static int mapping_truncate(const Mapping *mapping, uint64_t size) {
    return mapping_file_size(mapping) > size && ftruncate(mapping->file, (off_t)size) ? errno : 0;
}

/* The mapping may move. That takes long for a large one, so it reserves addresses ahead. */
static int mapping_enlarge(Mapping *mapping, uint64_t size) {
    uint64_t old_size = mapping->size, reserved = old_size ? (2 * size | (HUGE_PAGE_SIZE - 1)) + 1 : size;
    void *base = mapping->base;
    if (size > mapping->reserved) {
        atomic_write64(&mapping->size, 0);
#if defined(MREMAP_MAYMOVE)
        if (old_size) base = mremap(base, mapping->reserved, reserved, MREMAP_MAYMOVE);
        else
#endif
        {
            base = mmap(NULL, reserved, PROT_READ | PROT_WRITE, MAP_SHARED, mapping->file, 0);
            if (base != MAP_FAILED && old_size) munmap(mapping->base, mapping->reserved);
        }
        if (base != MAP_FAILED) mapping->base = base, mapping->reserved = reserved;
    }
    atomic_write64(&mapping->size, base == MAP_FAILED ? old_size : size);
    return base == MAP_FAILED ? errno : 0;
}

/* At once, not at the first use: a server's workers give up their rights right after the fork. */
static void mappings_after_fork(void) {
    for (Mapping *mapping = mappings; mapping; mapping = mapping->next) {
        if (mapping->locks < 0) continue;
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        uint64_t seed = mapping->ticket ^ (uint64_t)getpid() << 32 ^ (uint64_t)now.tv_nsec;
        close(mapping->locks);
        mapping->locks = -1;
        int error = open_locks(mapping);
        if ((mapping->fork_error = error ? error : mapping_take_ticket(mapping, seed)))
            mapping->is_usable = 0;
    }
}

static struct sigaction earlier_action;

static void on_bus_error(int number, siginfo_t *info, void *context) {
    for (Mapping *mapping = atomic_read(&mappings); mapping; mapping = mapping->next) {
        uint64_t size = atomic_read64(&mapping->size);
        int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANON | MAP_NORESERVE;
        if (info->si_code > 0 && (uintptr_t)info->si_addr - (uintptr_t)mapping->base < size &&
            mmap(mapping->base, size, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED)
            return;
    }
    if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) {
        sigaction(number, &earlier_action, NULL);
        raise(number);
    } else if (earlier_action.sa_flags & SA_SIGINFO) {
        earlier_action.sa_sigaction(number, info, context);
    } else {
        earlier_action.sa_handler(number);
    }
}

static void install_handlers(void) {
    struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGBUS, &action, &earlier_action);
    pthread_atfork(NULL, NULL, mappings_after_fork);
}

static void watch_mappings(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handlers);
}
