/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Making, resetting and destroying QPs. */
#include "hca/qp.h"

#include <errno.h>

#include "hca/completer.h"
#include "hca/xrc.h"
#include "memory/key_check.h"

static const char *cause_of(const struct qp *qp, uint32_t event)
{
	if (event == STATE_ACCESS_ERROR)
		return rkey_fault_text(qp->block->key_fault);
	return event == STATE_FATAL ? "its peer has overrun its CQ" :
				      "its peer has sent an invalid request";
}

uint32_t qp_raise_events(struct qp *qp, uint32_t state_word)
{
	static const struct {
		uint32_t bit;
		enum ibv_event_type type;
	} events[] = {
		{ STATE_ESTABLISHED, IBV_EVENT_COMM_EST },
		{ STATE_MIGRATION_ERROR, IBV_EVENT_PATH_MIG_ERR },
		{ STATE_MIGRATED, IBV_EVENT_PATH_MIG },
		{ STATE_INVALID_REQUEST, IBV_EVENT_QP_REQ_ERR },
		{ STATE_ACCESS_ERROR, IBV_EVENT_QP_ACCESS_ERR },
		{ STATE_FATAL, IBV_EVENT_QP_FATAL },
	};
	uint32_t fresh = state_word & STATE_EVENTS & ~qp->events_reported;

	qp->events_reported |= fresh;
	for (size_t i = 0; i < ARRAY_SIZE(events); i++)
		if (fresh & events[i].bit)
			object_raise(&qp->object, events[i].type);
	return fresh;
}

static void explain_events(const struct qp *qp, uint32_t fresh, bool is_explained)
{
	if (fresh & STATE_MIGRATION_ERROR)
		log_cause(HCA_FORMAT "QP %#x: its peer has migrated, but its packets do not come "
				     "by this QP's alternate path (port %u, LID %u)",
			  HCA_NAME(qp->hca), qp->qpn, qp->attr.alt_port_num,
			  qp->attr.alt_ah_attr.dlid);
	if ((fresh & STATE_ERRORS) && !is_explained)
		log_cause(HCA_FORMAT "QP %#x is in ERR, and flushes its requests: %s%s",
			  HCA_NAME(qp->hca), qp->qpn,
			  (fresh & STATE_ERRORS) == STATE_ACCESS_ERROR ? "in its peer's request, " :
									 "",
			  cause_of(qp, fresh & STATE_ERRORS));
}

/* Its followers may be in any process of the adapter. */
static void wake_followers(struct client *local)
{
	const struct registry *registry = local->link.registry;

	for (uint32_t slot = 0; slot < MIN(registry->clients_end, CLIENTS_MAX); slot++)
		if (registry->clients[slot].id && registry->clients[slot].node == local->node)
			client_wake(local, registry->clients[slot].id);
}

/* Raises the events that peers have caused, and has the QP flushed if one has put it in ERR. */
static void qp_check(struct watch *watch)
{
	struct qp *qp = container_of(watch, struct qp, watch);
	const struct transport *transport = qp->hca->transport;
	uint32_t word = qp->block->state_word;
	bool is_explained = transport->alerted && transport->alerted(qp);

	explain_events(qp, word & STATE_EVENTS & ~qp->events_reported, is_explained);
	if (qp_raise_events(qp, word) &&
	    registry_qp(qp->hca->client.link.registry, qp->qpn)->is_shared)
		wake_followers(&qp->hca->client);
	if (state_of(word) == IBV_QPS_ERR && !qp->receives_closed)
		schedule_stall(qp->hca, &qp->sq.stall, 0, false);
}

/* The parts that are new after each reset. */
struct qp_generation {
	struct qp_block *block;
	ref_t ref;
	struct rq rq;
};

static int generation_alloc(const struct qp *qp, const struct ibv_qp_cap *cap,
			    struct qp_generation *next)
{
	*next = (struct qp_generation){ 0 };
	next->block = arena_alloc(&qp->hca->client, POOL_QP, &next->ref);
	if (!next->block)
		return -ENOMEM;

	int err = qp->srq ? 0 : rq_init(&next->rq, qp->pd, cap->max_recv_wr, cap->max_recv_sge, 0);
	if (err)
		arena_free(&qp->hca->client, POOL_QP, next->ref);
	return err;
}

