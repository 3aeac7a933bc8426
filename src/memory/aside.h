/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Gives registered pages a second address, out of the program's way. The system calls are bare,
 * since libc's are hooked, and nothing here allocates. Ranges are whole pages.
 */
#ifndef SOFTIB_MEMORY_ASIDE_H
#define SOFTIB_MEMORY_ASIDE_H

#include "base/util.h"

/* Except with ASIDE_COPY, the pages of a shared mapping are simply mapped once more. */
enum aside_method {
	ASIDE_MOVE, /* private pages are taken out of their mapping, which stays, empty */
	ASIDE_LEAVE, /* private pages are copied, so the program loses nothing */
	ASIDE_COPY, /* all are copied */
};

/*
 * Maps zeroes far from the program's mappings, so as not to fill a hole that it has just made and
 * may want again. The caller holds extents_lock(). Returns NULL if there is no memory.
 */
void *aside_map_zeroes(size_t length);

/* Puts the pages of a range at @to, where the caller has mapped zeroes. It passes over holes. */
void aside_fill(uint64_t start, uint64_t end, uint64_t to, enum aside_method method);

/* Copies to or from the pages at @address, whatever their protection. False if they have gone. */
bool aside_copy(uint64_t address, void *bytes, size_t length, bool writes);
/* The same for pages that are known to allow it. */
bool aside_copy_plainly(uint64_t address, void *bytes, size_t length, bool writes);

/*
 * Calls @lost for each part of a range that is not mapped. If all its pages were in memory a moment
 * ago, @were_present makes it do so also for those that have been discarded.
 */
void aside_find_losses(uint64_t start, uint64_t end, bool were_present,
		       void (*lost)(uint64_t start, uint64_t end));

#endif
