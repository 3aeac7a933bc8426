/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* PDs and address handles. */
#ifndef SOFTIB_HCA_PD_H
#define SOFTIB_HCA_PD_H

#include "hca/context.h"

struct pd {
	struct object object;
	uint32_t number; /* no other PD of the fabric has it */
	uint32_t listed_as; /* if it was imported: its number in the inventory of its maker */
	struct pd *base; /* of a parent domain, which has that domain's number */
};

struct ah {
	struct object object;
	struct pd *pd;
	struct ibv_ah_attr attr;
};

uint32_t pd_new_number(const struct hca *hca);

int pd_init(struct pd *pd, struct context *context);
int pd_init_parent(struct pd *pd, struct pd *base);
int pd_fini(struct pd *pd);

static inline struct hca *pd_hca(const struct pd *pd)
{
	return pd->object.context->hca;
}

/* Its number in the inventory. A parent domain has none of its own. */
static inline uint32_t pd_listed_number(const struct pd *pd)
{
	while (pd->base)
		pd = pd->base;
	return pd->listed_as ?: object_number(&pd->object);
}

/* Checks an address vector, of a handle or of a connected QP. */
int address_check(const struct hca *hca, const struct ibv_ah_attr *attr);

int ah_init(struct ah *ah, struct pd *pd, const struct ibv_ah_attr *attr);
void ah_fini(struct ah *ah);

#endif
