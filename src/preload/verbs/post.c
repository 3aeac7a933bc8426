/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Posting work requests, which is the hot path. ibv_post_send() first offers each WR to
 * requester_post_fast(), which carries out the simplest ones on the spot. From the first that it
 * declines, the list goes through the send queue.
 */
#include "hca/requester.h"
#include "preload/verbs/objects.h"

static bool is_another_processes(struct ibv_mr *mr)
{
	uint32_t owner = container_of(mr, struct vmr, ibv)->owner;

	return owner && owner != to_context(mr->context)->hca->client.id;
}

static NOINLINE int add_bind(struct qp *qp, const struct ibv_send_wr *wr, enum ibv_mw_type type)
{
	const struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;
	const struct mw *mw = to_mw(wr->bind_mw.mw);
	const struct mr *mr = to_mr(info->mr);
	int err = hca_require(qp->hca, CAPABILITY_WINDOWS);

	if (err)
		return err;
	if (!mw)
		return qp_refuse(qp, EINVAL, "the bind names no MW");
	if (mw->type != type)
		return qp_refuse(qp, EINVAL, "%s needs an MW of type %u",
				 type == IBV_MW_TYPE_1 ? "ibv_bind_mw()" : "IBV_WR_BIND_MW", type);
	/* Their rkeys would name other objects on this adapter. */
	if (mw->object.context->hca != qp->hca)
		return qp_refuse(qp, EINVAL, "the MW is of another adapter");
	if (mr && mr->object.context->hca != qp->hca)
		return qp_refuse(qp, EINVAL, "the MR is of another adapter");
	if (mr && is_another_processes(info->mr))
		return qp_refuse(qp, EOPNOTSUPP, "an MW cannot be bound to another process's MR");
	return sq_add_bind(qp, wr,
			   &(struct bind){ .window = mw->key,
					   .region = mr ? mr->key : 0,
					   .access = info->mw_access_flags,
					   .tag = wr->bind_mw.rkey & KEY_TAG,
					   .address = info->addr,
					   .length = info->length });
}

int verbs_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct ibv_send_wr wr = {
		.wr_id = bind->wr_id,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = bind->send_flags,
		.bind_mw = { mw, ibv_inc_rkey(mw->rkey), bind->bind_info },
	};
	int err = check_own(qp->context);
	if (err)
		return to_errno(err);

	sq_begin(to_qp(qp));
	err = add_bind(to_qp(qp), &wr, IBV_MW_TYPE_1);
	if (!err) /* Before sq_end() runs the bind, since another thread may poll its CQE. */
		mw->rkey = wr.bind_mw.rkey;
	sq_end(to_qp(qp));
	return to_errno(err);
}

static inline int add(struct qp *qp, const struct ibv_send_wr *wr)
{
	const struct ah *ah = qp->type == IBV_QPT_UD ? to_ah(wr->wr.ud.ah) : NULL;

	return unlikely(wr->opcode == IBV_WR_BIND_MW) ? add_bind(qp, wr, IBV_MW_TYPE_2) :
							sq_add(qp, wr, ah ? &ah->attr : NULL);
}

int vqp_add(struct qp *qp, const struct ibv_send_wr *wr)
{
	return add(qp, wr);
}

/* The send queue is locked, and this unlocks it. */
static NOINLINE FLATTEN int post_queued(struct qp *qp, struct ibv_send_wr *wr,
					struct ibv_send_wr **bad)
{
	int err = 0;

	for (; wr && likely(!(err = add(qp, wr))); wr = wr->next)
		;
	if (unlikely(err))
		*bad = wr;
	sq_end(qp);
	return to_errno(err);
}

FLATTEN int verbs_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct qp *qp = &container_of(ibv, struct vqp, ibv)->qp;
	int err = injection_check(qp->hca, VERB_post_send);

	if (unlikely(err)) {
		*bad = wr;
		return to_errno(err);
	}
	sq_begin(qp);
	for (; wr; wr = wr->next)
		if (!requester_post_fast(qp, wr))
			return post_queued(qp, wr, bad);
	sq_leave(qp);
	return 0;
}

FLATTEN int verbs_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	int err = check_fault(qp->context, VERB_post_recv);

	if (unlikely(err))
		*bad = wr;
	return to_errno(err ? err : qp_post_recv(&container_of(qp, struct vqp, ibv)->qp, wr, bad));
}

int verbs_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	int err = check_fault(srq->context, VERB_post_srq_recv);

	if (unlikely(err))
		*bad = wr;
	return to_errno(err ? err : srq_post(&container_of(srq, struct vsrq, ibv)->srq, wr, bad));
}
