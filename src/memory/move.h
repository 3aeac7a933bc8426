/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * --memory move: when ordinary pages are registered, they are moved onto a memfd, which peers can
 * map. A store that comes between the copy and the new mapping would be lost, so it is done only if
 *
 *	1. the process has no threads but the caller and softib's own, which are held off;
 *	2. the pages lie wholly inside the MR, and in one private anonymous mapping;
 *	3. no other MR overlaps them;
 *	4. malloc is glibc's, valgrind is absent, and files may be of any size;
 *	5. the budget has not run out. A move pays only after some twenty transfers.
 *
 * The pages go back when the last MR over them has gone, and before anything that would show the
 * difference: a fork, or a change to their mapping. System calls and the relay reach moved pages
 * too, so peers can change method at any time. They are shut out while the pages go back.
 */
#ifndef SOFTIB_MEMORY_MOVE_H
#define SOFTIB_MEMORY_MOVE_H

#include "base/list.h"
#include "memory/maps.h"
#include "shm/layout.h"

struct client;

/* A live MR, on any of the process's adapters. */
struct span {
	struct list link;
	struct client *local;
	uint64_t start, end;
};

/*
 * For an MR that is about to be published. It may set .backing. With a NULL @local the option is
 * off, and neither this nor move_leave() does anything.
 */
void move_enter(struct span *span, struct client *local, struct region *region);
/*
 * For one that has been revoked. Without @brings_back, the pages stay moved until the program
 * unmaps them or forks.
 */
void move_leave(struct span *span, bool brings_back);

/* Brings back what has been moved in this range. It costs one load if nothing has. */
void move_back(uint64_t start, uint64_t end_address);

/* Whether @mapping is of moved pages, which only the MR that moved them may share. */
bool move_made(const struct mapping *mapping);

void move_before_fork(void);
/* In the child. */
void move_forget(void);

/*
 * A service thread counts as softib's own from the first of these calls to the second. Pages move
 * only while it sleeps.
 */
void move_thread_begins(void);
void move_thread_ends(void);
void move_thread_sleeps(void);
void move_thread_wakes(void);

#endif
