/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "mgmt/cm/path.h"

#include <errno.h>
#include <string.h>

int port_pkey_index(const struct port *port, uint16_t pkey)
{
	int found = -1;

	for (int i = 0; i < PKEYS_PER_PORT; i++)
		if (pkeys_match(port->pkeys[i], pkey | PKEY_FULL_MEMBER) &&
		    (found < 0 || port->pkeys[i] > port->pkeys[found]))
			found = i;
	return found;
}

int port_gid_index(const struct port *port, const uint8_t gid[16])
{
	union ibv_gid aligned;

	memcpy(aligned.raw, gid, sizeof(aligned.raw));
	return port_find_gid(port, &aligned);
}

int path_check(const struct port *port, const struct path_record *path)
{
	bool is_ours = port_gid_index(port, path->sgid) >= 0 &&
		       port_pkey_index(port, be16_get(path->pkey)) >= 0;

	return is_ours ? 0 : -EINVAL;
}

struct ibv_ah_attr path_address(const struct port *port, const struct path_record *path)
{
	struct ibv_ah_attr address = {
		.dlid = be16_get(path->dlid),
		.sl = be16_get(path->sl) & 0xf,
		.src_path_bits = be16_get(path->slid) & (BIT(port->lmc) - 1),
		.static_rate = path->rate & SELECTED_VALUE,
		.is_global = path->hop_limit > 1 || path->dgid[0] == 0xff || port->is_ethernet,
		.port_num = port->number,
	};
	int gid_index = port_gid_index(port, path->sgid);

	if (address.is_global) {
		address.grh = (struct ibv_global_route){
			.flow_label = be24_get(path->flow_label) & 0xfffff,
			.sgid_index = MAX(gid_index, 0),
			.hop_limit = path->hop_limit,
			.traffic_class = path->traffic_class,
		};
		memcpy(address.grh.dgid.raw, path->dgid, sizeof(path->dgid));
	}
	return address;
}
