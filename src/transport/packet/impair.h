/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What `softib fault` does to packets.
 *
 * A rule's decision depends on nothing but the seed, the rule and how many packets it has seen
 * before. So the same packets in the same order meet the same fate.
 */
#ifndef SOFTIB_TRANSPORT_PACKET_IMPAIR_H
#define SOFTIB_TRANSPORT_PACKET_IMPAIR_H

#include "fabric/subnet.h"
#include "ipc/fault.h"
#include "transport/packet/frame.h"

struct impairments {
	struct faults *faults;
	const struct subnet *subnet;
	uint64_t free_at[FAULTS_MAX][2]; /* a rate limit's queue in each direction */
	struct list held; /* in order of .due */
	unsigned held_count;
};

void impairments_init(struct impairments *impairments, struct faults *faults,
		      const struct subnet *subnet);

/* The rules have been cleared or have changed: what was held back goes on at once. */
void impairments_restart(struct impairments *impairments);

static inline bool impairments_exist(const struct impairments *impairments)
{
	return load_relaxed(&impairments->faults->count);
}

/* Sets .due and .flipped of a frame that has its route. Returns how many copies are to arrive. */
unsigned impair(struct impairments *impairments, struct frame *frame, uint64_t now);

/* Takes @frame until it is due, unless too many are held. */
bool impairments_hold(struct impairments *impairments, struct frame *frame);
/* The next that is due, or NULL. */
struct frame *impairments_release(struct impairments *impairments, uint64_t now);
uint64_t impairments_deadline(const struct impairments *impairments);

#endif
