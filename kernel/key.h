/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A key lets one peer at some pages, through a fast-registration region. Each use is:
 *
 *	sib_key_map(), post ->reg, (the peer's turn), post ->inv, see it complete, sib_key_unmap()
 */
#ifndef SOFTIB_KERNEL_KEY_H
#define SOFTIB_KERNEL_KEY_H

#include <rdma/ib_verbs.h>

struct sib_key {
	struct ib_mr *mr;
	enum dma_data_direction direction; /* DMA_TO_DEVICE if the peer reads */
	struct scatterlist *sg;
	unsigned int nr_mapped; /* pages; 0 between uses */
	struct ib_reg_wr reg;
	struct ib_send_wr inv;
};

/* The most bytes that a key can cover. */
static inline u64 sib_key_limit(const struct ib_pd *pd)
{
	return (u64)pd->device->attrs.max_fast_reg_page_list_len << PAGE_SHIFT;
}

int sib_key_init(struct sib_key *key, struct ib_pd *pd, size_t max_size,
		 enum dma_data_direction direction);
/* Only once the queue pair has gone. Takes a key in any state, even all zeroes. */
void sib_key_destroy(struct sib_key *key);

int sib_key_map(struct sib_key *key, struct page *const *pages, size_t size);
void sib_key_unmap(struct sib_key *key);

#endif
