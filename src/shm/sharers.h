/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A sharer is a client that has a PD in common with another client of its adapter, because one has
 * imported the other's context. It stays a sharer until it ends. Nothing records who shares which
 * PD: a PD's number is unique in the fabric, so comparing numbers is enough.
 */
#ifndef SOFTIB_SHM_SHARERS_H
#define SOFTIB_SHM_SHARERS_H

#include "shm/peer.h"

/* Makes sharers of @local and of client @other, if that is still there. */
void sharers_join(struct client *local, uint32_t other);

static inline bool peer_is_sharer(const struct peer *peer)
{
	return peer->entry->is_sharer;
}

/* It starts as zeroes. */
struct sharer_cursor {
	uint32_t slot;
	int err; /* why one was passed over, if it could not be mapped */
};

/*
 * Gives the next client of @peer's adapter that might have @key, or with a @key of 0 any next one.
 * Those are @peer itself and, if it is a sharer, all the others. The caller has to put each result.
 */
struct peer *sharer_next(const struct peer *peer, uint32_t key, struct sharer_cursor *cursor);

#endif
