/* What a shared file needs of the operating system: a mapping, room on the disk, and a way to tell
 * whether another process is alive. Only shared_file.pyx calls these functions, which
 * mapping_posix.h and mapping_windows.h each define.
 *
 * Each mapping has a ticket, a random number, and holds a lock on the byte of that number, far past
 * the file's end. The system drops the lock when the process dies, however it dies. Process ids
 * would not do: they are used again, and differ between containers.
 *
 * Functions that can fail return an errno, or 0.
 */
#ifndef PROBDS_MAPPING_H
#define PROBDS_MAPPING_H

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "atomics.h"
#include "hashes.h"
#include "scheduling.h"

#define FIRST_TICKET (1ULL << 62)
#define OPENING_BYTE (FIRST_TICKET - 1)

static inline uint64_t ticket_for(uint64_t seed) { return FIRST_TICKET | murmur3_finish(seed) >> 3; }

#if defined(_WIN32)
#include "mapping_windows.h"
#else
#include "mapping_posix.h"
#endif

#endif
