/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Where the pages of the process's MRs are now.
 *
 * An MR starts as one extent, at the addresses that were registered. When the program unmaps,
 * moves or replaces some of those pages, hca/remap.h splits the extent and points the part at their
 * new address. Such an MR is "diverted": only its owner can reach it, by region_pages_copy().
 *
 * All extents are in one index by address. An allocator may call in here with its locks held, so
 * nothing here calls malloc(). Ranges are whole pages.
 */
#ifndef SOFTIB_MEMORY_EXTENTS_H
#define SOFTIB_MEMORY_EXTENTS_H

#include "base/list.h"
#include "shm/layout.h"

struct client;

struct region_pages;
typedef void stale_copy_hook(const struct region_pages *pages, uint64_t address);

/* The pages of one MR. */
struct region_pages {
	struct client *local; /* NULL if it has none, as an on-demand MR has not */
	uint32_t key;
	uint64_t start, end; /* as registered */
	bool is_writable;
	bool is_opaque; /* see memory/file_view.h */
	bool is_protected; /* the program may have taken away a right that the MR needs */
	struct list extents; /* in the order of their registered addresses */
	struct list chosen; /* see extents_choose() */
	/* Optional. It is called before a copy with pages that have left their address. */
	stale_copy_hook *_Atomic on_stale_copy;
};

/*
 * The lock for all that follows, unless a comment says otherwise. Taking it fails if this thread
 * has it already, or in a child that was made without fork()'s handlers.
 */
bool extents_lock(void);
void extents_unlock(void);
/* In the child of a fork, which has no MRs. */
void extents_forget(void);

/*
 * An on-demand MR gets no extent, since it follows whatever is mapped. Nor does an MR that is
 * diverted from the start, whose pages are opaque.
 */
void region_pages_init(struct region_pages *pages, struct client *local, uint32_t key,
		       const struct region *region);
/* Unmaps the pages that were kept for this MR alone. Nobody is copying to or from it. */
void region_pages_fini(struct region_pages *pages);

/* Whether all its pages are at their registered addresses. */
bool region_pages_are_home(const struct region_pages *pages);
/* The same for those of a range. It takes the lock itself. */
bool region_pages_range_is_home(const struct region_pages *pages, uint64_t start, uint64_t end);

/*
 * Copies to or from the MR's pages at the registered @address, without the lock. It waits while
 * extents_hold_copies() is in force. Returns false if they are not there.
 */
bool region_pages_copy(const struct region_pages *pages, uint64_t address, void *bytes,
		       size_t length, bool writes);
void extents_hold_copies(bool holds);

/* These need no lock. They may say yes in vain, but never no. */
extern atomic_uint extent_count;
bool extents_may_overlap(uint64_t start, uint64_t end);
/* Notes that part of a range has been given back to malloc(); and asks whether any has. */
void extents_note_freed(uint64_t start, uint64_t end);
bool extents_may_be_freed(uint64_t start, uint64_t end);

/* Lists the MRs that have pages in a range, and that @wanted says yes to, unless it is NULL. */
void extents_choose(uint64_t start, uint64_t end, bool (*wanted)(const struct region_pages *pages),
		    struct list *chosen);

/* Narrows a range to its first run of chosen MRs' pages. Returns false if there is none. */
bool extents_find_run(uint64_t *start, uint64_t *end);

/*
 * Says that the chosen MRs' pages in a range are now at @to. With @goes_aside that is a
 * mapping of softib's own, which lasts while any extent is in it; without, it is outside the range.
 */
void extents_relocate(uint64_t start, uint64_t end, uint64_t to, bool goes_aside);

/* Unmaps the parts of a mapping of softib's own that no extent is in. */
void extents_unmap_unused(uint64_t start, uint64_t end);

#endif
