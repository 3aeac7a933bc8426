/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "memory/foreign.h"

#include "memory/key_check.h"
#include "memory/window.h"

NOINLINE int foreign_forward(struct dma *dma, const struct access *access)
{
	struct peer *lender = NULL;
	struct grant grant;
	enum key_fault fault = key_check_shared(dma->peer, access, &grant, &lender);

	if (!lender)
		return fault == KEY_UNDECIDED ? -EAGAIN : -ENOKEY;
	dma->qp_owner = dma->peer->id;
	dma->owners_qp = dma->qp;
	dma->qp = QP_ELSEWHERE;
	dma->peer = lender;
	dma->slot = NULL;
	return 0;
}

/* The claim is read first, since a sharer publishes its key before it makes the next claim. */
static bool has_index(const struct peer *sharer, uint32_t key)
{
	const struct window_entry *window = window_find(sharer, key);

	if (sharer->head->claimed_index == key >> 8)
		return true;
	if (window)
		return window_read(window).state != WINDOW_UNALLOCATED;
	return sharer->head->keys[key_slot(sharer->key_base, key)].key;
}

bool foreign_claim_index(const struct peer *self, uint32_t key)
{
	bool is_free = true;
	struct sharer_cursor cursor = { 0 };

	/* Sequentially consistent: of two that claim one index, at least one sees the other. */
	self->head->claimed_index = key >> 8;
	if (!peer_is_sharer(self))
		return true;
	for (struct peer *sharer; is_free && (sharer = sharer_next(self, key, &cursor));) {
		is_free = sharer == self || !has_index(sharer, key);
		peer_put(sharer);
	}
	return is_free && !cursor.err;
}

uint32_t foreign_alloc_key(const struct peer *self, struct keys *keys)
{
	uint32_t key = 0, passed = 0; /* a chain of those that others have */

	while (!key && (keys->free_count || keys->used < keys->size)) {
		key = key_alloc(keys);
		if (!foreign_claim_index(self, key)) {
			key_entry(keys, key)->next_free = passed;
			passed = key;
			key = 0;
		}
	}
	while (passed) {
		uint32_t next = key_entry(keys, passed)->next_free;

		key_free(keys, passed);
		passed = next;
	}
	return key;
}
