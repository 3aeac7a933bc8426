/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "memory/maps.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#include "base/sys.h"

/* PROCMAP_QUERY, from Linux 6.11, which older headers lack. */
struct maps_query {
	uint64_t size, query_flags, address;
	uint64_t start, end, flags, page_size, offset, inode;
	uint32_t major, minor, name_size, build_id_size;
	uint64_t name, build_id;
};
#define MAPS_QUERY _IOWR('f', 17, struct maps_query)
enum {
	QUERY_READABLE = 1,
	QUERY_WRITABLE = 2,
	QUERY_EXECUTABLE = 4,
	QUERY_SHARED = 8,
	QUERY_OR_NEXT = 16,
};

#define OWN_MEMORY "/proc/thread-self/mem"

/* Finds mappings, in rising order, by the ioctl or else by reading the text. */
struct finder {
	int text_fd; /* -1 until the ioctl has failed */
	size_t taken, filled;
	bool is_in_long_line;
	char text[MAPPING_PATH_MAX + 128];
};

/*
 * Kept open, since a process that has run out of descriptors or is not dumpable cannot open them.
 */
static _Atomic int held_maps = -1, held_memory = -1;
static unsigned holders;
static pthread_mutex_t holders_lock = PTHREAD_MUTEX_INITIALIZER;

static int find_by_query(uint64_t address, struct mapping *found)
{
	struct maps_query query = {
		.size = sizeof(query),
		.query_flags = QUERY_OR_NEXT,
		.address = address,
		.name_size = sizeof(found->path),
		.name = (uintptr_t)found->path,
	};

	/* All of it, since valgrind does not know that this request writes there. */
	memset(found->path, 0, sizeof(found->path));

	long err = syscall(SYS_ioctl, (long)held_maps, MAPS_QUERY, &query);

	if (err && errno == ENAMETOOLONG) {
		found->path[0] = '/';
		query.name = query.name_size = 0;
		err = syscall(SYS_ioctl, (long)held_maps, MAPS_QUERY, &query);
	}
	if (err)
		return errno == ENOENT ? -ENOENT : -ENOTTY;
	found->start = query.start;
	found->end = query.end;
	found->offset = query.offset;
	found->readable = query.flags & QUERY_READABLE;
	found->writable = query.flags & QUERY_WRITABLE;
	found->executable = query.flags & QUERY_EXECUTABLE;
	found->shared = query.flags & QUERY_SHARED;
	found->device = makedev(query.major, query.minor);
	found->inode = query.inode;
	return 0;
}

/* "START-END rwxs OFFSET MAJOR:MINOR INODE   PATH" */
int maps_parse_line(const char *line, struct mapping *found)
{
	char *rest;

	found->start = strtoull(line, &rest, 16);
	if (*rest != '-')
		return -EPROTO;
	found->end = strtoull(rest + 1, &rest, 16);
	if (found->end <= found->start || strlen(rest) < sizeof(" rwxs "))
		return -EPROTO;
	found->readable = rest[1] == 'r';
	found->writable = rest[2] == 'w';
	found->executable = rest[3] == 'x';
	found->shared = rest[4] == 's';
	found->offset = strtoull(rest + 5, &rest, 16);

	unsigned major = strtoul(rest, &rest, 16);
	if (*rest != ':')
		return -EPROTO;
	found->device = makedev(major, strtoul(rest + 1, &rest, 16));
	found->inode = strtoull(rest, &rest, 10);
	rest += strspn(rest, " ");
	*(char *)mempcpy(found->path, rest, MIN(strcspn(rest, "\n"), sizeof(found->path) - 1)) =
		'\0';
	return 0;
}

static int open_maps(void)
{
	return syscall(SYS_openat, AT_FDCWD, OWN_MAPS, O_RDONLY | O_CLOEXEC);
}

static int open_memory(void)
{
	return syscall(SYS_openat, AT_FDCWD, OWN_MEMORY, O_RDWR | O_CLOEXEC);
}

static void close_held(void)
{
	sys_close(atomic_exchange(&held_maps, -1));
	sys_close(atomic_exchange(&held_memory, -1));
}

void maps_hold(void)
{
	pthread_mutex_lock(&holders_lock);
	holders++;
	if (held_maps < 0)
		held_maps = open_maps();
	if (held_memory < 0)
		held_memory = open_memory();
	pthread_mutex_unlock(&holders_lock);
}

void maps_release(void)
{
	pthread_mutex_lock(&holders_lock);
	if (!--holders)
		close_held();
	pthread_mutex_unlock(&holders_lock);
}

