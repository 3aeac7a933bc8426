/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hca/mr.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "hca/dm.h"
#include "hca/mw.h"
#include "hca/qp.h"
#include "memory/foreign.h"
#include "memory/split.h"

#define ACCESS_KNOWN                                                                 \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED |     \
	 IBV_ACCESS_HUGETLB | IBV_ACCESS_ON_DEMAND)

#define ACCESS_OF_FILES                                                              \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_RELAXED_ORDERING)

static uint16_t region_access(unsigned access)
{
	return (access & ACCESS_KNOWN) |
	       (access & IBV_ACCESS_RELAXED_ORDERING ? REGION_RELAXED : 0);
}

static int check_access(const struct hca *hca, unsigned access)
{
	int err = access & IBV_ACCESS_ON_DEMAND ? hca_require(hca, CAPABILITY_ODP) : 0;

	if (err)
		return err;
	if (access & ACCESS_FLUSH)
		return hca_refuse(hca, EOPNOTSUPP, "the adapter has no FLUSH operation");
	if (access & ~ACCESS_KNOWN)
		return hca_refuse(hca, EINVAL, "unknown access flags %#x", access & ~ACCESS_KNOWN);
	if ((access & ACCESS_NEEDS_LOCAL_WRITE) && !(access & IBV_ACCESS_LOCAL_WRITE))
		return hca_refuse(hca, EINVAL,
				  "remote write or atomic access needs IBV_ACCESS_LOCAL_WRITE");
	return 0;
}

static int check_range(const struct hca *hca, const struct region *region)
{
	bool implicit = (region->access & IBV_ACCESS_ON_DEMAND) && !region->address &&
			region->length == SIZE_MAX;

	if (!implicit && region->length > hca_limit(hca, LIMIT_MR_SIZE))
		return hca_refuse(hca, EINVAL, "an MR has at most %" PRIu64 " bytes, not %" PRIu64,
				  hca_limit(hca, LIMIT_MR_SIZE), region->length);
	if (region->address + region->length < region->address ||
	    region->iova + region->length < region->iova)
		return hca_refuse(hca, EINVAL, "the MR wraps around the address space");
	if ((region->address - region->iova) % sizeof(uint64_t))
		return hca_refuse(hca, EINVAL,
				  "the address of a zero-based MR is not a multiple of 8");
	return 0;
}

/* What Linux asks of an MR in the program's memory, but not of one in device memory. */
static int check_user_memory(const struct hca *hca, const char *noun, uint64_t start, size_t length,
			     uint64_t iova)
{
	if (!length)
		return hca_refuse(hca, EINVAL, "an MR cannot have a length of 0");
	if ((start - iova) % getpagesize())
		return hca_refuse(hca, EINVAL,
				  "the %s %#" PRIx64 " and the iova %#" PRIx64
				  " are at different offsets in their pages",
				  noun, start, iova);
	return 0;
}

/* With @keeps_pages, the MR is diverted and stays so. */
static void publish(struct hca *hca, struct mr *mr, struct region *region, bool keeps_pages)
{
	uint32_t key = mr->key;
	struct local_key *local = key_entry(&hca->keys, key);
	struct key_entry *shared = &hca->client.self->head->keys[key_slot(hca->keys.base, key)];

	move_enter(&mr->span, hca->options.moves_pages ? &hca->client : NULL, region);

	bool has_locked = extents_lock();

	if (keeps_pages)
		mr->pages.is_writable = region->access & IBV_ACCESS_LOCAL_WRITE;
	else
		region_pages_init(&mr->pages, &hca->client, key, region);
	local->region = shared->region = *region;
	local->pages = &mr->pages;
	if (has_locked)
		extents_unlock();
	/* Pairs with the acquire in key_check(). */
	store_release(&shared->version, load_relaxed(&shared->version) + 1);
	store_release(&local->placing, key);
	store_release(&local->key, key);
	store_release(&shared->key, key);

	list_init(&mr->windows);
	spin_lock(&hca->windows_lock);
	local->owner = &mr->object;
	spin_unlock(&hca->windows_lock);
}

