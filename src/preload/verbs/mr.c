/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* MRs, MWs and device memory. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "preload/verbs/objects.h"

/* Only newer headers declare this, ibv_reg_mr_ex() and the verbs on buffers. */
struct ibv_buf {
	struct ibv_pd *pd;
	void *base;
	size_t size;
};

/* The layout of struct ibv_mr_init_attr, and the bits of its comp_mask. */
struct ibv_mr_init_attr;
struct registration {
	size_t length;
	int access;
	uint64_t comp_mask, iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	void *dmah;
	struct ibv_buf *buf;
};

enum registration_mask {
	HAS_IOVA = BIT(0),
	HAS_ADDR = BIT(1),
	HAS_FD = BIT(2),
	HAS_FD_OFFSET = BIT(3),
	HAS_DMAH = BIT(4),
	HAS_BUF = BIT(5),
};

/* NOLINTBEGIN(readability-redundant-declaration) */
struct ibv_mr *ibv_reg_mr_ex(struct ibv_pd *pd, struct ibv_mr_init_attr *mr_init_attr);
void *ibv_alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **buf);
void ibv_free_buf(struct ibv_buf *buf);
struct ibv_mr *ibv_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buf, void *addr, size_t length,
			      int access);
int ibv_export_buf_dmabuf_fd(struct ibv_buf *buf);
/* NOLINTEND(readability-redundant-declaration) */

static void show(struct mr *mr)
{
	struct hca *hca = pd_hca(mr->pd);

	object_show(&mr->object,
		    (struct listed){ .pd = pd_listed_number(mr->pd),
				     .mr = { swap_lkey(hca, mr->key), mr->key,
					     key_entry(&hca->keys, mr->key)->region.length } });
}

static struct ibv_mr *vmr_describe(struct vmr *mr, struct ibv_pd *pd, void *addr, size_t length)
{
	mr->ibv = vmr_public_part(pd, mr->mr.key, addr, length);
	show(&mr->mr);
	if (is_observed(pd->context))
		check_mr_made(&mr->mr);
	return &mr->ibv;
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				       unsigned int access)
{
	struct vmr *mr = object_alloc_for(pd->context, sizeof(*mr), VERB_reg_mr);
	int err = mr ? mr_init(&mr->mr, to_pd(pd), addr, length, iova, access) : -errno;

	if (!mr || err)
		return to_null(mr, err);
	return vmr_describe(mr, pd, addr, length);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				      int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

EXPORT struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
					uint64_t iova, int fd, int access)
{
	/*
	 * NCCL and UCX make this call to ask for GPUDirect, and take any other error as a yes.
	 * They would then register GPU memory, which cannot be mapped.
	 */
	if (fd == -1) {
		log_debug("the adapter has no GPUDirect");
		return to_null(NULL, -EOPNOTSUPP);
	}

	struct vmr *mr = object_alloc_for(pd->context, sizeof(*mr), VERB_reg_mr);
	int err =
		mr ? mr_init_on_file(&mr->mr, to_pd(pd), fd, offset, length, iova, access) : -errno;

	if (!mr || err)
		return to_null(mr, err);
	return vmr_describe(mr, pd, (void *)(uintptr_t)offset, length);
}

static int deregister_own(struct vmr *mr)
{
	int err = mr_check_not_ended(&mr->mr);

	if (!err && is_observed(mr->ibv.context))
		check_mr_deregistering(&mr->mr);
	return err ? err : mr_fini(&mr->mr);
}

EXPORT int ibv_dereg_mr(struct ibv_mr *ibv)
{
	if (is_the_parents(ibv->context))
		return 0;

	struct vmr *mr = container_of(ibv, struct vmr, ibv);
	int err = check_destroyable(ibv->context) ?: check_fault(ibv->context, VERB_dereg_mr);

	if (!err)
		err = check_destroy_result(&mr->mr.object, mr->owner ? import_deregister_mr(mr) :
								       deregister_own(mr));
	if (!err && mr->owner)
		context_unlist(ibv->context, &mr->link);
	if (!err)
		free(mr);
	return to_errno(err);
}

