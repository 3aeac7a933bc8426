// SPDX-License-Identifier: GPL-2.0-only
#include "key.h"

#include <linux/pfn.h>
#include <linux/scatterlist.h>
#include <linux/slab.h>

/* Where the peer sees each key's pages. The default could tell it a kernel address. */
#define KEY_ADDRESS BIT_ULL(32)

int sib_key_init(struct sib_key *key, struct ib_pd *pd, size_t max_size,
		 enum dma_data_direction direction)
{
	struct ib_mr *mr;

	key->direction = direction;
	key->sg = kvmalloc_array(PFN_UP(max_size), sizeof(*key->sg), GFP_KERNEL);
	if (!key->sg)
		return -ENOMEM;
	mr = ib_alloc_mr(pd, IB_MR_TYPE_MEM_REG, PFN_UP(max_size));
	if (IS_ERR(mr))
		return PTR_ERR(mr);
	key->mr = mr;
	return 0;
}

void sib_key_destroy(struct sib_key *key)
{
	if (key->mr) {
		struct ib_device *device = key->mr->device;

		ib_dereg_mr(key->mr);
		if (key->nr_mapped)
			ib_dma_unmap_sg(device, key->sg, key->nr_mapped, key->direction);
	}
	kvfree(key->sg);
}

/* Each use has another number than the last, so a peer that is late cannot touch the next. */
static void prepare_requests(struct sib_key *key)
{
	struct ib_mr *mr = key->mr;

	ib_update_fast_reg_key(mr, ib_inc_rkey(mr->rkey));
	mr->iova = KEY_ADDRESS;
	key->reg = (struct ib_reg_wr){
		.wr.opcode = IB_WR_REG_MR,
		.mr = mr,
		.key = mr->rkey,
		.access = key->direction == DMA_TO_DEVICE ?
				  IB_ACCESS_REMOTE_READ :
				  IB_ACCESS_REMOTE_WRITE | IB_ACCESS_LOCAL_WRITE,
	};
	key->inv = (struct ib_send_wr){ .opcode = IB_WR_LOCAL_INV, .ex.invalidate_rkey = mr->rkey };
}

int sib_key_map(struct sib_key *key, struct page *const *pages, size_t size)
{
	unsigned int nr_pages = PFN_UP(size);
	int nents;

	sg_init_table(key->sg, nr_pages);
	for (unsigned int i = 0; i < nr_pages; i++)
		sg_set_page(&key->sg[i], pages[i], min_t(size_t, size - i * PAGE_SIZE, PAGE_SIZE),
			    0);

	nents = ib_dma_map_sg(key->mr->device, key->sg, nr_pages, key->direction);
	if (!nents)
		return -EIO;
	key->nr_mapped = nr_pages;
	if (ib_map_mr_sg(key->mr, key->sg, nents, NULL, PAGE_SIZE) != nents) {
		sib_key_unmap(key);
		return -EIO;
	}
	prepare_requests(key);
	return 0;
}

void sib_key_unmap(struct sib_key *key)
{
	if (key->nr_mapped)
		ib_dma_unmap_sg(key->mr->device, key->sg, key->nr_mapped, key->direction);
	key->nr_mapped = 0;
}
