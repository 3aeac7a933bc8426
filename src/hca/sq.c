/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hca/sq.h"

#include <errno.h>

#include "base/iov.h"
#include "base/names.h"
#include "hca/idle.h"
#include "hca/qp.h"

#define RC (BIT(IBV_QPT_RC) | BIT(IBV_QPT_XRC_SEND))
#define UC BIT(IBV_QPT_UC)
#define UD BIT(IBV_QPT_UD)
/* Programs that ask for less often count on getting this much, as they do from hardware. */
#define INLINE_MIN 64
#define SEND_FLAGS_KNOWN (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE)

static const struct operation {
	uint16_t types;
	uint8_t traits, wc_opcode;
	uint8_t needs; /* enum capability */
} operations[] = {
	[IBV_WR_RDMA_WRITE] = { RC | UC, DOES_WRITE, IBV_WC_RDMA_WRITE, CAPABILITY_NONE },
	[IBV_WR_RDMA_WRITE_WITH_IMM] = { RC | UC, DOES_WRITE | HAS_IMMEDIATE, IBV_WC_RDMA_WRITE,
					 CAPABILITY_NONE },
	[IBV_WR_SEND] = { RC | UC | UD, DOES_SEND, IBV_WC_SEND, CAPABILITY_NONE },
	[IBV_WR_SEND_WITH_IMM] = { RC | UC | UD, DOES_SEND | HAS_IMMEDIATE, IBV_WC_SEND,
				   CAPABILITY_NONE },
	[IBV_WR_RDMA_READ] = { RC, DOES_READ, IBV_WC_RDMA_READ, CAPABILITY_NONE },
	[IBV_WR_ATOMIC_CMP_AND_SWP] = { RC, DOES_ATOMIC, IBV_WC_COMP_SWAP, CAPABILITY_ATOMICS },
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = { RC, DOES_ATOMIC, IBV_WC_FETCH_ADD, CAPABILITY_ATOMICS },
	[IBV_WR_LOCAL_INV] = { RC | UC, IS_LOCAL | INVALIDATES, IBV_WC_LOCAL_INV,
			       CAPABILITY_WINDOWS },
	[IBV_WR_BIND_MW] = { RC | UC, IS_LOCAL, IBV_WC_BIND_MW, CAPABILITY_WINDOWS },
	[IBV_WR_SEND_WITH_INV] = { RC | UC, DOES_SEND | INVALIDATES, IBV_WC_SEND,
				   CAPABILITY_WINDOWS },
	[WR_ATOMIC_WRITE] = { RC, DOES_WRITE, WC_ATOMIC_WRITE, CAPABILITY_ATOMIC_WRITE },
};

static uint32_t opcodes_for(const struct hca *hca, enum ibv_qp_type type)
{
	uint32_t opcodes = 0;

	for (unsigned i = 0; i < ARRAY_SIZE(operations); i++)
		if ((operations[i].types & BIT(type)) &&
		    profile_has(hca->client.subnet.profile, operations[i].needs) &&
		    (hca_protocol(hca)->has_immediate_data ||
		     !(operations[i].traits & HAS_IMMEDIATE)))
			opcodes |= BIT(i);
	return opcodes;
}

/*
 * No query gives the limit of inline data, so libfabric makes and destroys QPs until one
 * is refused. That is not kept as an error.
 */
static int refuse_inline(const struct hca *hca, uint32_t limit, uint32_t asked)
{
	bool is_search = hca->has_made_qp && !hca->client.entry->objects[OBJECT_QP];

	log_line(is_search ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARN,
		 HCA_FORMAT "at most %u bytes can be inline, not %u", HCA_NAME(hca), limit, asked);
	return -EINVAL;
}

static int check_sizes(const struct hca *hca, const struct ibv_qp_cap *cap)
{
	uint32_t depth = hca_limit(hca, LIMIT_QP_WR), sges = hca_limit(hca, LIMIT_SGE);
	uint32_t bytes = hca_limit(hca, LIMIT_INLINE);

	if (cap->max_send_wr > depth || cap->max_send_sge > sges)
		return hca_decline(hca, EINVAL,
				   "a send queue has at most %u requests of %u SGEs, not %u of %u",
				   depth, sges, cap->max_send_wr, cap->max_send_sge);
	if (cap->max_inline_data > bytes)
		return refuse_inline(hca, bytes, cap->max_inline_data);
	return 0;
}