static void generation_begin(struct qp *qp, const struct qp_generation *next)
{
	struct qp_block *block = next->block;

	block->state_word = (block->state_word & ~(STATE_VERSION - 1)) + STATE_VERSION;
	block->expected_psn = block->done = 0;
	block->taken = block->reserved_by = 0;
	block->may_lag_in_psn = false;

	cq_lock(qp->recv_cq);
	qp->block = block;
	qp->ref = next->ref;
	qp->own_rq = next->rq;
	qp->own_rq.user = qp->qpn;
	qp->generation++;
	qp->receives_reaped = 0;
	qp->receives_closed = qp->receives_flushed = false;
	cq_unlock(qp->recv_cq, NEWS_NONE);

	qp->events_reported = 0;
	qp->attr = (struct ibv_qp_attr){ .cap = {
						 .max_send_wr = qp->sq.depth,
						 .max_recv_wr = qp->own_rq.depth,
						 .max_send_sge = qp->sq.max_sge,
						 .max_recv_sge = qp->own_rq.layout.max_sge,
						 .max_inline_data = qp->sq.max_inline,
					 } };
	if (hca_protocol(qp->hca)->preset)
		hca_protocol(qp->hca)->preset(qp);
	qp_publish(qp, IBV_QPS_RESET, IBV_QPS_RESET);
	registry_qp(qp->hca->client.link.registry, qp->qpn)->block = qp->ref;
	schedule_watch(qp->hca, &qp->watch, qp->ref);
}

/* Shuts peers out, and drops all WQEs and CQEs. The send queue is locked. */
static void generation_end(struct qp *qp)
{
	struct sq *sq = &qp->sq;

	qp_check(&qp->watch);
	list_remove(&qp->watch.link);
	qp->block->state_word = with_state(qp->block->state_word + STATE_VERSION, IBV_QPS_RESET);
	for (unsigned steps = 0; !sq_stop(qp) || (!qp->receives_closed && !rq_close(qp));)
		backoff(&steps);
	if (qp->hca->transport->reset)
		qp->hca->transport->reset(qp);

	cq_lock(qp->recv_cq);
	qp->receives_flushed = true;
	cq_unlock(qp->recv_cq, NEWS_NONE);
	cq_purge(qp->recv_cq, qp);
	if (qp->send_cq != qp->recv_cq)
		cq_purge(qp->send_cq, qp);
	sq->tail = sq->next = sq->psn = 0;
	sq->retired = 0;
	sq->draining = false;

	arena_free(&qp->hca->client, POOL_QP, qp->ref);
	if (!qp->srq)
		rq_fini(&qp->own_rq);
}

int qp_reset(struct qp *qp)
{
	struct qp_generation next;
	int err = generation_alloc(qp, &qp->attr.cap, &next);

	if (!err) {
		generation_end(qp);
		generation_begin(qp, &next);
	}
	return err;
}

static int check_type(const struct hca *hca, const struct qp_spec *spec)
{
	switch (spec->type) {
	case IBV_QPT_RC:
		return 0;
	case IBV_QPT_UC:
		return hca_require(hca, CAPABILITY_UC);
	case IBV_QPT_UD:
		return hca_require(hca, CAPABILITY_UD);
	case IBV_QPT_XRC_SEND:
		return hca_require(hca, CAPABILITY_XRC);
	case IBV_QPT_XRC_RECV:
		return spec->xrcd ? 0 :
				    hca_refuse(hca, EINVAL, "an XRC_RECV QP needs an XRC domain");
	default:
		return hca_refuse(hca, EOPNOTSUPP, "the adapter has no QPs of type %u", spec->type);
	}
}

static int check_spec(const struct pd *pd, const struct qp_spec *spec)
{
	const struct context *context = pd->object.context;
	int err = check_type(context->hca, spec);
	if (err)
		return err;
	if (spec->srq && spec->srq->srq_qp)
		return hca_refuse(context->hca, EINVAL, "an XRC SRQ cannot be given to a QP");
	if (!spec->send_cq || !spec->recv_cq)
		return hca_refuse(context->hca, EINVAL, "a QP needs both CQs");
	if (spec->send_cq->object.context != context || spec->recv_cq->object.context != context ||
	    (spec->srq && spec->srq->object.context != context))
		return hca_refuse(context->hca, EINVAL, "a QP's queues are of another context");
	return 0;
}

static void count_as_user(struct qp *qp, int step)
{
	object_use(&qp->pd->object, step);
	object_use(&qp->send_cq->object, step);
	object_use(&qp->recv_cq->object, step);
	if (qp->srq)
		object_use(&qp->srq->object, step);
	if (qp->xrcd)
		object_use(&qp->xrcd->pd.object, step);
}

void qp_free_number(struct hca *hca, uint32_t qpn)
{
	link_call(&hca->client.link, (struct ipc_request){ .op = IPC_QP_FREE, .qpn = qpn }, NULL,
		  NULL);
}

static int number_and_publish(struct qp *qp, const struct ibv_qp_cap *cap)
{
	struct qp_generation next;
	int64_t qpn = link_call(&qp->hca->client.link, (struct ipc_request){ .op = IPC_QP_ALLOC },
				NULL, NULL);

	if (qpn == -ENOMEM)
		return hca_refuse(qp->hca, ENOMEM, "the fabric has room for only %u QPs", QPS_MAX);
	if (qpn < 0)
		return qpn;
	qp->qpn = qpn;

	int err = qp->hca->transport->create(qp);

	if (!err && (err = generation_alloc(qp, cap, &next)))
		qp->hca->transport->destroy(qp);
	if (err) {
		qp_free_number(qp->hca, qp->qpn);
		return err;
	}
	generation_begin(qp, &next);
	count_as_user(qp, 1);
	qp->hca->has_made_qp = true;
	qp->hca->qps[qp->qpn % QPS_MAX] = qp;
	return 0;
}

