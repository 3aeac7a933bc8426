/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* MRs. */
#ifndef SOFTIB_HCA_MR_H
#define SOFTIB_HCA_MR_H

#include "hca/pd.h"
#include "memory/file_view.h"
#include "memory/move.h"

#define ACCESS_NEEDS_LOCAL_WRITE (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

struct mr {
	struct object object;
	struct pd *pd;
	uint32_t key; /* the rkey, and the lkey too unless the checker gives the program another */
	struct backing *backing;
	struct span span;
	struct region_pages pages;
	struct dm *dm; /* the device memory that it is on, or NULL */
	struct file_view file; /* if it was registered by descriptor */
	struct list windows; /* under hca.windows_lock */
	const struct stack *unmapped_at; /* the observer's */

	/* For MRs that other processes can deregister (hca/sharing.h). They are under hca.lock. */
	atomic_bool has_ended;
	void *allocation; /* see mr_let_go() */
	uint32_t lasts_with; /* a client whose end ends it too, or 0 */
};

/* @mr starts as zeroes. */
int mr_init(struct mr *mr, struct pd *pd, void *address, size_t length, uint64_t iova,
	    unsigned access);
/* The same for a zero-based MR in device memory. */
int mr_init_on_device(struct mr *mr, struct pd *pd, void *address, size_t length, unsigned access);
/* The same for @length bytes at @offset in a dma-buf, or in any other file that can be mapped. */
int mr_init_on_file(struct mr *mr, struct pd *pd, int fd, uint64_t offset, size_t length,
		    uint64_t iova, unsigned access);
/* Returns once nothing can touch the memory through this MR any more; or -EBUSY. */
int mr_fini(struct mr *mr);

/*
 * Ends an MR that another process has deregistered. Until it is let go, its structure waits in
 * context.ended_mrs. The caller holds hca.lock.
 */
void mr_end(struct mr *mr);
/* Refuses with -EINVAL if it has been ended. */
int mr_check_not_ended(const struct mr *mr);
/* Leaves the MR to other processes. Once it has ended, @allocation, which holds it, is freed. */
void mr_let_go(struct mr *mr, void *allocation);

/* Changes what the enum ibv_rereg_mr_flags name, and keeps the key. Failure changes nothing. */
int mr_change(struct mr *mr, unsigned flags, struct pd *pd, void *address, size_t length,
	      unsigned access);

/* ibv_advise_mr() for one range of an on-demand MR. A hole is an error only if @must. */
int mr_prefetch(struct pd *pd, const struct ibv_sge *range, unsigned advice, bool must);

#endif