int sq_init(struct sq *sq, struct hca *hca, const struct qp_spec *spec)
{
	const struct ibv_qp_cap *cap = &spec->cap;
	int err = check_sizes(hca, cap);
	if (err)
		return err;

	uint32_t slots = pow2_ceil(cap->max_send_wr);
	*sq = (struct sq){
		.signal_all = spec->signal_all,
		.has_fast_path = spec->type == IBV_QPT_RC && hca->transport->run_fast,
		.depth = cap->max_send_wr && !hca->is_harsh ?
				 MIN(slots, hca_limit(hca, LIMIT_QP_WR)) :
				 cap->max_send_wr,
		.max_sge = MAX(cap->max_send_sge, 1),
		.max_inline = MIN(MAX(cap->max_inline_data, hca->is_harsh ? 0 : INLINE_MIN),
				  hca_limit(hca, LIMIT_INLINE)),
		.mask = slots - 1,
		.opcodes = opcodes_for(hca, spec->type),
	};
	sq->wqe_size = align_up(sizeof(struct wqe) +
					MAX(sq->max_sge * sizeof(struct ibv_sge), sq->max_inline),
				_Alignof(struct wqe));
	list_init(&sq->stall.link);
	spin_lock(&hca->send_queues_lock);
	list_append(&hca->send_queues, &sq->link);
	spin_unlock(&hca->send_queues_lock);
	return 0;
}

void sq_await_senders(struct hca *hca, uint32_t sender, uint64_t deadline)
{
	struct qp *only;

	if (!sender)
		return;
	spin_lock(&hca->send_queues_lock);
	if (sender == USERS_MANY) {
		list_for_each(struct sq, sq, &hca->send_queues, link)
			spin_await_holder(&sq->lock, deadline);
	} else if ((only = qp_find(hca, sender))) {
		spin_await_holder(&only->sq.lock, deadline);
	}
	spin_unlock(&hca->send_queues_lock);
}

void sq_fini(struct sq *sq, struct hca *hca)
{
	spin_lock(&hca->send_queues_lock);
	list_remove(&sq->link);
	spin_unlock(&hca->send_queues_lock);
}

static COLD int refuse_opcode(const struct qp *qp, unsigned opcode)
{
	const struct protocol *protocol = hca_protocol(qp->hca);

	if (opcode < ARRAY_SIZE(operations) && (operations[opcode].traits & HAS_IMMEDIATE) &&
	    !protocol->has_immediate_data)
		return qp_refuse(qp, EINVAL, "%s has no immediate data", protocol->name);
	if (opcode < ARRAY_SIZE(operations) && (operations[opcode].types & BIT(qp->type)))
		return hca_require(qp->hca, operations[opcode].needs);
	return qp_refuse(qp, EINVAL, "%s has no opcode %s (%u)", qp_type_name(qp->type),
			 wr_opcode_name(opcode), opcode);
}

/* Whether a completion that frees some of the queue is on its way, or waits to be polled. */
static bool may_drain(const struct qp *qp)
{
	const struct sq *sq = &qp->sq;
	struct cq *cq = qp->send_cq;

	for (uint32_t position = sq->next; position != sq->tail; position++)
		if (sq_wqe(sq, position)->signalled)
			return true;
	return sq->owed || cq->local_count || cq_arrivals(cq) != cq->head ||
	       sq->tail - sq->retired < sq->depth;
}

/* Some programs post until this happens, and then poll. */
static COLD int refuse_when_full(const struct qp *qp)
{
	if (may_drain(qp))
		return hca_decline(qp->hca, ENOMEM,
				   "QP %#x: the send queue is full, at %u requests", qp->qpn,
				   qp->sq.depth);
	return qp_refuse(qp, ENOMEM,
			 "the send queue is full, at %u requests, and none has IBV_SEND_SIGNALED; "
			 "only polling a signalled one frees them",
			 qp->sq.depth);
}

static COLD int observe_refusal(struct qp *qp, int err)
{
	if (err != -ENOMEM)
		observe(qp->hca, set_back, qp, SETBACK_REFUSED);
	else
		observe(qp->hca, set_back, qp,
			may_drain(qp) ? SETBACK_QUEUE_FULL : SETBACK_QUEUE_STUCK);
	return err;
}

static int check_request(const struct qp *qp, const struct ibv_send_wr *wr,
			 const struct ibv_ah_attr *route)
{
	const struct sq *sq = &qp->sq;
	enum ibv_qp_state state = qp_state(qp);

	if (unlikely(state < IBV_QPS_RTS))
		return qp_refuse(qp, EINVAL, "cannot send in state %s", qp_state_name(state));
	if (unlikely(wr->opcode >= ARRAY_SIZE(operations) || !(sq->opcodes & BIT(wr->opcode))))
		return refuse_opcode(qp, wr->opcode);
	if (unlikely(wr->send_flags & ~SEND_FLAGS_KNOWN))
		return qp_refuse(qp, EINVAL, "unknown send flags %#x",
				 wr->send_flags & ~SEND_FLAGS_KNOWN);
	if (unlikely((unsigned)wr->num_sge > sq->max_sge))
		return qp_refuse(qp, EINVAL, "a request has %d SGEs, but the queue allows %u",
				 wr->num_sge, sq->max_sge);
	if (wr->opcode == IBV_WR_RDMA_READ && unlikely(wr->num_sge > 1) &&
	    (unsigned)wr->num_sge > hca_limit(qp->hca, LIMIT_SGE_RD))
		return qp_refuse(qp, EINVAL, "an RDMA read has %d SGEs, but max_sge_rd is %u",
				 wr->num_sge, (unsigned)hca_limit(qp->hca, LIMIT_SGE_RD));
	if (unlikely(qp->type == IBV_QPT_UD && !route))
		return qp_refuse(qp, EINVAL, "a datagram has no address handle");
	if (unlikely(sq->tail - load_acquire(&sq->retired) >= sq->depth))
		return refuse_when_full(qp);
	return 0;
}

