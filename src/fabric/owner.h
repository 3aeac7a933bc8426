/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a user means by the name of a host or a switch, perhaps with a port. */
#ifndef SOFTIB_FABRIC_OWNER_H
#define SOFTIB_FABRIC_OWNER_H

#include "fabric/subnet.h"

#define CAUSE_SIZE 320

/* A host's ports are counted over its adapters. */
struct owner {
	int host; /* or -1 */
	const struct node *node;
	unsigned port_count;
	unsigned number; /* of the port that was named, or 0 for all */
};

/* Takes NAME or NAME:PORT, and cuts the latter at its colon. Returns 0, or -errno and the cause. */
int owner_parse(const struct subnet *subnet, char *name, struct owner *owner,
		char cause[CAUSE_SIZE]);

static inline uint32_t owner_port(const struct subnet *subnet, const struct owner *owner,
				  unsigned number)
{
	return owner->node ? node_port(owner->node, number) :
			     host_port(subnet, owner->host, number - 1);
}

/* Writes @cause, and yields -EINVAL. */
#define because(cause, ...) (snprintf(cause, CAUSE_SIZE, __VA_ARGS__), -EINVAL)

#endif
