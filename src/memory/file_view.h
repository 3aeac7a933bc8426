/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An MR that is registered by descriptor lies in a mapping that softib makes for it. The mapping
 * keeps the file, and the program cannot unmap it. So it is an ordinary MR from then on.
 */
#ifndef SOFTIB_MEMORY_FILE_VIEW_H
#define SOFTIB_MEMORY_FILE_VIEW_H

#include "base/util.h"

struct client;

struct file_view {
	void *base; /* NULL if there is no mapping */
	size_t size;
	char *bytes; /* those that were asked for */
	/*
	 * Only loads and stores reach the pages, and no system call does. That is so for most
	 * dma-bufs. The MR is then diverted for good (memory/extents.h).
	 */
	bool is_opaque;
};

int file_view_open(struct file_view *view, struct client *local, int fd, uint64_t offset,
		   size_t length, bool writable);
void file_view_close(struct file_view *view);

#endif
