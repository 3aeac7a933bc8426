/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hca/sharing.h"

#include <errno.h>

#include "hca/mr.h"
#include "memory/foreign.h"
#include "memory/window.h"
#include "responder/placement.h"
#include "shm/inventory.h"

static struct key_entry *entry_of(const struct peer *owner, uint32_t key)
{
	return &owner->head->keys[key_slot(owner->key_base, key)];
}

bool sharing_read_mr(const struct peer *owner, uint32_t key, struct region *region)
{
	const struct key_entry *entry = entry_of(owner, key);

	/* Pairs with the release in a registration. */
	if (!key || load_acquire(&entry->key) != key)
		return false;
	*region = load_racy(&entry->region);
	fence_acquire();
	return entry->key == key;
}

static bool has_bound_window(const struct peer *owner, uint32_t key)
{
	for (uint32_t slot = 0; slot < MIN(owner->head->windows_end, MW_MAX); slot++) {
		const struct window_entry *window = &owner->head->windows[slot];

		if (window_read(window).state == WINDOW_BOUND &&
		    load_racy(&window->region_key) == key)
			return true;
	}
	return false;
}

int sharing_revoke_mr(struct peer *owner, uint32_t key)
{
	if (has_bound_window(owner, key))
		return client_refuse(owner->local, EBUSY, "the MR still has an MW bound to it");
	placement_catch_up(owner); /* while the key is good for what has been admitted */
	if (!atomic_compare_exchange_strong(&entry_of(owner, key)->key, &(uint32_t){ key }, 0))
		return -ENOENT;
	owner->head->recv_epoch++;
	for (unsigned steps = 0; !dma_is_drained(owner, key, 0);)
		backoff(&steps);
	owner->head->revocations++;
	client_wake(owner->local, owner->id);
	return 0;
}

void sharing_await_reaping(struct peer *owner)
{
	uint32_t ours = owner->head->revocations;

	for (unsigned steps = 0; (int32_t)(ours - owner->head->revocations_reaped) > 0 &&
				 peer_is_alive(owner) &&
				 !client_seems_stopped(owner->local, owner->id);)
		backoff(&steps);
}

static bool is_to_end(struct client *local, const struct mr *mr)
{
	return entry_of(local->self, mr->key)->key != mr->key ||
	       (mr->lasts_with && client_is_gone(local, mr->lasts_with));
}

void sharing_reap_mrs(struct hca *hca, bool has_departures)
{
	struct peer *self = hca->client.self;
	uint32_t revocations = self->head->revocations;

	if (revocations == self->head->revocations_reaped &&
	    !(has_departures && peer_is_sharer(self)))
		return;
	pthread_mutex_lock(&hca->lock);
	list_for_each(struct context, context, &hca->contexts, link) {
		if (context->is_closing)
			continue;
		list_for_each(struct mr, mr, &context->objects[OBJECT_MR], object.link)
			if (is_to_end(&hca->client, mr))
				mr_end(mr);
	}
	pthread_mutex_unlock(&hca->lock);
	self->head->revocations_reaped = revocations;
}

static bool uses_pd(const struct peer *sharer, const struct listing *listing, uint32_t pd)
{
	/* Pairs with the release in listing_show(). */
	if (!load_acquire(&listing->number) || load_racy(&listing->is.pd) != pd)
		return false;

	uint32_t key = load_racy(&listing->is.mr.rkey);

	return load_racy(&listing->kind) != OBJECT_MR || entry_of(sharer, key)->key == key;
}

static unsigned count_users(struct peer *sharer, uint32_t pd)
{
	ref_t ref = load_acquire(&sharer->head->inventory);
	unsigned users = 0;

	for (const struct sheet *sheet; (sheet = peer_at(sharer, ref, sizeof(*sheet)));
	     ref = sheet->older)
		for (uint32_t i = 0; i < MIN(sheet->used, SHEET_LISTINGS); i++)
			users += uses_pd(sharer, &sheet->listings[i], pd);
	return users;
}

int sharing_check_pd_unused(const struct pd *pd)
{
	const struct hca *hca = pd_hca(pd);
	const struct peer *self = hca->client.self;
	struct sharer_cursor cursor = { 0 };
	int err = 0;

	for (struct peer *sharer; !err && (sharer = sharer_next(self, 0, &cursor));) {
		unsigned users = sharer == self ? 0 : count_users(sharer, pd_listed_number(pd));

		if (users)
			err = hca_refuse(hca, EBUSY,
					 "the PD is still used by %u objects of process %d", users,
					 sharer->entry->pid);
		peer_put(sharer);
	}
	return err ? err : cursor.err;
}
