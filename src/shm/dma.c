/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/dma.h"

#include "base/sys.h"
#include "shm/client.h"
#include "shm/sharers.h"

/* A running requester is usually out within this many steps of backoff(). */
#define PATIENCE 204

bool dma_claim(struct dma *dma)
{
	struct client *local = dma->peer->local;

	/* Starting from our own id, we mostly get the slot that is still in our cache. */
	for (unsigned i = 0; i < DMA_SLOTS; i++) {
		struct dma_slot *slot = &dma->peer->head->dma_slots[(local->id + i) % DMA_SLOTS];
		uint64_t holder = load_relaxed(&slot->holder);

		if ((!holder || client_is_gone(local, holder)) &&
		    atomic_compare_exchange_strong(&slot->holder, &holder, local->id)) {
			store_relaxed(&slot->qp, dma->qp);
			store_relaxed(&slot->guard, 0);
			dma->slot = slot;
			return true;
		}
	}
	return false;
}

static bool slot_names(const struct dma_slot *slot, uint32_t key, ref_t qp)
{
	if (key == ANY_KEY)
		return slot->key;
	return key ? slot->key == key : slot->qp == qp;
}

/* The client that holds @slot for @key or @qp, or 0. */
static uint32_t slot_user(const struct peer *owner, const struct dma_slot *slot, uint32_t key,
			  ref_t qp)
{
	struct client *local = owner->local;
	uint32_t holder = slot->holder;
	bool has_many = holder == owner->id && key && key < MANY_KEYS && slot->key == MANY_KEYS;

	return holder && (has_many || slot_names(slot, key, qp)) && !client_is_gone(local, holder) ?
		       holder :
		       0;
}

/* If the slot has meanwhile gone to another copy, that one merely starts again. */
static bool clear_guard(struct dma_slot *slot)
{
	uint64_t address = slot->guard;

	while (!(address & GUARD_IRREVOCABLE))
		if (atomic_compare_exchange_weak(&slot->guard, &address, 0))
			return true;
	return false;
}

/* See dma_guard_at_requester(). */
static bool cancel_at_requester(const struct peer *owner, const struct dma_slot *slot)
{
	struct peer *requester;

	if (owner == owner->local->self || slot->guard != GUARD_IRREVOCABLE ||
	    !client_is_stopped(owner->local, owner->id))
		return false;

	int err = peer_get(owner->local, load_racy(&slot->span[0].iov_len), &requester);

	if (err)
		return err == -ESRCH;

	bool is_cancelled = dma_cancel(requester, owner->id);

	peer_put(requester);
	return is_cancelled;
}

static bool cancel_slot(const struct peer *owner, struct dma_slot *slot, uint32_t holder,
			bool for_qp)
{
	struct client *local = owner->local;

	if (!clear_guard(slot) && !cancel_at_requester(owner, slot))
		return false;
	/* The requester may still store into the QP's block, which must not be reused yet. */
	if (for_qp && owner == local->self)
		return holder_bypass(local, &slot->holder, holder);
	return holder != local->id && client_is_stopped(local, holder);
}

bool dma_cancel(const struct peer *owner, uint32_t client)
{
	struct dma_slot *slots = owner->head->dma_slots;

	fence_full();
	for (struct dma_slot *slot = slots; slot < slots + DMA_SLOTS; slot++)
		if (slot->holder == client && !clear_guard(slot))
			return false;
	return true;
}

bool dma_is_drained(const struct peer *owner, uint32_t key, ref_t qp)
{
	struct dma_slot *slots = owner->head->dma_slots;

	fence_full();
	for (struct dma_slot *slot = slots; slot < slots + DMA_SLOTS; slot++) {
		uint32_t holder;

		for (unsigned steps = 0;
		     (holder = slot_user(owner, slot, key, qp)) && steps < PATIENCE;)
			backoff(&steps);
		if (holder && !cancel_slot(owner, slot, holder, !key))
			return false;
	}
	return true;
}

bool dma_qp_is_drained(const struct peer *owner, ref_t qp)
{
	bool is_drained = dma_is_drained(owner, 0, qp);
	struct sharer_cursor cursor = { 0 };

	if (!peer_is_sharer(owner))
		return is_drained;
	for (struct peer *lender; is_drained && (lender = sharer_next(owner, 0, &cursor));
	     peer_put(lender))
		is_drained = lender == owner || dma_is_drained(lender, 0, QP_ELSEWHERE);
	return is_drained;
}

void dma_block(const struct peer *self)
{
	self->head->remappings++;
	for (unsigned steps = 0; !dma_is_drained(self, ANY_KEY, 0);)
		backoff(&steps);
}

void dma_unblock(const struct peer *self)
{
	self->head->remappings += REMAPPINGS_IN_FORCE;
}
