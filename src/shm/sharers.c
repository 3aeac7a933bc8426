/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/sharers.h"

#include "shm/client.h"

void sharers_join(struct client *local, uint32_t other)
{
	struct client_entry *entry = registry_client(local->link.registry, other);

	local->entry->is_sharer = true;
	if (entry->id == other)
		entry->is_sharer = true;
}

static bool might_have(const struct client_entry *entry, const struct peer *peer, uint32_t key)
{
	if (entry != peer->entry && !(entry->is_sharer && peer_is_sharer(peer)))
		return false;
	return entry->node == peer->node && !entry->is_disassociated &&
	       (!key || (key >> 8) - entry->key_base < MR_MAX + MW_MAX);
}

struct peer *sharer_next(const struct peer *peer, uint32_t key, struct sharer_cursor *cursor)
{
	const struct registry *registry = peer->local->link.registry;
	uint32_t end = MIN(registry->clients_end, CLIENTS_MAX);

	while (cursor->slot < end) {
		const struct client_entry *entry = &registry->clients[cursor->slot++];
		uint32_t id = entry->id;
		struct peer *sharer;
		int err = id && might_have(entry, peer, key) ? peer_get(peer->local, id, &sharer) :
							       -ESRCH;

		if (!err)
			return sharer;
		if (err != -ESRCH)
			cursor->err = err;
	}
	return NULL;
}
