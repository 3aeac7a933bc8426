/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hca/completer.h"

#include <string.h>

void sq_report(struct qp *qp, uint64_t wr_id, enum ibv_wc_opcode opcode, uint32_t length,
	       enum ibv_wc_status status, uint32_t retire)
{
	cq_lock(qp->send_cq);

	struct local_cqe *entry = cq_push(qp->send_cq);
	if (likely(entry))
		*entry = (struct local_cqe){
			.wc = { .wr_id = wr_id,
				.status = status,
				.opcode = opcode,
				.byte_len = length,
				.qp_num = qp->qpn },
			.qp = qp,
			.retire = retire,
			.follows = likely(status == IBV_WC_SUCCESS) ? qp->sq.arrivals :
								      cq_arrivals(qp->send_cq),
			.is_send = true,
		};
	cq_unlock(qp->send_cq, status == IBV_WC_SUCCESS ? NEWS_PLAIN : NEWS_ERROR);
}

void sq_complete(struct qp *qp, enum ibv_wc_status status)
{
	const struct wqe *wqe = sq_wqe(&qp->sq, qp->sq.next++);

	if (unlikely(status != IBV_WC_SUCCESS))
		port_count_failed_send(hca_counted_port(qp->hca, qp->attr.port_num), status);
	if (wqe->signalled || unlikely(status != IBV_WC_SUCCESS))
		sq_report(qp, wqe->wr_id, wqe->wc_opcode, wqe->request.length, status, qp->sq.next);
}

bool sq_stop(struct qp *qp)
{
	struct sq *sq = &qp->sq;

	if (!qp->hca->transport->stop(qp))
		return false;
	memset(&sq->progress, 0, sizeof(sq->progress));
	sq->waiting_for = OUTCOME_DONE;
	sq->stalled = false;
	schedule_unstall(qp->hca, &sq->stall);
	return true;
}

static void flush_receive(struct qp *qp, uint32_t slot)
{
	struct local_cqe *entry = cq_push(qp->recv_cq);

	port_count_failed_receive(hca_counted_port(qp->hca, qp->attr.port_num),
				  IBV_WC_WR_FLUSH_ERR);
	if (entry)
		*entry = (struct local_cqe){
			.wc = { .wr_id = rq_wqe(&qp->rq->view, slot)->wr_id,
				.status = IBV_WC_WR_FLUSH_ERR,
				.opcode = IBV_WC_RECV,
				.qp_num = qp->qpn },
			.qp = qp,
		};
	rq_release(qp->rq, slot);
}

/* The CQ is locked. Unless @report, the receives only leave the queue. */
static bool flush_own_queue(struct qp *qp, bool report)
{
	struct rq *rq = &qp->own_rq;

	spin_lock(&rq->lock);
	bool any = report && rq->released != rq->posted;
	while (any && rq->released != rq->posted)
		flush_receive(qp, rq->released);
	spin_unlock(&rq->lock);
	qp->receives_flushed = true;
	return any;
}

/* Of an SRQ, only a receive that a sender had begun to fill is the QP's. */
static bool flush_taken(struct qp *qp, bool report)
{
	union recv_taken taken = { .word = qp->block->taken };

	if (taken.count == qp->receives_reaped)
		return false;
	if (report)
		flush_receive(qp, taken.slot);
	else
		rq_release(qp->rq, taken.slot);
	qp->receives_flushed = true;
	return report;
}

bool rq_close(struct qp *qp)
{
	struct peer *self = qp->hca->client.self;
	bool report = qp_state(qp) == IBV_QPS_ERR && !client_is_disassociated(&qp->hca->client);

	if (!cq_is_quiet(&qp->recv_cq->view, self) ||
	    (qp->srq && !srq_is_quiet(qp->rq->view.srq, self)) || !dma_qp_is_drained(self, qp->ref))
		return false;

	cq_lock(qp->recv_cq);
	cq_collect_locked(qp->recv_cq);
	qp->receives_closed = true;
	bool any = qp->srq ? flush_taken(qp, report) : flush_own_queue(qp, report);
	cq_unlock(qp->recv_cq, any ? NEWS_ERROR : NEWS_NONE);
	if (qp->srq && report)
		object_raise(&qp->object, IBV_EVENT_QP_LAST_WQE_REACHED);
	return true;
}

void rq_flush(struct qp *qp)
{
	cq_lock(qp->recv_cq);
	bool any = flush_own_queue(qp, !client_is_disassociated(&qp->hca->client));
	cq_unlock(qp->recv_cq, any ? NEWS_ERROR : NEWS_NONE);
}

bool qp_flush(struct qp *qp)
{
	if (!sq_stop(qp))
		return false;
	if (client_is_disassociated(&qp->hca->client))
		return true;
	while (qp->sq.next != qp->sq.tail)
		sq_complete(qp, IBV_WC_WR_FLUSH_ERR);
	return qp_state(qp) != IBV_QPS_ERR || qp->receives_closed || rq_close(qp);
}
