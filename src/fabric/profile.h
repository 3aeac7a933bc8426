/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What kind of adapter a fabric's hosts have: its name, ids, limits and capabilities.
 *
 * The profile is in the subnet's block, and never changes. Queries and checks read the same
 * values, so what is reported is what is enforced.
 *
 * A new capability is a constant here, a row in profile.c, and a call of hca_require() where it
 * is used. Files, `softib status` and the device's flags follow from the row.
 */
#ifndef SOFTIB_FABRIC_PROFILE_H
#define SOFTIB_FABRIC_PROFILE_H

#include <infiniband/verbs.h>
#include <string.h>

#include "base/util.h"

#define PROFILE_DEFAULT "default"
#define PROFILE_NAMES "default, no-srq, no-windows, minimal, connectx, e810 or rxe"
#define ADAPTER_NAME_SIZE 20 /* libibumad's */
#define ADAPTER_NAME_MAX (ADAPTER_NAME_SIZE - 3) /* leaves room to number a host's adapters */

/* A locally administered OUI, so never a real vendor's. Generated GUIDs start with it. */
#define VENDOR_ID 0x027369
#define ADAPTER_PART_ID 0x7362

/* The limits of the default profile that also size softib's tables. */
#define CQE_MAX (4 << 20)
#define WR_MAX 32768
#define SGE_MAX 30
#define RD_ATOMIC_MAX 16
#define RD_ATOMIC_OF_RXE 128 /* more than the default: see profile_fit_ethernet() */
#define MR_MAX 262144
#define MW_MAX 65536
#define MCAST_GROUPS_MAX 1024
#define GIDS_PER_PORT 8

#define LINK_LAYER_CHOICES "infiniband|ethernet"

/* What an entry of an Ethernet port's GID table holds, and which version of RoCE it is for. */
enum gid_kind {
	GID_EMPTY,
	GID_LINK_LOCAL_V1,
	GID_LINK_LOCAL_V2,
	GID_IP_V1,
	GID_IP_V2,
	GID_KINDS,
};

static inline bool gid_kind_is_link_local(enum gid_kind kind)
{
	return kind == GID_LINK_LOCAL_V1 || kind == GID_LINK_LOCAL_V2;
}

static inline bool gid_kind_is_v2(enum gid_kind kind)
{
	return kind == GID_LINK_LOCAL_V2 || kind == GID_IP_V2;
}

enum capability {
	CAPABILITY_NONE, /* every adapter has it */
	CAPABILITY_UC,
	CAPABILITY_UD,
	CAPABILITY_MULTICAST,
	CAPABILITY_SRQ,
	CAPABILITY_ATOMICS,
	CAPABILITY_WINDOWS,
	CAPABILITY_XRC,
	CAPABILITY_ATOMIC_WRITE,
	CAPABILITY_ODP,
	CAPABILITY_DEVICE_MEMORY,
	CAPABILITY_REREG,
	CAPABILITY_CQ_RESIZE,
	CAPABILITY_EXTENDED,
	CAPABILITY_TIMESTAMPS,
	CAPABILITY_PARENT_DOMAINS,
	CAPABILITY_IMPORT,
	CAPABILITY_PATH_MIGRATION,
	CAPABILITY_DMABUF,
	CAPABILITIES,
};

/* Counts of objects are for each adapter, over all processes. */
enum limit {
	LIMIT_QP,
	LIMIT_QP_WR,
	LIMIT_SGE,
	LIMIT_SGE_RD,
	LIMIT_INLINE,
	LIMIT_RD_ATOM,
	LIMIT_INIT_RD_ATOM,
	LIMIT_CQ,
	LIMIT_CQE,
	LIMIT_MR,
	LIMIT_MR_SIZE,
	LIMIT_MW,
	LIMIT_PD,
	LIMIT_AH,
	LIMIT_SRQ,
	LIMIT_SRQ_WR,
	LIMIT_SRQ_SGE,
	LIMIT_MCAST_GROUPS,
	LIMIT_MCAST_QPS,
	LIMIT_MTU, /* in bytes */
	LIMITS,
};

