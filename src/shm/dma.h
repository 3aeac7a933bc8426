/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Keeps track of the copies that peers are making to and from a client's memory.
 *
 * Once ibv_dereg_mr() returns, nothing may touch the MR's pages by its key; and once a QP has been
 * reset, nothing may touch its receive buffers. But a peer checks the key and copies in its own
 * time, with no lock. The two meet in the DMA slots of the owner's arena, which work as hazard
 * pointers do:
 *
 *	requester: writes the key and the QP in a slot;  fence;  checks that both are valid;  copies
 *	owner:     revokes the key, or resets the QP;    fence;  waits for the slots that name it
 *
 * So the requester sees the revocation, or the owner sees the slot. A copy moves at most ACCESS_MAX
 * bytes, which keeps the wait short.
 *
 * The owner does not wait for a requester that is stopped. The slot also holds the remote address
 * of the copy: process_vm_writev() reads its iovecs from there, and a mapped copy uses that word as
 * its guard (shm/guard.h). The owner clears the address, and the copy does nothing when the
 * requester continues.
 */
#ifndef SOFTIB_SHM_DMA_H
#define SOFTIB_SHM_DMA_H

#include "shm/guard.h"
#include "shm/peer.h"

/* One use of a QP's memory by a requester, from the check of the key to the end of the copy. */
struct dma {
	struct peer *peer;
	ref_t qp;
	const _Atomic uint32_t *state_word;
	uint32_t state_seen; /* as it was when the request was admitted */
	struct dma_slot *slot;
	const struct guard *lock; /* if not NULL, copies are allowed only while this lock is held */
	bool survives_faults; /* the thread is softib's own, so it need not look for holes first */
	/* If it has been forwarded (memory/foreign.h): the QP's client, and the QP there. */
	uint32_t qp_owner;
	ref_t owners_qp;
};

/* For dma.qp, if it has been forwarded. */
#define QP_ELSEWHERE UINT32_MAX

/* Claims a slot. Returns false if all are taken. A full fence has to follow before any check. */
bool dma_claim(struct dma *dma);

static inline bool dma_begin(struct dma *dma)
{
	bool has_slot = dma_claim(dma);

	fence_full();
	return has_slot;
}

static inline bool dma_is_allowed(const struct dma *dma)
{
	return *dma->state_word == dma->state_seen && peer_is_alive(dma->peer) &&
	       (!dma->lock || guard_holds(dma->lock));
}

static inline void dma_end(struct dma *dma)
{
	/* An owner that sees either store goes ahead, so the copy has to come before both. */
	store_release(&dma->slot->key, 0);
	store_release(&dma->slot->holder, 0);
}

/*
 * These bits of arena_head.remappings count the dma_block() calls that are in force. The bits above
 * them count those that have ended.
 */
#define REMAPPINGS_IN_FORCE 0xffffu

/* As dma_is_allowed(), for a copy that also needs the pages to stay where they are. */
static inline bool dma_may_touch(const struct dma *dma)
{
	return dma_is_allowed(dma) && !(dma->peer->head->remappings & REMAPPINGS_IN_FORCE);
}

/* These are never keys. */
#define ANY_KEY UINT32_MAX
#define SPLIT_KEY (ANY_KEY - 1) /* an owner is copying to or from its requester's buffers */
#define MANY_KEYS (ANY_KEY - 2) /* the owner itself is copying by any of its MRs' keys */

/*
 * Call this after a revocation. Returns whether no copy by @key, or else none for @qp, is still
 * under way; one of the two is 0. It does not wait for long.
 */
bool dma_is_drained(const struct peer *owner, uint32_t key, ref_t qp);

/* dma_is_drained() for a QP, and also for the copies that have been forwarded from it. */
bool dma_qp_is_drained(const struct peer *owner, ref_t qp);

/*
 * For an owner that copies between its own memory, under @here, and a requester's, under a slot in
 * that one's arena. Only the second can be cancelled, so this says where that is.
 */
static inline void dma_guard_at_requester(struct dma_slot *here, uint32_t requester)
{
	here->span[0].iov_len = requester;
	store_relaxed(&here->guard, GUARD_IRREVOCABLE);
}

/*
 * For the owner, while pages change places: waits for all copies, and admits none until unblocked.
 */
void dma_block(const struct peer *self);
void dma_unblock(const struct peer *self);

/* Cancels all copies of @client, which is stopped. Returns false if one is irrevocable. */
bool dma_cancel(const struct peer *owner, uint32_t client);

#endif
