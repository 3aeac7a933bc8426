/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * When the payload of a short send reaches its receive buffer.
 *
 * An adapter places a send before it acknowledges it. So does softib, unless the receiver is busy
 * polling. Then the sender leaves the payload in the CQ and ibv_poll_cq() places it, which saves a
 * system call. Three rules keep a program from telling the difference:
 *
 *   1. A CQ takes such payloads only while its owner is polling it busily (hca/cq_placement.h).
 *   2. Whoever is about to touch a process's registered memory first places the payloads that wait
 *      in any of its CQs. Those CQs are listed in the head of the arena.
 *   3. The owner's service thread places the payloads that are left in a CQ for a whole tick.
 *
 * A sender that cannot reach the receiver's memory may list a CQ that is not being polled. It then
 * alerts the service thread, which places the payload at once.
 *
 * A short RDMA write with immediate travels in the same way. But a program may learn by other means
 * that it has completed, and then read the memory without polling. So neither it nor a later WQE of
 * its QP gives a CQE until it has been placed.
 *
 * Payloads are placed in order, under the lock cq_block.placing, and cq_block.placed counts them.
 */
#ifndef SOFTIB_RESPONDER_PLACEMENT_H
#define SOFTIB_RESPONDER_PLACEMENT_H

#include "shm/peer.h"

/* In arena_head.deferring: the CQ takes no more payloads, but may still hold some. */
#define LISTING_CLOSING BIT(31)

static inline _Atomic ref_t *placement_listing(const struct peer *owner, ref_t cq)
{
	return &owner->head->deferring[bucket_of(cq)];
}

/* Lists a CQ as one that may hold payloads. It fails if another CQ has the bucket. */
bool placement_list(struct peer *owner, ref_t cq);

/* For a sender that holds the lock of @cq, which is not being polled: whether it may defer. */
bool placement_leave_to_owner(struct peer *owner, ref_t cq);

int placement_catch_up_slowly(struct peer *owner);

/*
 * Places every payload that waits in the CQs of @owner. Returns 0; COPY_RELAY if only the owner
 * can; or COPY_BUSY.
 */
static inline int placement_catch_up(struct peer *owner)
{
	return load_acquire(&owner->head->deferring_buckets) ? placement_catch_up_slowly(owner) : 0;
}

/* What a sender keeps of its latest write with immediate. It starts as zeroes. */
struct placement_wait {
	uint32_t end; /* the position after its CQE */
	uint32_t delay;
};

/*
 * As placement_catch_up(), but it is enough if that write has been placed in @block, which may be
 * NULL. @own is the CQ where the caller expects a reply.
 */
bool placement_await(struct peer *owner, const struct cq_block *block, struct placement_wait *wait,
		     const struct cq_block *own);

/*
 * For the owner: whether every thread that was placing a payload before this call has finished,
 * in one CQ or in all. They do not wait for long.
 */
bool placement_is_quiet_in(struct client *local, struct cq_block *block);
bool placement_is_quiet(struct client *local);

#endif
