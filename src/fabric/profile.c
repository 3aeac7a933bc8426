/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "fabric/profile.h"

#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "fabric/tokens.h"
#include "ipc/registry.h"

#define OBJECTS_MAX 262144

/* clang-format off */
const struct capability_row capability_rows[CAPABILITIES] = {
	[CAPABILITY_NONE] = { .device_flags =
		IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR | IBV_DEVICE_CHANGE_PHY_PORT |
		IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
		IBV_DEVICE_PORT_ACTIVE_EVENT },
	[CAPABILITY_UC]        = { "uc",        "UC queue pairs",        0 },
	[CAPABILITY_UD]        = { "ud",        "UD queue pairs",        0 },
	[CAPABILITY_MULTICAST] = { "multicast", "multicast",             0 },
	[CAPABILITY_SRQ]       = { "srq",       "shared receive queues", 0 },
	[CAPABILITY_ATOMICS]   = { "atomics",   "atomic operations",     0 },
	[CAPABILITY_WINDOWS]   = { "windows",   "memory windows",
				   IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B },
	[CAPABILITY_XRC]            = { "xrc",            "XRC",                 IBV_DEVICE_XRC },
	[CAPABILITY_ATOMIC_WRITE]   = { "atomic_write",   "atomic writes",       0 },
	[CAPABILITY_ODP]            = { "odp",            "on-demand paging",    0 },
	[CAPABILITY_DEVICE_MEMORY]  = { "device_memory",  "device memory",       0 },
	[CAPABILITY_REREG]          = { "rereg",          "re-registration",     0 },
	[CAPABILITY_CQ_RESIZE]      = { "cq_resize",      "resizing of completion queues", 0 },
	[CAPABILITY_EXTENDED]       = { "extended",       "extended posting or polling",   0 },
	[CAPABILITY_TIMESTAMPS]     = { "timestamps",     "time stamps",         0 },
	[CAPABILITY_PARENT_DOMAINS] = { "parent_domains", "parent or thread domains",      0 },
	[CAPABILITY_IMPORT]         = { "import",         "importing of objects", 0 },
	[CAPABILITY_PATH_MIGRATION] = { "path_migration", "automatic path migration",
					IBV_DEVICE_AUTO_PATH_MIG },
	[CAPABILITY_DMABUF]         = { "dmabuf",         "dma-buf MRs",         0 },
};
/* clang-format on */

const struct limit_row limit_rows[LIMITS] = {
	/* key, least, most, minimal, and the capability that it needs */
	[LIMIT_QP] = { "max_qp", 1, QPS_PER_ADAPTER, 1024, CAPABILITY_NONE },
	[LIMIT_QP_WR] = { "max_qp_wr", 1, WR_MAX, 1024, CAPABILITY_NONE },
	[LIMIT_SGE] = { "max_sge", 1, SGE_MAX, 2, CAPABILITY_NONE },
	[LIMIT_SGE_RD] = { "max_sge_rd", 1, SGE_MAX, SGE_MAX, CAPABILITY_NONE },
	[LIMIT_INLINE] = { "max_inline_data", 0, 1024, 0, CAPABILITY_NONE },
	[LIMIT_RD_ATOM] = { "max_qp_rd_atom", 1, RD_ATOMIC_MAX, 1, CAPABILITY_NONE },
	[LIMIT_INIT_RD_ATOM] = { "max_qp_init_rd_atom", 1, RD_ATOMIC_MAX, 1, CAPABILITY_NONE },
	[LIMIT_CQ] = { "max_cq", 1, OBJECTS_MAX, 1024, CAPABILITY_NONE },
	[LIMIT_CQE] = { "max_cqe", 1, CQE_MAX, 4096, CAPABILITY_NONE },
	[LIMIT_MR] = { "max_mr", 1, MR_MAX, 2048, CAPABILITY_NONE },
	[LIMIT_MR_SIZE] = { "max_mr_size", 1, UINT64_MAX, UINT64_MAX, CAPABILITY_NONE },
	[LIMIT_MW] = { "max_mw", 1, MW_MAX, 1024, CAPABILITY_WINDOWS },
	[LIMIT_PD] = { "max_pd", 1, OBJECTS_MAX, 1024, CAPABILITY_NONE },
	[LIMIT_AH] = { "max_ah", 1, 1 << 20, 1024, CAPABILITY_NONE },
	[LIMIT_SRQ] = { "max_srq", 1, OBJECTS_MAX, 64, CAPABILITY_SRQ },
	[LIMIT_SRQ_WR] = { "max_srq_wr", 1, WR_MAX, 1024, CAPABILITY_SRQ },
	[LIMIT_SRQ_SGE] = { "max_srq_sge", 1, SGE_MAX, 2, CAPABILITY_SRQ },
	[LIMIT_MCAST_GROUPS] = { "max_mcast_grp", 1, MCAST_GROUPS_MAX, 64, CAPABILITY_MULTICAST },
	[LIMIT_MCAST_QPS] = { "max_mcast_qp_attach", 1, 256, 16, CAPABILITY_MULTICAST },
	[LIMIT_MTU] = { "max_mtu", 256, 4096, 2048, CAPABILITY_NONE },
};

