/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "fabric/owner.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* By its description, or by its GUID as the diagnostics print it. */
static int find_node(const struct subnet *subnet, const char *name, const struct node **out)
{
	char *end = "?";
	uint64_t guid = strncasecmp(name, "0x", 2) ? 0 : strtoull(name, &end, 16);
	int count = 0;

	for (const struct node *node = subnet->nodes; node < subnet->nodes + subnet->count.nodes;
	     node++) {
		if (*end ? !strcasecmp(node->description, name) : node->guid == guid) {
			*out = node;
			count++;
		}
	}
	return count;
}

/* Returns how many things have that name. */
static int find_owner(const struct subnet *subnet, const char *name, struct owner *owner)
{
	*owner = (struct owner){ .host = *name ? subnet_find_host(subnet, name) : -1 };
	if (owner->host >= 0) {
		while (host_port(subnet, owner->host, owner->port_count) != NO_PORT)
			owner->port_count++;
		return 1;
	}

	int count = find_node(subnet, name, &owner->node);
	owner->port_count = count ? owner->node->port_count : 0;
	return count;
}

int owner_parse(const struct subnet *subnet, char *name, struct owner *owner,
		char cause[CAUSE_SIZE])
{
	char *colon = strrchr(name, ':');
	int count = find_owner(subnet, name, owner);
	bool has_port = !count && colon && colon[1] && !colon[1 + strspn(colon + 1, "0123456789")];
	unsigned long number = has_port ? strtoul(colon + 1, NULL, 10) : 0;

	if (has_port) {
		*colon = '\0';
		count = find_owner(subnet, name, owner);
	}
	if (!count)
		return because(cause,
			       "no host or switch \"%.128s\" in this fabric; `softib status "
			       "--json` lists them",
			       name);
	if (count > 1)
		return because(cause,
			       "%d nodes are called \"%.128s\"; give the GUID of one, as 0x...",
			       count, name);
	if (has_port && (number < 1 || number > owner->port_count))
		return because(cause, "\"%.128s\" has ports 1 to %u, not %.32s", name,
			       owner->port_count, colon + 1);
	owner->number = number;
	return 0;
}