static int register_range(struct mr *mr, struct pd *pd, void *address, size_t length, uint64_t iova,
			  unsigned access)
{
	struct hca *hca = pd_hca(pd);
	struct region region = {
		.pd = pd->number,
		.access = region_access(access) | (mr->file.is_opaque ? REGION_DIVERTED : 0),
		.iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
		.length = length,
		.address = (uintptr_t)address,
	};
	int err = check_access(hca, access & ~IBV_ACCESS_OPTIONAL_RANGE);
	if (err || (err = check_range(hca, &region)))
		return err;

	pthread_mutex_lock(&hca->lock);
	err = backing_get(&hca->backings, &region, &mr->backing);
	if (!err)
		err = object_add(&mr->object, pd->object.context, OBJECT_MR);
	if (!err && !(mr->key = foreign_alloc_key(hca->client.self, &hca->keys))) {
		object_remove(&mr->object);
		err = hca_refuse(hca, ENOMEM, "the adapter has no more keys");
	}
	if (err) {
		backing_put(&hca->backings, mr->backing);
	} else {
		mr->pd = pd;
		object_use(&pd->object, 1);
		publish(hca, mr, &region, false);
	}
	pthread_mutex_unlock(&hca->lock);
	return err;
}

int mr_init_on_device(struct mr *mr, struct pd *pd, void *address, size_t length, unsigned access)
{
	return register_range(mr, pd, address, length, 0, access);
}

int mr_init(struct mr *mr, struct pd *pd, void *address, size_t length, uint64_t iova,
	    unsigned access)
{
	int err = check_user_memory(pd_hca(pd), "address", (uintptr_t)address, length, iova);

	return err ? err : register_range(mr, pd, address, length, iova, access);
}

int mr_init_on_file(struct mr *mr, struct pd *pd, int fd, uint64_t offset, size_t length,
		    uint64_t iova, unsigned access)
{
	struct hca *hca = pd_hca(pd);
	int err = hca_require(hca, CAPABILITY_DMABUF);

	if (!err && (access & ~ACCESS_OF_FILES))
		err = hca_refuse(hca, EINVAL, "a dma-buf MR cannot have the access flags %#x",
				 access & ~ACCESS_OF_FILES);
	if (err || (err = check_user_memory(hca, "offset", offset, length, iova)) ||
	    (err = file_view_open(&mr->file, &hca->client, fd, offset, length,
				  access & IBV_ACCESS_LOCAL_WRITE)))
		return err;
	err = register_range(mr, pd, mr->file.bytes, length, iova, access);
	if (err)
		file_view_close(&mr->file);
	return err;
}

/* Places the payloads that were admitted while the key was good. */
static void place_receives(struct mr *mr, uint32_t receiver)
{
	struct context *context = mr->object.context;
	struct qp *qp;

	/* The peer of any QP may have left a write with immediate. */
	if (context->hca->client.self->head->deferring_buckets &&
	    (key_access(key_entry(&context->hca->keys, mr->key)) & IBV_ACCESS_REMOTE_WRITE))
		list_for_each(struct cq, cq, &context->objects[OBJECT_CQ], object.link)
			if (cq_is_listed(cq))
				cq_collect(cq);
	if (!receiver)
		return;
	context->hca->client.self->head->recv_epoch++;
	if (receiver == USERS_MANY) {
		list_for_each(struct cq, cq, &context->objects[OBJECT_CQ], object.link)
			cq_collect(cq);
	} else if ((qp = qp_find(context->hca, receiver))) {
		cq_collect(qp->recv_cq);
	}
}