struct ibv_mw *verbs_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct vmw *mw = object_alloc_for(pd->context, sizeof(*mw), VERB_alloc_mw);
	int err = mw ? mw_init(&mw->mw, to_pd(pd), type) : -errno;

	if (!mw || err)
		return to_null(mw, err);
	mw->ibv = (struct ibv_mw){
		.context = pd->context,
		.pd = pd,
		.rkey = mw->mw.key,
		.handle = mw->mw.key >> 8,
		.type = type,
	};
	return &mw->ibv;
}

int verbs_dealloc_mw(struct ibv_mw *mw)
{
	if (is_inherited(mw->context))
		return 0;

	int err = check_destroyable(mw->context);

	if (!err) {
		mw_fini(to_mw(mw));
		free(mw);
	}
	return to_errno(err);
}

EXPORT void *ibv_alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **buf)
{
	struct ibv_buf *made = object_alloc(pd->context, sizeof(*made));
	if (!made)
		return NULL;

	*made = (struct ibv_buf){ .pd = pd, .size = size };
	if (size > PTRDIFF_MAX || posix_memalign(&made->base, getpagesize(), MAX(size, 1)))
		return to_null(made, -ENOMEM);
	*buf = made;
	return made->base;
}

EXPORT void ibv_free_buf(struct ibv_buf *buf)
{
	if (buf)
		free(buf->base);
	free(buf);
}

static int check_buffer(const struct ibv_pd *pd, const struct ibv_buf *buf, const void *addr,
			size_t length)
{
	struct region whole = { .iova = (uintptr_t)buf->base, .length = buf->size };

	if (pd != buf->pd)
		return refuse(EINVAL, "the buffer is of another PD");
	if (!region_covers(&whole, (uintptr_t)addr, length))
		return refuse(EINVAL, "the MR is not inside the buffer");
	return 0;
}

EXPORT struct ibv_mr *ibv_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buf, void *addr,
				     size_t length, int access)
{
	int err = check_buffer(pd, buf, addr, length);

	return err ? to_null(NULL, err) : ibv_reg_mr(pd, addr, length, access);
}

static int check_registration(const struct ibv_pd *pd, const struct registration *attr)
{
	uint64_t mask = attr->comp_mask;
	bool names_memory = mask & (HAS_ADDR | HAS_BUF),
	     names_file = mask & (HAS_FD | HAS_FD_OFFSET);

	if (!(mask & (HAS_ADDR | HAS_FD)) || (names_memory && names_file))
		return refuse(EINVAL, "ibv_reg_mr_ex() takes either an address or a descriptor");
	if (mask & ~(uint64_t)(HAS_IOVA | HAS_ADDR | HAS_FD | HAS_FD_OFFSET | HAS_BUF)) {
		log_debug("ibv_reg_mr_ex() does not support the comp_mask %#" PRIx64, mask);
		return -EOPNOTSUPP;
	}
	if (names_file && (~mask & (HAS_FD_OFFSET | HAS_IOVA)))
		return refuse(EINVAL,
			      "with a descriptor, ibv_reg_mr_ex() needs an offset and an iova");
	return mask & HAS_BUF ? check_buffer(pd, attr->buf, attr->addr, attr->length) : 0;
}

EXPORT struct ibv_mr *ibv_reg_mr_ex(struct ibv_pd *pd, struct ibv_mr_init_attr *mr_init_attr)
{
	const struct registration *attr = (const void *)mr_init_attr;
	int err = check_registration(pd, attr);

	if (err)
		return to_null(NULL, err);
	if (attr->comp_mask & HAS_FD)
		return ibv_reg_dmabuf_mr(pd, attr->fd_offset, attr->length, attr->iova, attr->fd,
					 attr->access);
	return ibv_reg_mr_iova2(pd, attr->addr, attr->length,
				attr->comp_mask & HAS_IOVA ? attr->iova : (uintptr_t)attr->addr,
				attr->access);
}

/* The buffers are ordinary memory. */
EXPORT int ibv_export_buf_dmabuf_fd(UNUSED struct ibv_buf *buf)
{
	return to_libc(-ENODATA);
}

