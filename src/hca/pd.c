/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hca/pd.h"

#include <errno.h>

#include "base/log.h"
#include "fabric/ethernet.h"

uint32_t pd_new_number(const struct hca *hca)
{
	uint32_t number = 0;

	while (!number)
		number = ++hca->client.link.registry->handles_made;
	return number;
}

int pd_init(struct pd *pd, struct context *context)
{
	struct hca *hca = context->hca;

	*pd = (struct pd){ .number = pd_new_number(hca) };
	pthread_mutex_lock(&hca->lock);
	int err = object_add(&pd->object, context, OBJECT_PD);
	pthread_mutex_unlock(&hca->lock);
	return err;
}

int pd_init_parent(struct pd *pd, struct pd *base)
{
	struct hca *hca = pd_hca(base);

	*pd = (struct pd){ .number = base->number, .base = base };
	pthread_mutex_lock(&hca->lock);
	int err = object_add(&pd->object, base->object.context, OBJECT_PD);

	if (!err)
		object_use(&base->object, 1);
	pthread_mutex_unlock(&hca->lock);
	return err;
}

int pd_fini(struct pd *pd)
{
	struct hca *hca = pd_hca(pd);

	pthread_mutex_lock(&hca->lock);
	int err = object_check_unused(&pd->object);
	if (!err)
		object_remove(&pd->object);
	if (!err && pd->base)
		object_use(&pd->base->object, -1);
	pthread_mutex_unlock(&hca->lock);
	return err;
}

/* Linux looks the neighbour up when it is given an address, and fails if that cannot be done. */
static int check_ethernet_address(const struct hca *hca, const struct port *port,
				  const struct ibv_ah_attr *attr)
{
	const union ibv_gid *peer = &attr->grh.dgid;
	unsigned index = attr->grh.sgid_index;
	union ibv_gid own = port_gid(port, index);

	if (!attr->is_global)
		return hca_refuse(hca, EINVAL, "an address on RoCE needs is_global, and a GID");
	if (gid_is_multicast(peer)) {
		if (port->is_real && gid_is_ipv4(&port->address) != gid_is_ipv4(peer))
			return hca_refuse(hca, ENETUNREACH,
					  "the group is not of IPv%c, as --roce is",
					  gid_is_ipv4(&port->address) ? '4' : '6');
	} else if (!gid_is_unicast(peer) || gid_is_ipv4(&own) != gid_is_ipv4(peer)) {
		return hca_refuse(hca, EINVAL,
				  "the destination GID is no IPv%c unicast address, as GID %u is",
				  gid_is_ipv4(&own) ? '4' : '6', index);
	}
	if (port->is_real && index != port_main_gid(port))
		return hca_refuse(hca, ENETUNREACH,
				  "GID %u is %s, and --roce sends only from GID %u", index,
				  gid_kind_names[port_gid_kind(port, index)], port_main_gid(port));
	return 0;
}

int address_check(const struct hca *hca, const struct ibv_ah_attr *attr)
{
	uint32_t port = hca_port(hca, attr->port_num);
	unsigned gid = attr->grh.sgid_index;

	if (!hca_protocol(hca)->has_address_handles)
		return hca_refuse(hca, EOPNOTSUPP, "%s has no address handles",
				  hca_protocol(hca)->name);
	if (port == NO_PORT)
		return hca_refuse(hca, EINVAL, "the address names port %u, which does not exist",
				  attr->port_num);
	if (attr->is_global && !port_has_gid(&hca->client.subnet.ports[port], gid))
		return hca_refuse(hca, EINVAL, "the address names GID index %u, which is empty",
				  gid);
	if (!hca->client.subnet.ports[port].is_ethernet)
		return 0;
	return check_ethernet_address(hca, &hca->client.subnet.ports[port], attr);
}

/* Replaces the fields that RoCE ignores with what the direct wire goes by. */
static void resolve_on_ethernet(const struct hca *hca, struct ibv_ah_attr *attr)
{
	const struct subnet *subnet = &hca->client.subnet;
	uint32_t port = hca_port(hca, attr->port_num);
	const char *why = NULL;

	attr->dlid = ethernet_resolve(subnet, port, &attr->grh, &why);
	if (why)
		log_warn(HCA_FORMAT "an address handle leads nowhere: %s", HCA_NAME(hca), why);
	attr->sl = roce_service_level(port_envelope(&subnet->ports[port], &attr->grh));
	attr->grh.hop_limit = ethernet_hop_limit(&subnet->ports[port], &attr->grh);
}

int ah_init(struct ah *ah, struct pd *pd, const struct ibv_ah_attr *attr)
{
	struct hca *hca = pd_hca(pd);
	int err = address_check(hca, attr);
	if (err)
		return err;

	ah->pd = pd;
	ah->attr = *attr;
	if (subnet_is_ethernet(&hca->client.subnet) && !subnet_is_real(&hca->client.subnet))
		resolve_on_ethernet(hca, &ah->attr);
	pthread_mutex_lock(&hca->lock);
	err = object_add(&ah->object, pd->object.context, OBJECT_AH);
	if (!err)
		object_use(&pd->object, 1);
	pthread_mutex_unlock(&hca->lock);
	return err;
}

void ah_fini(struct ah *ah)
{
	struct hca *hca = pd_hca(ah->pd);

	pthread_mutex_lock(&hca->lock);
	object_use(&ah->pd->object, -1);
	object_remove(&ah->object);
	pthread_mutex_unlock(&hca->lock);
}