/* Returns once nothing can touch memory by the key. */
static void revoke_key(struct hca *hca, struct mr *mr)
{
	struct local_key *local = key_entry(&hca->keys, mr->key);

	local->key = 0;
	hca->client.self->head->keys[key_slot(hca->keys.base, mr->key)].key = 0;

	place_receives(mr, local->receiver);
	local->placing = 0;
	sq_await_senders(hca, local->sender, NEVER);
	if (local->sender)
		split_await(&hca->client);
	for (unsigned steps = 0; !dma_is_drained(hca->client.self, mr->key, 0);)
		backoff(&steps);
	/* A program cannot tell when an MR is ended, and so cannot keep off its pages. */
	move_leave(&mr->span, !mr->has_ended);
}

/* Another library's hook may deregister inside a bracket of hca/remap.h, which has the lock. */
static void release_pages(struct mr *mr)
{
	bool has_locked = extents_lock();

	region_pages_fini(&mr->pages);
	if (has_locked)
		extents_unlock();
}

static void withdraw(struct hca *hca, struct mr *mr)
{
	revoke_key(hca, mr);
	release_pages(mr);
	file_view_close(&mr->file);
	key_free(&hca->keys, mr->key);
	if (mr->dm)
		mr->dm->regions--;
	backing_put(&hca->backings, mr->backing);
	object_use(&mr->pd->object, -1);
	object_remove(&mr->object);
}

int mr_check_not_ended(const struct mr *mr)
{
	if (!mr->has_ended)
		return 0;
	return hca_refuse(mr->object.context->hca, EINVAL, "the MR has been deregistered already");
}

int mr_fini(struct mr *mr)
{
	struct hca *hca = mr->object.context->hca;

	if (hca->awaiting_peers && key_entry(&hca->keys, mr->key)->sender)
		hca_catch_up(hca, NULL);
	pthread_mutex_lock(&hca->lock);
	int err = mr_check_not_ended(mr) ?: mw_close_region(mr);
	if (!err)
		withdraw(hca, mr);
	pthread_mutex_unlock(&hca->lock);
	return err;
}

void mr_end(struct mr *mr)
{
	struct context *context = mr->object.context;

	if (mw_close_region(mr))
		return;
	observe(context->hca, ending, mr);
	mr->has_ended = true;
	withdraw(context->hca, mr);
	if (mr->allocation)
		free(mr->allocation);
	else
		list_append(&context->ended_mrs, &mr->object.link);
}

void mr_let_go(struct mr *mr, void *allocation)
{
	struct hca *hca = mr->object.context->hca;

	pthread_mutex_lock(&hca->lock);
	mr->allocation = allocation;
	if (mr->has_ended) {
		list_remove(&mr->object.link);
		free(allocation);
	}
	pthread_mutex_unlock(&hca->lock);
}

static int replace(struct hca *hca, struct mr *mr, struct pd *pd, struct region *region)
{
	bool keeps_pages = region->access & REGION_DIVERTED;
	struct backing *backing = NULL;
	int err = check_range(hca, region);

	/* Only an MR from before the process became a sharer can have another's index. */
	if (!foreign_claim_index(hca->client.self, mr->key) && !err && pd->number != mr->pd->number)
		err = hca_refuse(hca, EBUSY, "another process that shares PDs has the MR's key");
	if (err || (!keeps_pages && (err = backing_get(&hca->backings, region, &backing))))
		return err;
	err = mw_close_region(mr);
	if (err) {
		backing_put(&hca->backings, backing);
		return err;
	}
	revoke_key(hca, mr);
	if (!keeps_pages)
		release_pages(mr);
	backing_put(&hca->backings, mr->backing);
	mr->backing = backing;
	object_use(&mr->pd->object, -1);
	mr->pd = pd;
	object_use(&pd->object, 1);
	publish(hca, mr, region, keeps_pages);
	return 0;
}