/* Every failure leaves the MR as it was, which is what IBV_REREG_MR_ERR_INPUT says. */
EXPORT int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
			int access)
{
	const struct vmr *vmr = container_of(mr, struct vmr, ibv);
	int err = check_usable(mr->context) ?: mr_check_not_ended(&vmr->mr);

	if (!err && vmr->owner)
		err = refuse(EOPNOTSUPP, "an imported MR cannot be re-registered");
	if (!err && is_observed(mr->context)) {
		check_mr_deregistering(to_mr(mr));
		err = mr_change(to_mr(mr), flags, to_pd(pd), addr, length, access);
		check_mr_made(to_mr(mr));
	} else if (!err) {
		err = mr_change(to_mr(mr), flags, to_pd(pd), addr, length, access);
	}
	if (err) {
		errno = -err;
		return IBV_REREG_MR_ERR_INPUT;
	}
	show(to_mr(mr));
	if (flags & IBV_REREG_MR_CHANGE_PD)
		mr->pd = pd;
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
		mr->addr = addr;
		mr->length = length;
	}
	return 0;
}

int verbs_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		    struct ibv_sge *ranges, uint32_t count)
{
	int err = check_capable(pd->context, CAPABILITY_ODP);

	if (!err && advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		err = refuse(EOPNOTSUPP, "the adapter takes no advice %u", advice);
	if (!err && (flags & ~IBV_ADVISE_MR_FLAG_FLUSH))
		err = refuse(EINVAL, "unknown advice flags in %#x", flags);
	for (uint32_t i = 0; !err && i < count; i++) {
		struct ibv_sge range = ranges[i];

		range.lkey = swap_lkey(to_context(pd->context)->hca, range.lkey);
		err = mr_prefetch(to_pd(pd), &range, advice, flags & IBV_ADVISE_MR_FLAG_FLUSH);
	}
	return to_errno(err);
}

static int copy_to_dm(struct ibv_dm *dm, uint64_t offset, const void *from, size_t length)
{
	int err = dm_check_copy(to_dm(dm), offset, length);

	if (!err && length)
		memcpy(to_dm(dm)->bytes + offset, from, length);
	return to_errno(err);
}

static int copy_from_dm(void *to, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	int err = dm_check_copy(to_dm(dm), offset, length);

	if (!err && length)
		memcpy(to, to_dm(dm)->bytes + offset, length);
	return to_errno(err);
}

struct ibv_dm *verbs_alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	if (attr->comp_mask)
		return to_null(NULL, refuse(EINVAL, "unknown device memory attributes %#x",
					    attr->comp_mask));

	struct vdm *dm = calloc(1, sizeof(*dm));
	int err = dm ? hca_check_associated(to_context(context)->hca) : -ENOMEM;

	if (err || (err = dm_init(&dm->dm, to_context(context), attr->length, attr->log_align_req)))
		return to_null(dm, err);
	dm->ibv = (struct ibv_dm){
		.context = context,
		.memcpy_to_dm = copy_to_dm,
		.memcpy_from_dm = copy_from_dm,
		.comp_mask = IBV_DM_MASK_HANDLE,
		.handle = ++to_context(context)->hca->client.link.registry->handles_made,
	};
	context_list(context, &to_vcontext(context)->dms, &dm->link);
	return &dm->ibv;
}

int verbs_free_dm(struct ibv_dm *dm)
{
	if (is_inherited(dm->context) && container_of(dm, struct vdm, ibv)->dm.regions)
		return 0; /* The MRs in it are the parent's. */

	int err = check_destroyable(dm->context) ?: dm_fini(to_dm(dm));

	if (err)
		return to_errno(err);
	context_unlist(dm->context, &container_of(dm, struct vdm, ibv)->link);
	free(dm);
	return 0;
}

struct ibv_mr *verbs_reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length,
			       unsigned access)
{
	struct vmr *mr = object_alloc(pd->context, sizeof(*mr));
	int err = mr ? dm_register(to_dm(dm), &mr->mr, to_pd(pd), offset, length, access) : -errno;

	return !mr || err ? to_null(mr, err) : vmr_describe(mr, pd, NULL, length);
}
