/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Contexts: their tables of operations, and their end. */
#include "base/sys.h"
#include "preload/verbs/objects.h"

static int init_with_file(struct vcontext *context, struct hca *hca, int cmd_fd)
{
	if (cmd_fd < 0)
		return cmd_fd;
	context->file = cmd_file_map(cmd_fd);

	int err = context->file ? context_init(&context->context, hca) : -errno;

	if (err)
		sys_unmap(context->file, sizeof(*context->file));
	else
		cmd_file_set_member(context->file, &hca->client, true);
	return err;
}

struct vcontext *vcontext_new(struct vdevice *device, int cmd_fd)
{
	bool is_new = cmd_fd == -1;
	struct vcontext *context = calloc(1, sizeof(*context));

	if (!context)
		return NULL;
	if (is_new)
		cmd_fd = cmd_file_new(&device->hca->client, swap_lkey(device->hca, 0));

	int err = init_with_file(context, device->hca, cmd_fd);

	if (err) {
		sys_close(is_new ? cmd_fd : -1);
		return to_null(context, err);
	}
	context_show(&context->context);
	list_init(&context->pds);
	list_init(&context->imported_mrs);
	list_init(&context->xrcds);
	list_init(&context->dms);
	list_init(&context->tds);
	list_init(&context->imports);
	context->verbs = (struct verbs_context){
		.query_port = verbs_query_port,
		.query_device_ex = verbs_query_device_ex,
		.create_qp_ex = verbs_create_qp_ex,
		.open_qp = verbs_open_qp,
		.create_cq_ex = verbs_create_cq_ex,
		.query_rt_values = verbs_query_rt_values,
		.open_xrcd = verbs_open_xrcd,
		.close_xrcd = verbs_close_xrcd,
		.create_srq_ex = verbs_create_srq_ex,
		.get_srq_num = verbs_get_srq_num,
		.alloc_dm = verbs_alloc_dm,
		.free_dm = verbs_free_dm,
		.reg_dm_mr = verbs_reg_dm_mr,
		.advise_mr = verbs_advise_mr,
		.alloc_td = verbs_alloc_td,
		.dealloc_td = verbs_dealloc_td,
		.alloc_parent_domain = verbs_alloc_parent_domain,
		.priv = fallback_operations(&device->ibv),
		.sz = sizeof(context->verbs),
		.context = {
			.device = &device->ibv,
			.ops = {
				._compat_query_device = ibv_query_device,
				._compat_query_port = ibv_query_port,
				.alloc_mw = verbs_alloc_mw,
				.bind_mw = verbs_bind_mw,
				.dealloc_mw = verbs_dealloc_mw,
				.poll_cq = verbs_poll_cq,
				.req_notify_cq = verbs_req_notify_cq,
				.post_srq_recv = verbs_post_srq_recv,
				.post_send = verbs_post_send,
				.post_recv = verbs_post_recv,
			},
			.cmd_fd = cmd_fd,
			.async_fd = context->context.event_fd,
			.num_comp_vectors = 1,
			.mutex = PTHREAD_MUTEX_INITIALIZER,
			.abi_compat = __VERBS_ABI_IS_EXTENDED,
		},
	};
	if (device->hca->observer)
		checked_set_operations(&context->verbs.context.ops);
	return context;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): @name is part of a member designator */
#define DESTROY_ALL(context, kind, name, destroy)                                        \
	list_for_each(struct v##name, it, &(context)->objects[kind], name.object.link) { \
		destroy(&it->name);                                                      \
		free(it);                                                                \
	}

/* NOLINTEND(bugprone-macro-parentheses) */

static void destroy_qp(struct qp *qp)
{
	qp_detach_all(qp);
	qp_fini(qp);
	free(container_of(qp, struct vqp, qp)->batch);
}

static void destroy_srq(struct srq *srq)
{
	srq_fini(srq);
	check_srq_destroyed(srq);
}

/* Device memory, parent domains and thread domains: after the MRs, and before the PDs. */
static void free_domains(struct vcontext *context)
{
	list_for_each(struct vdm, dm, &context->dms, link)
		verbs_free_dm(&dm->ibv);
	list_for_each(struct vpd, pd, &context->context.objects[OBJECT_PD], pd.object.link)
		if (pd->pd.base)
			ibv_dealloc_pd(&pd->ibv);
	list_for_each(struct vtd, td, &context->tds, link)
		verbs_dealloc_td(&td->ibv);
}

void vcontext_free_queues(struct vcontext *context)
{
	DESTROY_ALL(&context->context, OBJECT_QP, qp, destroy_qp)
	DESTROY_ALL(&context->context, OBJECT_SRQ, srq, destroy_srq)
	list_for_each(struct vxrcd, xrcd, &context->xrcds, link)
		verbs_close_xrcd(&xrcd->ibv);
	DESTROY_ALL(&context->context, OBJECT_CQ, cq, cq_fini)
}

void vcontext_free(struct vcontext *context)
{
	vcontext_free_queues(context);
	DESTROY_ALL(&context->context, OBJECT_MW, mw, mw_fini)
	DESTROY_ALL(&context->context, OBJECT_MR, mr, mr_fini)
	list_for_each(struct vmr, mr, &context->context.ended_mrs, mr.object.link)
		free(mr);
	list_for_each(struct vmr, mr, &context->imported_mrs, link)
		free(mr);
	DESTROY_ALL(&context->context, OBJECT_AH, ah, ah_fini)
	free_domains(context);
	DESTROY_ALL(&context->context, OBJECT_PD, pd, pd_fini)
	/* Programs get away with destroying a channel after its context, so its memory stays. */
	list_for_each(struct channel, channel, &context->context.channels, link)
		channel_fini(channel);
	context_fini(&context->context);
	sys_unmap(context->file, sizeof(*context->file));
	sys_close(context->verbs.context.cmd_fd);
	free(context);
}

static int inherited_poll_cq(struct ibv_cq *cq, UNUSED int count, UNUSED struct ibv_wc *wc)
{
	return check_own(cq->context);
}

static int inherited_req_notify_cq(struct ibv_cq *cq, UNUSED int solicited_only)
{
	return to_errno(check_own(cq->context));
}

static int inherited_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	*bad = wr;
	return to_errno(check_own(qp->context));
}

static int inherited_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	*bad = wr;
	return to_errno(check_own(qp->context));
}

static int inherited_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr,
				   struct ibv_recv_wr **bad)
{
	*bad = wr;
	return to_errno(check_own(srq->context));
}

/* Swapping the operations spares the hot paths a check. */
void vcontext_disown(struct vcontext *context)
{
	struct ibv_context_ops *ops = &context->verbs.context.ops;

	context->inherited = true;
	/* A thread of the parent may have held it at the fork. */
	pthread_mutex_init(&context->verbs.context.mutex, NULL);
	ops->poll_cq = inherited_poll_cq;
	ops->req_notify_cq = inherited_req_notify_cq;
	ops->post_send = inherited_post_send;
	ops->post_recv = inherited_post_recv;
	ops->post_srq_recv = inherited_post_srq_recv;
}
