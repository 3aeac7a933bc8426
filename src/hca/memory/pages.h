/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Putting private pages on a memfd in their place, and taking them off it. Signals are blocked. */
#ifndef SOFTIB_HCA_MEMORY_PAGES_H
#define SOFTIB_HCA_MEMORY_PAGES_H

#include "hca/memory/maps.h"

struct pages {
	uint64_t start, length;
	int fd;
	int spare; /* given up for the look at the mappings, in case descriptors have run out by
		      then */
	dev_t device;
	ino_t inode;
	char *aside; /* their old mapping, emptied: it has their settings, and joins its neighbours
			again */
};

/* Whether the first two members name part of one private, anonymous, writable mapping. */
bool pages_are_plain(const struct pages *pages);

/* No other thread runs. Returns 0, having filled the rest in; or -errno, having changed nothing. */
int pages_share(struct pages *pages);

static inline bool pages_hold(const struct pages *pages, const struct mapping *mapping)
{
	return mapping->shared && mapping->device == pages->device &&
	       mapping->inode == pages->inode;
}

/* Makes whatever is left of them private. No peer is at work on them. If it fails, try again later.
 */
bool pages_unshare(struct pages *pages, bool is_alone);

#endif
