/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls that would show that pages have been moved (hca/memory/move.h). Those go back first. */
#include <stdarg.h>
#include <sys/mman.h>

#include "base/interpose.h"
#include "base/sys.h"
#include "hca/memory/move.h"

/* Allocators make these calls with their locks held, when looking a symbol up is not safe. */
static __typeof__(&munmap) next_munmap;
static __typeof__(&madvise) next_madvise;
static __typeof__(&mremap) next_mremap;

__attribute__((constructor)) static void look_up(void)
{
	next_munmap = NEXT(munmap);
	next_madvise = NEXT(madvise);
	next_mremap = NEXT(mremap);
}

EXPORT int munmap(void *address, size_t length)
{
	move_back(address, length);
	return next_munmap ? next_munmap(address, length) :
			     (int)syscall(SYS_munmap, address, length);
}

EXPORT int madvise(void *address, size_t length, int advice)
{
	if (advice > MADV_WILLNEED && advice != MADV_POPULATE_READ && advice != MADV_POPULATE_WRITE)
		move_back(address, length);
	return next_madvise ? next_madvise(address, length, advice) :
			      (int)syscall(SYS_madvise, address, length, (long)advice);
}

EXPORT void *mremap(void *address, size_t length, size_t new_length, int flags, ...)
{
	va_list rest;

	va_start(rest, flags);

	void *to = flags > MREMAP_MAYMOVE ? va_arg(rest, void *) : NULL;

	va_end(rest);
	move_back(address, MAX(length, 1));
	if (flags & MREMAP_FIXED)
		move_back(to, new_length);
	return next_mremap ?
		       next_mremap(address, length, new_length, flags, to) :
		       (void *)syscall(SYS_mremap, address, length, new_length, (long)flags, to);
}