static int init_private(struct qp *qp, struct pd *pd, const struct qp_spec *spec)
{
	*qp = (struct qp){
		.hca = pd_hca(pd),
		.pd = pd,
		.send_cq = spec->send_cq,
		.recv_cq = spec->recv_cq,
		.srq = spec->srq,
		.xrcd = spec->xrcd,
		.type = spec->type,
		.rq = spec->srq ? &spec->srq->rq : &qp->own_rq,
		.watch.check = qp_check,
		.asked = spec->cap,
	};
	list_init(&qp->groups);
	list_init(&qp->follower_link);
	return sq_init(&qp->sq, qp->hca, spec);
}

int qp_init(struct qp *qp, struct pd *pd, const struct qp_spec *spec)
{
	struct hca *hca = pd_hca(pd);
	int err = check_spec(pd, spec);
	if (err)
		return err;

	err = init_private(qp, pd, spec);
	if (err)
		return err;

	pthread_mutex_lock(&hca->lock);
	err = object_add(&qp->object, pd->object.context, OBJECT_QP);
	if (!err && (err = number_and_publish(qp, &spec->cap)))
		object_remove(&qp->object);
	pthread_mutex_unlock(&hca->lock);
	if (err)
		sq_fini(&qp->sq, hca);
	return err;
}

static void free_numbers(struct qp *qp)
{
	const struct client *local = &qp->hca->client;
	const struct qp_entry *followed = registry_qp(local->link.registry, qp->follows);

	list_remove(&qp->follower_link);
	qp_free_number(qp->hca, qp->qpn);
	/* Until now, a follower may have been made the owner without knowing it. */
	if (qp->follows && followed->client == local->id && followed->block == qp->ref)
		qp_free_number(qp->hca, qp->follows);
}

static void retire(struct qp *qp)
{
	/* The daemon hands such a QP on as it is, so it must not have been reset yet. */
	bool may_be_shared = qp->type == IBV_QPT_XRC_RECV;

	if (may_be_shared)
		free_numbers(qp);
	spin_lock(&qp->sq.lock);
	generation_end(qp);
	cq_lock(qp->recv_cq);
	qp->hca->qps[qp->qpn % QPS_MAX] = NULL;
	cq_unlock(qp->recv_cq, NEWS_NONE);
	spin_unlock(&qp->sq.lock);

	if (!may_be_shared)
		free_numbers(qp);
	qp->hca->transport->destroy(qp);
	count_as_user(qp, -1);
}

int qp_fini(struct qp *qp)
{
	struct hca *hca = qp->hca;

	if (!list_empty(&qp->groups))
		return qp_refuse(qp, EBUSY, "it is still attached to a multicast group");

	hca_catch_up(hca, qp);
	pthread_mutex_lock(&hca->lock);
	retire(qp);
	object_remove(&qp->object);
	pthread_mutex_unlock(&hca->lock);
	sq_fini(&qp->sq, hca);
	return 0;
}

int srq_qp_init(struct qp *srq_qp, struct srq *srq, struct cq *cq, struct xrcd *xrcd)
{
	struct qp_spec spec = {
		.type = QPT_XRC_SRQ, .send_cq = cq, .recv_cq = cq, .srq = srq, .xrcd = xrcd
	};
	int err = init_private(srq_qp, srq->pd, &spec);

	if (err)
		return err;
	pthread_mutex_lock(&srq_qp->hca->lock);
	err = number_and_publish(srq_qp, &spec.cap);
	if (!err) {
		qp_publish(srq_qp, IBV_QPS_RESET, IBV_QPS_RTR);
		srq->srq_qp = srq_qp;
	}
	pthread_mutex_unlock(&srq_qp->hca->lock);
	if (err)
		sq_fini(&srq_qp->sq, srq_qp->hca);
	return err;
}

void srq_qp_fini(struct qp *srq_qp)
{
	pthread_mutex_lock(&srq_qp->hca->lock);
	retire(srq_qp);
	srq_qp->srq->srq_qp = NULL;
	pthread_mutex_unlock(&srq_qp->hca->lock);
	sq_fini(&srq_qp->sq, srq_qp->hca);
}

int qp_post_recv(struct qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct rq *rq = &qp->own_rq;
	int err = 0;

	if (unlikely(qp->srq || qp_state(qp) == IBV_QPS_RESET)) {
		*bad = wr;
		return qp_refuse(qp, EINVAL, "cannot post a receive %s",
				 qp->srq ? "except to its shared queue" : "in state RESET");
	}
	spin_lock(&rq->lock);
	while (wr && !(err = rq_post(rq, wr)))
		wr = wr->next;
	bool closed = load_relaxed(&qp->receives_closed);
	spin_unlock(&rq->lock);

	if (unlikely(closed))
		rq_flush(qp);
	if (unlikely(err))
		*bad = wr;
	return err;
}