const char *const gid_kind_names[GID_KINDS] = { "empty", "link-local v1", "link-local v2",
						"ipv4 v1", "ipv4 v2" };

#define LACKS(capability) BIT64(CAPABILITY_##capability)

/* What is 0 here is as in the default profile. docs/reference/profiles.md has the sources. */
static const struct named {
	struct profile profile;
	bool is_minimal;
} named[] = {
	/* clang-format off */
	{ .profile = { .source = PROFILE_DEFAULT } },
	{ .profile = { "no-srq", .lacks = LACKS(SRQ) } },
	{ .profile = { "no-windows", .lacks = LACKS(WINDOWS) } },
	/* It lists what it keeps, so that it does not gain a capability that is added later. */
	{ .profile = { "minimal",
		.lacks = ~(LACKS(NONE) | LACKS(UC) | LACKS(UD) | LACKS(MULTICAST)) },
	  .is_minimal = true },
	{ .profile = { "connectx", "mlx5_0", 0x02c9, 4119,
		.lacks = LACKS(ATOMIC_WRITE),
		.limits = { [LIMIT_INLINE] = 988, [LIMIT_CQE] = 4194303 },
		.gids = { GID_LINK_LOCAL_V1, GID_LINK_LOCAL_V2, GID_IP_V1, GID_IP_V2 } } },
	{ .profile = { "e810", "irdma0", 0x8086, 5522,
		.lacks = LACKS(UC) | LACKS(SRQ) | LACKS(ATOMICS) | LACKS(XRC) | LACKS(ODP) |
			 LACKS(ATOMIC_WRITE) | LACKS(DEVICE_MEMORY) | LACKS(TIMESTAMPS) |
			 LACKS(PATH_MIGRATION),
		.limits = { [LIMIT_QP] = 4092, [LIMIT_QP_WR] = 8127, [LIMIT_SGE] = 6,
			    [LIMIT_INLINE] = 101, [LIMIT_RD_ATOM] = 8, [LIMIT_INIT_RD_ATOM] = 8,
			    [LIMIT_CQ] = 8189, [LIMIT_CQE] = 1048574, [LIMIT_PD] = 262141,
			    [LIMIT_MR_SIZE] = BIT64(45), [LIMIT_AH] = 131072,
			    [LIMIT_MCAST_QPS] = 8 },
		.link_layer = IBV_LINK_LAYER_ETHERNET, .ethernet_mtu = 1024,
		.gids = { GID_LINK_LOCAL_V2, GID_IP_V2 } } },
	{ .profile = { "rxe", "rxe0", 0xffffff, 0,
		.lacks = LACKS(XRC) | LACKS(ATOMIC_WRITE) | LACKS(ODP) | LACKS(DEVICE_MEMORY) |
			 LACKS(REREG) | LACKS(TIMESTAMPS) | LACKS(PARENT_DOMAINS) | LACKS(IMPORT) |
			 LACKS(PATH_MIGRATION) | LACKS(DMABUF),
		.limits = { [LIMIT_INLINE] = 512, [LIMIT_CQE] = 32767, [LIMIT_AH] = 32767,
			    [LIMIT_SRQ_SGE] = 27, [LIMIT_MCAST_QPS] = 56,
			    [LIMIT_RD_ATOM] = RD_ATOMIC_OF_RXE,
			    [LIMIT_INIT_RD_ATOM] = RD_ATOMIC_OF_RXE },
		.link_layer = IBV_LINK_LAYER_ETHERNET, .ethernet_mtu = 1024,
		.gids = { GID_LINK_LOCAL_V2, GID_IP_V2 } } },
	/* clang-format on */
};