void maps_forget(void)
{
	holders_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	holders = 0;
	close_held();
}

bool maps_copy_by_force(uint64_t address, char *bytes, size_t length, bool writes)
{
	size_t done = 0;

	for (long n = 1; n > 0 && done < length; done += MAX(n, 0))
		n = syscall(writes ? SYS_pwrite64 : SYS_pread64, (long)held_memory, bytes + done,
			    length - done, address + done);
	return done == length;
}

static void finder_init(struct finder *finder)
{
	finder->is_in_long_line = false;
	finder->text_fd = -1;
	finder->taken = finder->filled = 0;
}

/* Returns the next line, or the next piece of one that is too long; or NULL with *@err set. */
static char *read_line(struct finder *finder, int *err)
{
	char *line = finder->text + finder->taken, *end;

	while (!(end = memchr(line, '\n', finder->filled - finder->taken))) {
		finder->filled -= finder->taken;
		finder->taken = 0;
		line = memmove(finder->text, line, finder->filled);
		if (finder->filled == sizeof(finder->text)) {
			end = line + finder->filled - 1;
			break;
		}

		long n = syscall(SYS_read, (long)finder->text_fd, line + finder->filled,
				 sizeof(finder->text) - finder->filled);

		if (n <= 0) {
			*err = n ? -errno : -ENOENT;
			return NULL;
		}
		finder->filled += n;
	}
	finder->is_in_long_line = *end != '\n';
	*end = '\0';
	finder->taken = end + 1 - finder->text;
	return line;
}

static int read_mapping(struct finder *finder, struct mapping *found)
{
	int err = 0;

	while (finder->is_in_long_line)
		if (!read_line(finder, &err))
			return err;

	const char *line = read_line(finder, &err);

	return line ? maps_parse_line(line, found) : err;
}

/* As maps_find_from(). */
static int find(struct finder *finder, uint64_t address, struct mapping *found)
{
	int err;

	if (finder->text_fd < 0) {
		if ((err = find_by_query(address, found)) != -ENOTTY)
			return err;
		if ((finder->text_fd = open_maps()) < 0)
			return errno == ENOENT ? -ENOSYS : -errno;
	}
	while (!(err = read_mapping(finder, found)) && found->end <= address)
		;
	return err;
}

int maps_check(uint64_t address, uint64_t length, bool writable, struct mapping *first)
{
	struct mapping later, *found = first;
	struct finder finder;
	int err = 0;

	finder_init(&finder);
	for (uint64_t at = address; !err && at - address < length; found = &later) {
		err = find(&finder, at, found);
		if (err)
			break;
		if (found->start > at || (writable ? !found->writable : !found->readable))
			err = -EFAULT;
		at = found->end;
	}
	sys_close(finder.text_fd);
	return err == -ENOENT ? -EFAULT : err;
}

int maps_find_from(uint64_t address, struct mapping *found)
{
	struct finder finder;

	finder_init(&finder);

	int err = find(&finder, address, found);

	sys_close(finder.text_fd);
	return err;
}

int maps_find_shared(dev_t device, ino_t inode, struct mapping *found)
{
	struct finder finder;
	int err;

	finder_init(&finder);
	for (uint64_t at = 0; !(err = find(&finder, at, found)); at = found->end)
		if (found->shared && found->device == device && found->inode == inode)
			break;
	sys_close(finder.text_fd);
	return err;
}

bool maps_have_file(const char *const *names)
{
	struct mapping mapping;
	struct finder finder;
	bool has_it = false;

	finder_init(&finder);
	for (uint64_t at = 0; !has_it && !find(&finder, at, &mapping); at = mapping.end)
		for (const char *const *name = names; *name; name++)
			has_it |= !!strstr(mapping.path, *name);
	sys_close(finder.text_fd);
	return has_it;
}

bool maps_are_opaque(uint64_t address)
{
	return syscall(SYS_madvise, page_floor(address), 1L, (long)MADV_POPULATE_READ) &&
	       errno == EINVAL &&
	       !syscall(SYS_madvise, page_floor(address), 0L, (long)MADV_POPULATE_READ);
}

NOINLINE bool maps_allow(const void *at, size_t length, bool write)
{
	uintptr_t start = page_floor((uintptr_t)at);
	int advice = write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

	if (!syscall(SYS_madvise, start, (uintptr_t)at + length - start, advice))
		return true;
	/* For an empty range, only a kernel that lacks the advice fails. */
	return syscall(SYS_madvise, start, 0L, advice) && sys_is_mapped(at, length);
}
