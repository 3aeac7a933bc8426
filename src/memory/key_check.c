/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "memory/key_check.h"

#include "memory/window.h"
#include "shm/sharers.h"

#define OF_EITHER(before, after)                         \
	{                                                \
		before "lkey" after, before "rkey" after \
	}

static const struct {
	const char *of_lkey, *of_rkey;
} texts[KEY_FAULTS] = {
	[KEY_UNKNOWN] = OF_EITHER("the ", " is not that of any MR"),
	[KEY_WINDOW_UNBOUND] = OF_EITHER("the ", " is not that of any bound MW"),
	[KEY_OTHER_PD] = OF_EITHER("the ", " belongs to another PD"),
	[KEY_OTHER_QP] = OF_EITHER("the MW of the ", " was bound through another QP"),
	[KEY_LACKS_LOCAL_WRITE] = OF_EITHER("the ", " lacks IBV_ACCESS_LOCAL_WRITE"),
	[KEY_LACKS_REMOTE_WRITE] = { "on iWARP the lkey of a read needs IBV_ACCESS_REMOTE_WRITE",
				     "the rkey lacks IBV_ACCESS_REMOTE_WRITE" },
	[KEY_LACKS_REMOTE_READ] = OF_EITHER("the ", " lacks IBV_ACCESS_REMOTE_READ"),
	[KEY_LACKS_REMOTE_ATOMIC] = OF_EITHER("the ", " lacks IBV_ACCESS_REMOTE_ATOMIC"),
	[KEY_OUT_OF_BOUNDS] = OF_EITHER("the range is outside what the ", " covers"),
	[KEY_NO_PAGES] = OF_EITHER("there are no pages behind the ", " at that address"),
	[KEY_UNDECIDED] = OF_EITHER("the process that has the ", " cannot be mapped"),
};

const char *rkey_fault_text(enum key_fault fault)
{
	return texts[fault % KEY_FAULTS].of_rkey;
}

const char *lkey_fault_text(enum key_fault fault)
{
	return texts[fault % KEY_FAULTS].of_lkey;
}

static COLD enum key_fault lacking(unsigned rights)
{
	if (rights & IBV_ACCESS_LOCAL_WRITE)
		return KEY_LACKS_LOCAL_WRITE;
	if (rights & IBV_ACCESS_REMOTE_WRITE)
		return KEY_LACKS_REMOTE_WRITE;
	return rights & IBV_ACCESS_REMOTE_READ ? KEY_LACKS_REMOTE_READ : KEY_LACKS_REMOTE_ATOMIC;
}

static inline enum key_fault check_region(const struct region *region, const struct access *access)
{
	if (unlikely(region->pd != access->pd))
		return KEY_OTHER_PD;
	if (unlikely(access->rights & ~region->access))
		return lacking(access->rights & ~region->access);
	if (unlikely(!region_covers(region, access->iova, access->length)))
		return KEY_OUT_OF_BOUNDS;
	return KEY_OK;
}

/* An MW has no lkey. */
static enum key_fault check_window(const struct peer *owner, const struct access *access,
				   struct grant *grant)
{
	const struct window_entry *entry = access->qpn ? window_find(owner, access->key) : NULL;

	if (!entry)
		return KEY_UNKNOWN;

	union window_word seen = window_read(entry);

	*grant = (struct grant){ .region = entry->region,
				 .region_key = entry->region_key,
				 .window = entry,
				 .version = seen.word };
	if (seen.state != WINDOW_BOUND || seen.key != access->key)
		return KEY_WINDOW_UNBOUND;
	if (grant->region.pd == access->pd && entry->qpn && entry->qpn != access->qpn)
		return KEY_OTHER_QP;
	return check_region(&grant->region, access);
}

enum key_fault key_check(const struct peer *owner, const struct access *access, struct grant *grant)
{
	const struct key_entry *entry = &owner->head->keys[key_slot(owner->key_base, access->key)];

	if (unlikely(!access->key || load_acquire(&entry->key) != access->key))
		return check_window(owner, access, grant);
	grant->window = NULL;
	grant->region_key = access->key;
	/* Pairs with the release in a registration: the MR is at least as new as this. */
	grant->version = load_acquire(&entry->version);
	grant->region = load_racy(&entry->region);
	return check_region(&grant->region, access);
}

static bool is_key_of_the_pd(enum key_fault fault)
{
	return fault != KEY_UNKNOWN && fault != KEY_WINDOW_UNBOUND && fault != KEY_OTHER_PD;
}

static NOINLINE enum key_fault check_sharers(const struct peer *peer, const struct access *access,
					     struct grant *grant, struct peer **lender,
					     enum key_fault own_fault)
{
	struct sharer_cursor cursor = { 0 };

	for (struct peer *sharer; (sharer = sharer_next(peer, access->key, &cursor));) {
		enum key_fault fault =
			sharer == peer ? own_fault : key_check(sharer, access, grant);

		if (lender && !fault)
			*lender = sharer;
		else
			peer_put(sharer);
		if (is_key_of_the_pd(fault))
			return fault;
		if (own_fault == KEY_UNKNOWN)
			own_fault = fault;
	}
	return cursor.err ? KEY_UNDECIDED : own_fault;
}

enum key_fault key_check_shared(const struct peer *peer, const struct access *access,
				struct grant *grant, struct peer **lender)
{
	enum key_fault fault = key_check(peer, access, grant);

	if (likely(is_key_of_the_pd(fault)) || !access->key || !peer_is_sharer(peer))
		return fault;
	return check_sharers(peer, access, grant, lender, fault);
}

bool key_is_own(const struct peer *owner, uint32_t key, uint32_t pd)
{
	const struct key_entry *entry = &owner->head->keys[key_slot(owner->key_base, key)];

	return load_acquire(&entry->key) == key && load_racy(&entry->region.pd) == pd;
}

enum key_fault key_check_sges(const struct peer *owner, const struct ibv_sge *sge, unsigned count,
			      uint32_t pd, uint32_t rights)
{
	enum key_fault fault = KEY_OK;

	for (; count-- && !fault; sge++) {
		struct access access = { .key = sge->lkey,
					 .pd = pd,
					 .rights = rights,
					 .length = sge->length,
					 .iova = sge->addr };
		struct grant grant;

		fault = access.length ? key_check_shared(owner, &access, &grant, NULL) : KEY_OK;
		if (fault == KEY_UNDECIDED)
			fault = KEY_OK;
	}
	return fault;
}
