/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A fabric of one adapter, whose port is an IP address of this machine. */
#include <string.h>

#include "base/hash.h"
#include "daemon/wire.h"

#define GUID_SERIAL (BIT64(40) - 1)

int roce_start(struct daemon *daemon, const char *address)
{
	static struct udp udp;
	struct node *node = &daemon->subnet.nodes[0];
	struct port *port = &daemon->subnet.ports[0];
	int err = udp_open(&udp, address);

	if (err)
		return err;
	daemon->udp = &udp;
	port->is_ethernet = true;
	port->gid_prefix = be64toh(udp.gid.global.subnet_prefix);
	port->guids[0] = be64toh(udp.gid.global.interface_id);
	port->state = IBV_PORT_ACTIVE;
	port->phys_state = PHYS_LINK_UP;
	port->mtu = MIN(port->mtu, udp.mtu);

	/* A peer's connection manager tells adapters apart by their GUIDs. */
	uint64_t serial = hash_pair(hash_pair(port->gid_prefix, port->guids[0]), 0) >> 24;
	node->guid = node->system_guid = (node->guid & ~GUID_SERIAL) | serial;
	node->interface = udp.interface;
	memcpy(node->interface_name, udp.interface_name, sizeof(node->interface_name));
	profile_fit_ethernet(daemon->subnet.profile);
	return 0;
}
