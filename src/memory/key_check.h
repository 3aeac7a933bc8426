/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Whether a key allows an access. Every rkey is checked here, and so is every lkey that is not
 * plainly good at the post (memory/keys.h). The check reads only the owner's arena, so any process
 * can make it.
 */
#ifndef SOFTIB_MEMORY_KEY_CHECK_H
#define SOFTIB_MEMORY_KEY_CHECK_H

#include "shm/peer.h"

enum key_fault {
	KEY_OK,
	KEY_UNKNOWN,
	KEY_WINDOW_UNBOUND,
	KEY_OTHER_PD,
	KEY_OTHER_QP,
	KEY_LACKS_LOCAL_WRITE,
	KEY_LACKS_REMOTE_WRITE,
	KEY_LACKS_REMOTE_READ,
	KEY_LACKS_REMOTE_ATOMIC,
	KEY_OUT_OF_BOUNDS,
	KEY_NO_PAGES, /* key_check() does not find this out, but a copy does */
	KEY_UNDECIDED, /* a process that may have lent it cannot be mapped just now */
	KEY_FAULTS,
};

/* What a key allows. */
struct grant {
	struct region region;
	uint32_t region_key; /* for an MW, that of the MR under it */
	const struct window_entry *window; /* NULL for an MR's key */
	uint64_t version; /* the MW's word, or the MR's version; the grant ends when that changes */
};

/* Looks among @owner's own keys. Fills @grant in if the result is KEY_OK. */
enum key_fault key_check(const struct peer *owner, const struct access *access,
			 struct grant *grant);

/*
 * The same, but the key may also be foreign at @peer (memory/foreign.h). If it is, and allows the
 * access, *@lender becomes a reference to its lender, unless @lender is NULL.
 */
enum key_fault key_check_shared(const struct peer *peer, const struct access *access,
				struct grant *grant, struct peer **lender);

/* Whether @key is that of one of @owner's own MRs in @pd. */
bool key_is_own(const struct peer *owner, uint32_t key, uint32_t pd);

/*
 * key_check_shared() for each SGE of a list that has any bytes. It stops at the first fault,
 * and leaves it to the copy to wait for a key that is undecided.
 */
enum key_fault key_check_sges(const struct peer *owner, const struct ibv_sge *sge, unsigned count,
			      uint32_t pd, uint32_t rights);

/* The fault in words, such as "the rkey lacks IBV_ACCESS_REMOTE_WRITE". */
const char *rkey_fault_text(enum key_fault fault);
const char *lkey_fault_text(enum key_fault fault);

/* Whether @key has not been revoked or changed since it gave @grant. */
static inline bool grant_holds(const struct peer *owner, uint32_t key, const struct grant *grant)
{
	if (grant->window)
		return grant->window->word == grant->version;

	const struct key_entry *entry = &owner->head->keys[key_slot(owner->key_base, key)];

	return entry->key == key && entry->version == grant->version;
}

/* Where the first byte of @access was in the owner when it was registered. */
static inline uint64_t grant_address(const struct grant *grant, const struct access *access)
{
	return grant->region.address + (access->iova - grant->region.iova);
}

/* Whether only the owner knows where the pages are: see memory/extents.h. */
static inline bool grant_is_diverted(const struct peer *owner, const struct grant *grant)
{
	const struct key_entry *entry =
		&owner->head->keys[key_slot(owner->key_base, grant->region_key)];

	return __atomic_load_n(&entry->region.access, __ATOMIC_SEQ_CST) & REGION_DIVERTED;
}

#endif