/* An atomic write carries its word in the request, whatever the limit on inline data. */
static bool is_one_word(const struct ibv_send_wr *wr)
{
	return wr->opcode == WR_ATOMIC_WRITE && wr->num_sge == 1 &&
	       wr->sg_list->length == sizeof(uint64_t);
}

static int write_data(const struct qp *qp, struct wqe *wqe, const struct ibv_send_wr *wr)
{
	uint64_t length = 0;

	for (const struct ibv_sge *sge = wr->sg_list, *end = sge + wr->num_sge; sge < end; sge++) {
		if (!wqe->is_inline)
			wqe->sge[sge - wr->sg_list] = *sge;
		else if (unlikely(length + sge->length > qp->sq.max_inline) && !is_one_word(wr))
			return qp_refuse(qp, EINVAL, "at most %u bytes can be inline",
					 qp->sq.max_inline);
		else if (sge->length)
			copy_bytes((char *)wqe->sge + length, (void *)(uintptr_t)sge->addr,
				   sge->length);
		length += sge->length;
	}
	wqe->num_sge = wr->num_sge;
	wqe->too_long = length > MESSAGE_MAX;
	wqe->request.length = length;
	return 0;
}

static void write_destination(struct request *request, const struct ibv_send_wr *wr,
			      const struct ibv_ah_attr *route)
{
	request->srqn = wr->qp_type.xrc.remote_srqn;
	if (route) {
		request->ah_tag = ah_tag(route);
		request->datagram.route = *route;
		request->datagram.qpn = wr->wr.ud.remote_qpn & QPN_MASK;
		request->datagram.qkey = wr->wr.ud.remote_qkey;
	} else if (request->traits & DOES_ATOMIC) {
		request->remote.address = wr->wr.atomic.remote_addr;
		request->remote.key = wr->wr.atomic.rkey;
		request->remote.compare_add = wr->wr.atomic.compare_add;
		request->remote.swap = wr->wr.atomic.swap;
	} else if (!(request->traits & DOES_SEND)) {
		request->remote.address = wr->wr.rdma.remote_addr;
		request->remote.key = wr->wr.rdma.rkey;
	}
}

void sq_begin(struct qp *qp)
{
	spin_lock(&qp->sq.lock);
}

int sq_add(struct qp *qp, const struct ibv_send_wr *wr, const struct ibv_ah_attr *route)
{
	int err = check_request(qp, wr, route);
	if (unlikely(err))
		return observe_refusal(qp, err);

	const struct operation *operation = &operations[wr->opcode];
	struct wqe *wqe = sq_wqe(&qp->sq, qp->sq.tail);

	wqe->wr_id = wr->wr_id;
	wqe->wc_opcode = operation->wc_opcode;
	wqe->signalled = qp->sq.signal_all || (wr->send_flags & IBV_SEND_SIGNALED);
	wqe->is_inline = (wr->send_flags & IBV_SEND_INLINE) && !(operation->traits & FETCHES);
	wqe->is_indirect = false;
	wqe->request.opcode = wr->opcode;
	wqe->request.traits = operation->traits |
			      (wr->send_flags & IBV_SEND_SOLICITED ? IS_SOLICITED : 0) |
			      (wr->send_flags & IBV_SEND_FENCE ? IS_FENCED : 0);
	wqe->request.offset = wqe->request.rest = 0;
	wqe->request.packets = 1; /* until it is checked, which one from the fast path is not */
	wqe->request.imm = operation->traits & (HAS_IMMEDIATE | INVALIDATES) ? wr->imm_data : 0;
	if (unlikely(operation->traits & IS_LOCAL)) {
		wqe->request.length = wqe->request.packets = 0;
		qp->sq.tail++;
		return 0;
	}
	write_destination(&wqe->request, wr, route);
	err = write_data(qp, wqe, wr);
	if (unlikely(err))
		return observe_refusal(qp, err);
	qp->sq.tail++;
	return 0;
}

int sq_add_bind(struct qp *qp, const struct ibv_send_wr *wr, const struct bind *bind)
{
	int err = sq_add(qp, wr, NULL);

	if (!err)
		sq_wqe(&qp->sq, qp->sq.tail - 1)->request.bind = *bind;
	return err;
}

void sq_end(struct qp *qp)
{
	observe(qp->hca, posted, qp);
	if (likely(!qp->sq.stalled) || qp_state(qp) != IBV_QPS_RTS)
		qp->hca->transport->run(qp);
	sq_leave(qp);
}

void sq_leave(struct qp *qp)
{
	spin_unlock(&qp->sq.lock);
	idle_reset();
}
