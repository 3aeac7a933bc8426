/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What the kernel says about this process's mappings. Nothing here allocates or needs much stack,
 * since it also runs inside the munmap() and mprotect() of allocators and signal handlers.
 */
#ifndef SOFTIB_MEMORY_MAPS_H
#define SOFTIB_MEMORY_MAPS_H

#include <sys/mman.h>
#include <sys/types.h>

#include "base/util.h"

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

/* Not /proc/self, which is empty once the main thread has ended. */
#define OWN_MAPS "/proc/thread-self/maps"

/* It is enough for any file in /dev/shm. */
#define MAPPING_PATH_MAX 288

struct mapping {
	uint64_t start, end, offset;
	bool readable, writable, executable, shared;
	dev_t device;
	ino_t inode;
	char path[MAPPING_PATH_MAX]; /* the start of that of its file, or a name such as [heap] */
};

/* The process's files in /proc stay open from the first hold to the last release. */
void maps_hold(void);
void maps_release(void);
/* In the child of a fork. */
void maps_forget(void);

/*
 * Copies as a debugger does, and needs a hold. It ignores protection, except that it cannot write
 * to a shared mapping.
 */
bool maps_copy_by_force(uint64_t address, char *bytes, size_t length, bool writes);

/* Reads one line of /proc/PID/maps. Returns 0 or -EPROTO. */
int maps_parse_line(const char *line, struct mapping *mapping);

/*
 * Checks that all of a range is mapped, and readable or writable; fills in the mapping where it
 * starts. Returns 0; -EFAULT; or another -errno if the kernel does not tell.
 */
int maps_check(uint64_t address, uint64_t length, bool writable, struct mapping *first);

/* Finds the first mapping that ends above @address. Returns 0; -ENOENT; or another -errno. */
int maps_find_from(uint64_t address, struct mapping *found);

/* Finds the first shared mapping of a file. Returns 0; -ENOENT; or another -errno. */
int maps_find_shared(dev_t device, ino_t inode, struct mapping *found);

/* Whether the path of any mapped file contains one of @names, which end with NULL. */
bool maps_have_file(const char *const *names);

/*
 * Whether only loads and stores reach the readable page at @address. The kernel neither pins such a
 * page nor copies it for another process. A device's memory is of that kind.
 */
bool maps_are_opaque(uint64_t address);

/*
 * Whether a range can be read, or written, without a signal; cheap enough to ask before a copy.
 * Before Linux 5.14 it can tell only whether the range is mapped.
 */
bool maps_allow(const void *at, size_t length, bool write);

#endif
