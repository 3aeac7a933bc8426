/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "memory/sge_copy.h"

static int refuse_copy(struct sge_copy *copy, enum key_fault fault)
{
	copy->fault = fault;
	return COPY_REFUSED;
}

/* Takes in the result of one step. Returns 0 if the copy can go on. */
static int account(struct sge_copy *copy, int n)
{
	if (n == COPY_FAULT || n == COPY_LOCAL_FAULT)
		return refuse_copy(copy, KEY_NO_PAGES);
	if (n < 0)
		return COPY_BUSY; /* If a key has been revoked, the next call says so. */
	copy->moved += n;
	return 0;
}

static int step(struct sge_copy *copy, const struct dma *dma, const struct access *access,
		const struct iovec *data)
{
	struct grant grant;

	if (!access->length)
		return refuse_copy(copy, KEY_OUT_OF_BOUNDS);

	int n = mr_copy(dma, access, data, copy->moved);

	if (n == COPY_RELAY)
		return relay_submit(&copy->relayed, dma, access, data, copy->moved) ? COPY_BUSY :
										      COPY_RELAY;
	if (n == COPY_REFUSED)
		return refuse_copy(copy, key_check_shared(dma->peer, access, &grant, NULL) ?:
						 KEY_UNKNOWN);
	return account(copy, n);
}

int sge_copy(struct sge_copy *copy, struct dma dma, const struct sge_list *list, enum access_op op,
	     uint32_t offset, const struct iovec *data, uint32_t length)
{
	if (copy->relayed.peer) {
		if (!relay_is_over(&copy->relayed))
			return COPY_RELAY;
		if (account(copy, relay_collect(&copy->relayed, data, copy->moved)) == COPY_REFUSED)
			return COPY_REFUSED;
	}
	if (!dma_begin(&dma))
		return COPY_BUSY;

	int err = dma_is_allowed(&dma) ? 0 : COPY_BUSY;

	while (!err && copy->moved < length) {
		struct access access =
			sge_access(list, op, offset + copy->moved, length - copy->moved);

		err = step(copy, &dma, &access, data);
	}
	dma_end(&dma);
	return err;
}
