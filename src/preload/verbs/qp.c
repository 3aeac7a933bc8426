/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* QPs. */
#include "hca/shared_qp.h"
#include "preload/verbs/objects.h"

#define INIT_ATTRIBUTES_KNOWN                                                          \
	(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS | \
	 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)

/* Each end of an XRC connection ignores what the program says of the half that it lacks. */
static struct qp_spec read_spec(const struct ibv_qp_init_attr *init, struct xrcd *xrcd)
{
	if (xrcd)
		return (struct qp_spec){ .type = IBV_QPT_XRC_RECV,
					 .send_cq = &xrcd->cq,
					 .recv_cq = &xrcd->cq,
					 .xrcd = xrcd };

	struct qp_spec spec = {
		.type = init->qp_type,
		.send_cq = to_cq(init->send_cq),
		.recv_cq = to_cq(init->send_cq),
		.cap = init->cap,
		.signal_all = init->sq_sig_all,
	};

	if (spec.type == IBV_QPT_XRC_SEND) {
		spec.cap.max_recv_wr = spec.cap.max_recv_sge = 0;
	} else {
		spec.recv_cq = to_cq(init->recv_cq);
		spec.srq = to_srq(init->srq);
	}
	return spec;
}

static void show(struct qp *qp)
{
	if (qp->follows)
		return;

	struct listed is = { .pd = pd_listed_number(qp->pd),
			     .qp = { .qpn = qp->qpn,
				     .srq = qp->srq ? object_number(&qp->srq->object) : 0 } };

	spin_lock(&qp->sq.lock);
	is.qp.sq_psn = qp->attr.sq_psn;
	spin_unlock(&qp->sq.lock);
	object_show(&qp->object, is);
}

/* Of @pd and @xrcd, one is NULL. */
static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_pd *pd, struct xrcd *xrcd,
				struct ibv_qp_init_attr *init)
{
	struct qp_spec spec = read_spec(init, xrcd);
	struct vqp *qp = object_alloc_for(context, sizeof(*qp), VERB_create_qp);
	int err = qp ? qp_init(&qp->qp, xrcd ? &xrcd->pd : to_pd(pd), &spec) : -errno;

	if (!qp || err)
		return to_null(qp, err);
	if (is_observed(context))
		check_qp_made(&qp->qp);
	init->cap = qp->qp.attr.cap;
	qp->ibv = (struct ibv_qp){
		.context = context,
		.qp_context = init->qp_context,
		.pd = pd,
		.send_cq = init->send_cq,
		.recv_cq = init->recv_cq,
		.srq = spec.srq ? init->srq : NULL,
		.handle = qp->qp.qpn,
		.qp_num = qp->qp.qpn,
		.state = IBV_QPS_RESET,
		.qp_type = spec.type,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.cond = PTHREAD_COND_INITIALIZER,
	};
	return &qp->ibv;
}

EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp *qp = create_qp(pd->context, pd, NULL, qp_init_attr);

	if (qp)
		show(to_qp(qp));
	return qp;
}

struct ibv_qp *verbs_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
	uint32_t mask = init->comp_mask;
	bool receives_xrc = init->qp_type == IBV_QPT_XRC_RECV;
	struct ibv_pd *pd = !receives_xrc && (mask & IBV_QP_INIT_ATTR_PD) ? init->pd : NULL;
	struct xrcd *xrcd =
		receives_xrc && (mask & IBV_QP_INIT_ATTR_XRCD) ? to_xrcd(init->xrcd) : NULL;

	if ((mask & ~INIT_ATTRIBUTES_KNOWN) ||
	    ((mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) && init->create_flags))
		return to_null(NULL, refuse(EOPNOTSUPP,
					    "the adapter lacks some QP attributes of %#x", mask));
	if (!pd && !xrcd)
		return to_null(NULL, refuse(EINVAL, "the QP needs %s domain",
					    receives_xrc ? "an XRC" : "a protection"));

	/* The extended structure starts with the plain one. */
	struct ibv_qp *qp = create_qp(context, pd, xrcd, (struct ibv_qp_init_attr *)init);

	if (qp)
		show(to_qp(qp));
	if (!qp || xrcd || !(mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS))
		return qp;

	int err = batch_init(container_of(qp, struct vqp, ibv), init->send_ops_flags);

	if (!err)
		return qp;
	ibv_destroy_qp(qp);
	return to_null(NULL, err);
}