struct capability_row {
	const char *key; /* in files and reports */
	const char *noun; /* follows "the adapter has no" */
	uint64_t device_flags;
};

struct limit_row {
	const char *key;
	uint64_t least, most;
	uint64_t minimal; /* in the profile of that name */
	enum capability needs;
};

extern const struct capability_row capability_rows[CAPABILITIES];
extern const struct limit_row limit_rows[LIMITS];
extern const char *const gid_kind_names[GID_KINDS];

struct profile {
	char source[256]; /* its name, or the path of its file */
	char name[ADAPTER_NAME_SIZE]; /* of a host's first adapter */
	uint32_t vendor_id, part_id;
	uint64_t lacks; /* a bit for each capability */
	uint64_t limits[LIMITS]; /* read them with profile_limit() */

	/* These are 0 unless somebody has chosen them. The functions below supply the defaults. */
	uint8_t link_layer; /* IBV_LINK_LAYER_INFINIBAND or IBV_LINK_LAYER_ETHERNET */
	uint8_t cabled_port;
	uint16_t ethernet_mtu; /* in bytes */
	uint8_t gids[GIDS_PER_PORT]; /* enum gid_kind; if any is set, exactly one is GID_IP_V2 */
};

/* Fills *@profile in if @name, in any letter case, is one of PROFILE_NAMES. */
bool profile_named(struct profile *profile, const char *name);
/* Whether the adapters are the same, wherever the two came from and whatever their link layer. */
bool profile_equals(const struct profile *one, const struct profile *other);

static inline bool profile_has(const struct profile *profile, enum capability capability)
{
	uint64_t needs = BIT64(capability);

	if (capability == CAPABILITY_XRC)
		needs |= BIT64(CAPABILITY_SRQ);
	if (capability == CAPABILITY_TIMESTAMPS)
		needs |= BIT64(CAPABILITY_EXTENDED);
	if (capability == CAPABILITY_PATH_MIGRATION &&
	    profile->link_layer == IBV_LINK_LAYER_ETHERNET)
		return false;
	return !(profile->lacks & needs);
}

/* 0 if the adapter lacks what is limited. */
static inline uint64_t profile_limit(const struct profile *profile, enum limit limit)
{
	if (limit == LIMIT_SGE_RD)
		return MIN(profile->limits[LIMIT_SGE_RD], profile->limits[LIMIT_SGE]);
	return profile_has(profile, limit_rows[limit].needs) ? profile->limits[limit] : 0;
}

/* As an enum ibv_mtu. */
static inline uint8_t profile_mtu(const struct profile *profile)
{
	return log2_ceil(profile->limits[LIMIT_MTU] / 128);
}

/* The active MTU of an Ethernet subnet's ports, as an enum ibv_mtu. */
static inline uint8_t profile_ethernet_mtu(const struct profile *profile)
{
	return MIN(profile_mtu(profile), log2_ceil((profile->ethernet_mtu ?: 4096) / 128));
}

/* An adapter of a generated topology has this many ports, and only the last has a cable. */
static inline unsigned profile_cabled_port(const struct profile *profile)
{
	return profile->cabled_port ?: 1;
}

/* Whether it has a GID table of its own. */
bool profile_has_gids(const struct profile *profile);
enum gid_kind profile_gid(const struct profile *profile, unsigned index);

/* Fits it to an adapter on the machine's network. */
void profile_fit_ethernet(struct profile *profile, bool is_iwarp);

uint64_t profile_device_flags(const struct profile *profile);

/* The name of a host's adapter number @unit: the number that ends the first one's counts up. */
void profile_name_adapter(const struct profile *profile, unsigned unit,
			  char name[ADAPTER_NAME_SIZE]);
/* Whether @name differs from the profile's only in the number at its end. */
bool profile_could_name(const struct profile *profile, const char *name);

#endif
