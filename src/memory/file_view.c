/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "memory/file_view.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/sys.h"
#include "memory/maps.h"
#include "shm/client.h"

/* Chooses the part of the file to map, as its offset and view->size. */
static uint64_t choose_part(struct file_view *view, int fd, uint64_t offset, size_t length)
{
	struct statfs system = { 0 };

	fstatfs(fd, &system);

	uint64_t page = (uint32_t)system.f_type == HUGETLBFS_MAGIC ? system.f_bsize : getpagesize();
	/* Some drivers map a dma-buf from its first page, whatever offset they are given. */
	uint64_t start = system.f_type == DMA_BUF_MAGIC ? 0 : offset - offset % page;

	view->size = align_up(offset - start + length, page);
	return start;
}

static int check_range(struct client *local, int fd, uint64_t offset, size_t length)
{
	struct stat file;

	if (fstat(fd, &file))
		return client_refuse(local, EBADF, "descriptor %d is not open", fd);

	/* A device has no size. Its driver checks the range when it is mapped. */
	struct region whole = { .length = S_ISCHR(file.st_mode) || S_ISBLK(file.st_mode) ?
						  INT64_MAX :
						  file.st_size };

	if (S_ISFIFO(file.st_mode) || S_ISSOCK(file.st_mode) || S_ISDIR(file.st_mode))
		return client_refuse(local, EINVAL, "descriptor %d has no memory behind it", fd);
	if (!region_covers(&whole, offset, length))
		return client_refuse(local, EINVAL,
				     "%zu bytes at %" PRIu64 " are not inside the %" PRIu64
				     " bytes of descriptor %d",
				     length, offset, whole.length, fd);
	return 0;
}

int file_view_open(struct file_view *view, struct client *local, int fd, uint64_t offset,
		   size_t length, bool writable)
{
	int err = check_range(local, fd, offset, length);

	if (err)
		return err;

	uint64_t start = choose_part(view, fd, offset, length);

	view->base =
		sys_map_file(fd, start, view->size, writable ? PROT_READ | PROT_WRITE : PROT_READ);
	if (!view->base) {
		err = errno;
		return client_refuse(local, err == ENOMEM ? ENOMEM : EINVAL,
				     "descriptor %d cannot be mapped for %s: %s", fd,
				     writable ? "writing" : "reading", strerror(err));
	}
	/* A child would keep the file, with no MR that it could deregister. */
	syscall(SYS_madvise, view->base, view->size, (long)MADV_DONTFORK);
	view->bytes = (char *)view->base + (offset - start);
	view->is_opaque = maps_are_opaque((uintptr_t)view->bytes);
	return 0;
}

void file_view_close(struct file_view *view)
{
	sys_unmap(view->base, view->size);
	view->base = NULL;
}