bool profile_named(struct profile *profile, const char *name)
{
	for (const struct named *it = named; it < named + ARRAY_SIZE(named); it++) {
		if (strcasecmp(name, it->profile.source) != 0)
			continue;
		*profile = it->profile;
		profile->lacks &= BIT64(CAPABILITIES) - 1;
		if (!*profile->name) {
			strcpy(profile->name, "sib0");
			profile->vendor_id = VENDOR_ID;
			profile->part_id = ADAPTER_PART_ID;
		}
		for (unsigned i = 0; i < LIMITS; i++)
			if (!profile->limits[i])
				profile->limits[i] =
					it->is_minimal ? limit_rows[i].minimal : limit_rows[i].most;
		return true;
	}
	return false;
}

bool profile_has_gids(const struct profile *profile)
{
	return memchr(profile->gids, GID_IP_V2, sizeof(profile->gids));
}

enum gid_kind profile_gid(const struct profile *profile, unsigned index)
{
	if (profile_has_gids(profile))
		return profile->gids[index];
	return index ? GID_EMPTY : GID_IP_V2;
}

bool profile_equals(const struct profile *one, const struct profile *other)
{
	for (unsigned i = 0; i < LIMITS; i++)
		if (profile_limit(one, i) != profile_limit(other, i))
			return false;
	for (unsigned i = 0; i < GIDS_PER_PORT; i++)
		if (profile_gid(one, i) != profile_gid(other, i))
			return false;
	return profile_cabled_port(one) == profile_cabled_port(other) &&
	       profile_ethernet_mtu(one) == profile_ethernet_mtu(other) &&
	       one->lacks == other->lacks && one->vendor_id == other->vendor_id &&
	       one->part_id == other->part_id &&
	       !strncmp(one->name, other->name, sizeof(one->name));
}

/* perftest asks each end for as many outstanding reads as the other has, so these match rxe's. */
static void fit_roce(struct profile *profile)
{
	for (enum limit limit = LIMIT_RD_ATOM; limit <= LIMIT_INIT_RD_ATOM; limit++)
		if (!strcmp(profile->source, PROFILE_DEFAULT) &&
		    profile->limits[limit] == RD_ATOMIC_MAX)
			profile->limits[limit] = RD_ATOMIC_OF_RXE;
}

static void fit_iwarp(struct profile *profile)
{
	profile->lacks |= LACKS(MULTICAST) | LACKS(UC) | LACKS(UD) | LACKS(ATOMICS) | LACKS(XRC) |
			  LACKS(ATOMIC_WRITE);
	profile->limits[LIMIT_SGE_RD] = 1;
	for (enum limit limit = LIMIT_RD_ATOM; limit <= LIMIT_INIT_RD_ATOM; limit++)
		profile->limits[limit] = MIN(profile->limits[limit], RD_ATOMIC_MAX);
	memset(profile->gids, GID_EMPTY, sizeof(profile->gids));
}

void profile_fit_ethernet(struct profile *profile, bool is_iwarp)
{
	profile->lacks |= BIT64(CAPABILITY_PATH_MIGRATION);
	(is_iwarp ? fit_iwarp : fit_roce)(profile);
}

uint64_t profile_device_flags(const struct profile *profile)
{
	uint64_t flags = 0;

	for (unsigned i = 0; i < CAPABILITIES; i++)
		flags |= profile_has(profile, i) ? capability_rows[i].device_flags : 0;
	return flags;
}

bool profile_could_name(const struct profile *profile, const char *name)
{
	size_t stem = strnlen(profile->name, ADAPTER_NAME_MAX), length = strlen(name);

	while (stem && is_digit(profile->name[stem - 1]))
		stem--;
	return length > stem && length <= ADAPTER_NAME_MAX && !memcmp(name, profile->name, stem) &&
	       strspn(name + stem, "0123456789") == length - stem;
}

void profile_name_adapter(const struct profile *profile, unsigned unit,
			  char name[ADAPTER_NAME_SIZE])
{
	size_t stem = strnlen(profile->name, ADAPTER_NAME_MAX);

	memcpy(name, profile->name, stem);
	name[stem] = '\0';
	if (!unit)
		return;
	while (stem && is_digit(name[stem - 1]))
		stem--;
	unsigned long long first = strtoull(name + stem, NULL, 10);
	snprintf(name + stem, ADAPTER_NAME_SIZE - stem, "%llu", first + unit);
}
