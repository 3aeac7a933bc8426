/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "memory/backing.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/log.h"
#include "base/sys.h"
#include "memory/move.h"
#include "shm/client.h"

struct backing {
	struct list link;
	unsigned users;
	uint32_t slot, handle;
	uint64_t start, end, offset;
	dev_t device;
	ino_t inode;
};

/* O_PATH, because closing any other descriptor of a file drops the program's locks on it. */
static int open_if_mapped(int dir, const char *path, const struct mapping *mapping)
{
	struct stat file;
	struct statfs system;
	int fd = syscall(SYS_openat, dir, path, O_PATH | O_CLOEXEC);

	if (fd >= 0 && !fstat(fd, &file) && S_ISREG(file.st_mode) &&
	    file.st_dev == mapping->device && file.st_ino == mapping->inode &&
	    !fstatfs(fd, &system) &&
	    (system.f_type == TMPFS_MAGIC || (uint32_t)system.f_type == HUGETLBFS_MAGIC))
		return fd;
	sys_close(fd);
	return -1;
}

/* Finds the file by its name, or else among the program's descriptors. */
static int open_file(const struct mapping *mapping)
{
	int fd = open_if_mapped(AT_FDCWD, mapping->path, mapping);
	DIR *fds = fd < 0 ? opendir("/proc/thread-self/fd") : NULL;

	if (!fds)
		return fd;
	for (struct dirent *entry; fd < 0 && (entry = readdir(fds));)
		fd = open_if_mapped(dirfd(fds), entry->d_name, mapping);
	closedir(fds);
	return fd;
}

static struct backing *share(struct backings *backings, const struct mapping *mapping)
{
	struct backing_entry *entries = backings->local->self->head->backings;
	uint32_t slot = 0;

	while (slot < SHARED_FILES && entries[slot].handle)
		slot++;
	int fd = slot < SHARED_FILES ? open_file(mapping) : -1;
	if (fd < 0)
		return NULL;

	struct backing *backing = malloc(sizeof(*backing));
	int64_t handle = backing ? link_give(&backings->local->link, IPC_SHARE_FILE, fd) : -ENOMEM;
	sys_close(fd);
	if (handle <= 0) {
		free(backing);
		return NULL;
	}
	*backing = (struct backing){
		.slot = slot,
		.handle = handle,
		.start = mapping->start,
		.end = mapping->end,
		.offset = mapping->offset,
		.device = mapping->device,
		.inode = mapping->inode,
	};
	list_append(&backings->all, &backing->link);
	entries[slot].address = mapping->start;
	entries[slot].length = mapping->end - mapping->start;
	entries[slot].offset = mapping->offset;
	entries[slot].handle = handle;
	return backing;
}

static struct backing *find_or_share(struct backings *backings, const struct mapping *mapping)
{
	list_for_each(struct backing, known, &backings->all, link)
		if (known->start == mapping->start && known->end == mapping->end &&
		    known->offset == mapping->offset && known->device == mapping->device &&
		    known->inode == mapping->inode)
			return known;
	return share(backings, mapping);
}

/*
 * Touching a page that is past the file's end, or for which its file system has no room, would
 * kill a peer with SIGBUS. So the pages are allocated now, as an adapter's driver would.
 */
static bool populate(const struct region *region)
{
	uint64_t start = page_floor(region->address);

	return !syscall(SYS_madvise, start, region->address + region->length - start,
			MADV_POPULATE_READ) ||
	       errno == EINVAL; /* before Linux 5.14 */
}

/* A GPU's driver reserves the addresses of device memory, and gives the processor no access. */
static bool is_gpu_memory(uint64_t address)
{
	static const char *const drivers[] = { "/libcuda.so", "/libhsa-runtime64.so",
					       "/libze_intel_gpu.so", NULL };
	struct mapping mapping;

	return !maps_find_from(address, &mapping) && mapping.start <= address &&
	       !mapping.readable && maps_have_file(drivers);
}

static int refuse_range(struct client *local, const struct region *region, bool writable)
{
	if (is_gpu_memory(region->address))
		return client_refuse(
			local, EFAULT,
			"the %" PRIu64 " bytes at %#" PRIx64
			" are GPU memory, which the processor cannot reach; the adapter "
			"has no GPUDirect, so copy them to host memory",
			region->length, region->address);
	return client_refuse(local, EFAULT,
			     "the %" PRIu64 " bytes at %#" PRIx64 " are not all mapped and %s",
			     region->length, region->address, writable ? "writable" : "readable");
}

int backing_get(struct backings *backings, struct region *region, struct backing **out)
{
	/* Linux pins the pages for writing if an MW may be bound, whatever the MW's rights. */
	bool writable = region->access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	struct mapping mapping;

	*out = NULL;
	/* What is mapped under an on-demand MR may change, so peers never map that. */
	if (!region->length || (region->access & (IBV_ACCESS_ON_DEMAND | REGION_DIVERTED)))
		return 0;
	int err = maps_check(region->address, region->length, writable, &mapping);
	if (err == -EFAULT ||
	    (err && !sys_is_mapped((void *)(uintptr_t)region->address, region->length)))
		return refuse_range(backings->local, region, writable);
	if (!err && mapping.shared && maps_are_opaque(region->address))
		return client_refuse(backings->local, EFAULT,
				     "the memory at %#" PRIx64
				     " belongs to %s, whose pages Linux does not pin",
				     region->address, mapping.path);
	if (err || backings->local->relay_only || !mapping.shared ||
	    region->address + region->length > mapping.end || move_made(&mapping))
		return 0;

	struct backing *backing = find_or_share(backings, &mapping);
	if (!backing)
		return 0;
	backing->users++;
	if (!populate(region)) {
		backing_put(backings, backing);
		return client_refuse(backings->local, EFAULT,
				     "%s cannot supply the pages of the MR", mapping.path);
	}
	region->backing = backing->slot + 1;
	*out = backing;
	return 0;
}

void backing_put(struct backings *backings, struct backing *backing)
{
	if (!backing || --backing->users)
		return;
	backings->local->self->head->backings[backing->slot].handle = 0;
	link_call(&backings->local->link,
		  (struct ipc_request){ .op = IPC_UNSHARE, .handle = backing->handle }, NULL, NULL);
	list_remove(&backing->link);
	free(backing);
}