static int check_change(const struct mr *mr, unsigned flags, const struct pd *pd, unsigned access)
{
	const struct hca *hca = pd_hca(mr->pd);
	int err = hca_require(hca, CAPABILITY_REREG);

	if (err)
		return err;
	if (!flags || flags >= IBV_REREG_MR_CHANGE_ACCESS << 1)
		return hca_refuse(hca, EINVAL, "bad re-registration flags %#x", flags);
	if (mr->dm)
		return hca_refuse(hca, EINVAL, "an MR of device memory cannot be re-registered");
	if (mr->file.base)
		return hca_refuse(hca, EOPNOTSUPP, "a dma-buf MR cannot be re-registered");
	if (!pd)
		return hca_refuse(hca, EINVAL, "the new PD is NULL");
	if (pd->object.context != mr->object.context)
		return hca_refuse(hca, EINVAL, "the new PD is of another context");
	if (!(flags & IBV_REREG_MR_CHANGE_ACCESS))
		return 0;
	return check_access(hca, access & ~IBV_ACCESS_OPTIONAL_RANGE);
}

int mr_change(struct mr *mr, unsigned flags, struct pd *pd, void *address, size_t length,
	      unsigned access)
{
	struct hca *hca = pd_hca(mr->pd);
	struct region region = key_entry(&hca->keys, mr->key)->region;

	if (!(flags & IBV_REREG_MR_CHANGE_PD))
		pd = mr->pd;

	int err = check_change(mr, flags, pd, access);

	if (!err && (flags & IBV_REREG_MR_CHANGE_TRANSLATION))
		err = check_user_memory(hca, "address", (uintptr_t)address, length,
					(uintptr_t)address);
	if (err)
		return err;
	region.pd = pd->number;
	region.backing = 0;
	if (flags & IBV_REREG_MR_CHANGE_ACCESS)
		region.access = region_access(access) | (region.access & REGION_DIVERTED);
	if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) || (region.access & IBV_ACCESS_ON_DEMAND))
		region.access &= ~REGION_DIVERTED;
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
		region.iova = region.address = (uintptr_t)address;
		region.length = length;
	}
	if (region.access & IBV_ACCESS_ZERO_BASED)
		region.iova = 0;
	pthread_mutex_lock(&hca->lock);
	err = mr_check_not_ended(mr) ?: replace(hca, mr, pd, &region);
	pthread_mutex_unlock(&hca->lock);
	return err;
}

/* Only its owner can fetch such an MR's pages, and does so when they are needed. */
static bool is_foreign_on_demand(const struct pd *pd, const struct ibv_sge *range, bool write)
{
	return range->length &&
	       !key_check_sges(pd_hca(pd)->client.self, range, 1, pd->number,
			       IBV_ACCESS_ON_DEMAND | (write ? IBV_ACCESS_LOCAL_WRITE : 0));
}

int mr_prefetch(struct pd *pd, const struct ibv_sge *range, unsigned advice, bool must)
{
	struct hca *hca = pd_hca(pd);
	const struct local_key *entry = key_entry(&hca->keys, range->lkey);
	bool write = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;

	pthread_mutex_lock(&hca->lock);
	bool is_allowed =
		key_allows(entry, entry->key, range, pd->number,
			   IBV_ACCESS_ON_DEMAND | (write ? IBV_ACCESS_LOCAL_WRITE : 0), 0);
	void *at = (void *)(uintptr_t)key_address(entry, range);

	pthread_mutex_unlock(&hca->lock);
	if (!is_allowed && is_foreign_on_demand(pd, range, write))
		return 0;
	if (!is_allowed)
		return hca_refuse(hca, EFAULT,
				  "key %#x is not that of an on-demand MR with this range, "
				  "domain and access",
				  range->lkey);
	/* The remaining advice is to share the pages that are present, which they are already. */
	if (!range->length || (!write && advice != IBV_ADVISE_MR_ADVICE_PREFETCH))
		return 0;
	if (!maps_allow(at, range->length, write) && must)
		return hca_refuse(hca, EFAULT, "the pages to prefetch are not all mapped");
	return 0;
}
