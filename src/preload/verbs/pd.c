/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* PDs, thread and parent domains, and XRC domains. */
#include "hca/sharing.h"
#include "preload/verbs/objects.h"

/* Newer than some headers. It allows a kind of memory that only a confidential guest has. */
#define ALLOW_CC_UNPROTECTED_ALLOC BIT(2)
#define PARENT_ATTRIBUTES                                                                  \
	(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT | \
	 ALLOW_CC_UNPROTECTED_ALLOC)

EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct vpd *pd = object_alloc_for(context, sizeof(*pd), VERB_alloc_pd);

	if (!pd)
		return NULL;
	import_forget_dead_pds(context);

	int err = pd_init(&pd->pd, to_context(context));

	if (err)
		return to_null(pd, err);
	object_show(&pd->pd.object, (struct listed){ 0 });
	err = cmd_file_add_pd(to_vcontext(context)->file, &pd->pd);
	if (err) {
		pd_fini(&pd->pd);
		return to_null(pd, err);
	}
	pd->ibv = (struct ibv_pd){ .context = context, .handle = pd->pd.number };
	context_list(context, &to_vcontext(context)->pds, &pd->link);
	return &pd->ibv;
}

static int deallocate_plain(struct vpd *pd)
{
	struct ibv_context *context = pd->ibv.context;
	struct cmd_file *file = to_vcontext(context)->file;

	if (!cmd_file_find_pd(file, pd->pd.number))
		return refuse(EINVAL, "another process has deallocated the PD already");

	int err = file->was_imported ? sharing_check_pd_unused(&pd->pd) : 0;

	if (err || (err = pd_fini(&pd->pd)))
		return err;
	context_unlist(context, &pd->link);
	cmd_file_remove_pd(file, pd->pd.number);
	return 0;
}

static int deallocate_parent(struct vpd *pd)
{
	int err = pd_fini(&pd->pd);

	if (!err && pd->td)
		pd->td->users--;
	return err;
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	if (is_the_parents(pd->context))
		return 0;

	struct vpd *vpd = container_of(pd, struct vpd, ibv);
	int err = check_destroyable(pd->context) ?: check_fault(pd->context, VERB_dealloc_pd);

	if (!err)
		err = check_destroy_result(&vpd->pd.object, vpd->pd.base ? deallocate_parent(vpd) :
									   deallocate_plain(vpd));
	if (!err)
		free(pd);
	return to_errno(err);
}

/*
 * A thread domain allows a driver to drop its locks, and a parent domain allows it to take memory
 * for queues from the program. Here the service thread needs the locks and peers need the queues,
 * so a parent domain acts just as its PD does.
 */
struct ibv_td *verbs_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *init)
{
	int err = check_capable(context, CAPABILITY_PARENT_DOMAINS);

	if (!err && init->comp_mask)
		err = refuse(EINVAL, "unknown thread domain attributes %#x", init->comp_mask);

	struct vtd *td = err ? to_null(NULL, err) : calloc(1, sizeof(*td));

	if (!td)
		return NULL;
	td->ibv.context = context;
	context_list(context, &to_vcontext(context)->tds, &td->link);
	return &td->ibv;
}

int verbs_dealloc_td(struct ibv_td *ibv)
{
	struct vtd *td = container_of(ibv, struct vtd, ibv);

	if (is_inherited(ibv->context))
		return 0;
	if (td->users)
		return to_errno(refuse(EBUSY, "the thread domain is still in %u parent domains",
				       td->users));
	context_unlist(ibv->context, &td->link);
	free(td);
	return 0;
}

static int check_parent(struct ibv_context *context, const struct ibv_parent_domain_init_attr *init)
{
	if (init->comp_mask & ~PARENT_ATTRIBUTES)
		return refuse(EINVAL, "unknown parent domain attributes in %#x", init->comp_mask);
	if (!init->pd || to_pd(init->pd)->base)
		return refuse(EINVAL, "a parent domain needs a plain PD");
	if (init->pd->context != context || (init->td && init->td->context != context))
		return refuse(EINVAL, "a parent domain's parts are of another context");
	return check_capable(context, CAPABILITY_PARENT_DOMAINS);
}

struct ibv_pd *verbs_alloc_parent_domain(struct ibv_context *context,
					 struct ibv_parent_domain_init_attr *init)
{
	int err = check_parent(context, init);

	if (err)
		return to_null(NULL, err);

	struct vpd *pd = calloc(1, sizeof(*pd));

	err = pd ? pd_init_parent(&pd->pd, to_pd(init->pd)) : -ENOMEM;
	if (err)
		return to_null(pd, err);
	pd->ibv = *init->pd;
	if (init->td) {
		pd->td = container_of(init->td, struct vtd, ibv);
		pd->td->users++;
	}
	return &pd->ibv;
}

struct ibv_xrcd *verbs_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *init)
{
	if (init->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
		return to_null(NULL, refuse(EINVAL, "an XRC domain cannot have the comp_mask %#x",
					    init->comp_mask));

	struct vxrcd *xrcd = object_alloc(context, sizeof(*xrcd));
	int err =
		xrcd ? xrcd_init(&xrcd->xrcd, to_context(context), init->fd, init->oflags) : -errno;

	if (!xrcd || err)
		return to_null(xrcd, err);
	xrcd->ibv.context = context;
	context_list(context, &to_vcontext(context)->xrcds, &xrcd->link);
	return &xrcd->ibv;
}

int verbs_close_xrcd(struct ibv_xrcd *xrcd)
{
	if (is_inherited(xrcd->context))
		return 0;

	int err = check_destroyable(xrcd->context) ?: xrcd_fini(to_xrcd(xrcd));

	if (err)
		return to_errno(err);
	context_unlist(xrcd->context, &container_of(xrcd, struct vxrcd, ibv)->link);
	free(xrcd);
	return 0;
}