static int check_opening(struct ibv_context *context, const struct ibv_qp_open_attr *attr)
{
	const uint32_t needed =
		IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;

	if (attr->comp_mask >= IBV_QP_OPEN_ATTR_RESERVED)
		return refuse(EOPNOTSUPP, "unknown attributes for ibv_open_qp() in %#x",
			      attr->comp_mask);
	if ((attr->comp_mask & needed) != needed || !attr->xrcd)
		return refuse(EINVAL, "ibv_open_qp() needs a QP number, a type and an XRC domain");
	if (attr->qp_type != IBV_QPT_XRC_RECV)
		return refuse(EINVAL, "only an XRC_RECV QP can be opened");
	if (attr->xrcd->context != context)
		return refuse(EINVAL, "the XRC domain is of another context");
	return 0;
}

struct ibv_qp *verbs_open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_XRC_RECV };
	int err = check_opening(context, attr);

	if (err)
		return to_null(NULL, err);
	if (attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT)
		init.qp_context = attr->qp_context;

	struct ibv_qp *qp = create_qp(context, NULL, to_xrcd(attr->xrcd), &init);

	if (!qp)
		return NULL;
	qp->qp_num = attr->qp_num;
	qp->state = IBV_QPS_UNKNOWN;
	err = shared_qp_follow(to_qp(qp), attr->qp_num);
	if (!err)
		return qp;
	qp_fini(to_qp(qp));
	return to_null(qp, err);
}

EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
	if (is_the_parents(qp->context))
		return 0;

	int err = check_destroyable(qp->context) ?: check_fault(qp->context, VERB_destroy_qp);

	if (!err && is_observed(qp->context))
		check_qp_destroying(to_qp(qp));
	if (err || (err = check_destroy_result(&to_qp(qp)->object, qp_fini(to_qp(qp)))))
		return to_errno(err);
	await_acknowledgement(&qp->mutex, &qp->cond, &qp->events_completed,
			      to_qp(qp)->object.events_taken);
	free(container_of(qp, struct vqp, ibv)->batch);
	free(qp);
	return 0;
}

EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	int err = check_call(qp->context, VERB_modify_qp);

	if (!err && is_observed(qp->context) && (attr_mask & IBV_QP_STATE) &&
	    attr->qp_state == IBV_QPS_RESET)
		check_qp_resetting(to_qp(qp));
	if (!err)
		err = shared_qp_modify(to_qp(qp), attr, attr_mask);
	if (!err)
		show(to_qp(qp));
	if (!err && (attr_mask & IBV_QP_STATE))
		qp->state = attr->qp_state;
	return to_errno(err);
}

EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
			struct ibv_qp_init_attr *init_attr)
{
	int err = check_usable(qp->context);
	if (err)
		return to_errno(err);

	shared_qp_query(to_qp(qp), attr);
	*init_attr = (struct ibv_qp_init_attr){
		.qp_context = qp->qp_context,
		.send_cq = qp->send_cq,
		.recv_cq = qp->recv_cq,
		.srq = qp->srq,
		.cap = attr->cap,
		.qp_type = qp->qp_type,
		.sq_sig_all = to_qp(qp)->sq.signal_all,
	};
	if (attr_mask & IBV_QP_STATE)
		qp->state = attr->qp_state;
	return 0;
}

EXPORT int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	int err = check_call(qp->context, VERB_attach_mcast);

	return to_errno(err ? err : qp_attach_mcast(to_qp(qp), gid, lid));
}

EXPORT int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	if (is_inherited(qp->context))
		return 0;
	return to_errno(check_destroyable(qp->context) ?: qp_detach_mcast(to_qp(qp), gid, lid));
}
