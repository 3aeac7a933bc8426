/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What every transport needs in order to run a send queue: checking a WQE's own side, and acting on
 * what has come of it. The send queue is locked, and nothing here waits for a peer.
 *
 * Retries are measured in time, and not counted. A WQE fails once it has met the same answer for
 * as long as the QP's retries would have lasted. Until then anyone may try it as often as they
 * like, which lets an idle poll find a new receive sooner than a timer would.
 */
#ifndef SOFTIB_HCA_REQUESTER_H
#define SOFTIB_HCA_REQUESTER_H

#include "hca/qp.h"

/*
 * Carries out and completes a request without queueing it, if it is a struct short_request and the
 * queue is empty. Otherwise it returns false, having refused nothing. The caller then has to queue
 * the request, which may have been delivered already.
 */
bool requester_post_fast(struct qp *qp, const struct ibv_send_wr *wr);

/*
 * Checks the length and the lkeys of @wqe, and finishes its request. Call it before every try,
 * since a key may have been revoked in between. Unless that makes it .is_indirect, @data gets its
 * buffers, of which there are up to SGE_MAX.
 */
enum ibv_wc_status requester_check(struct qp *qp, struct wqe *wqe, struct iovec *data);

/*
 * Whether @wqe is to be sent although the check has given @status. An adapter looks at the lkey of
 * a read or an atomic only when the response comes.
 */
static inline bool requester_fails_late(const struct qp *qp, const struct wqe *wqe,
					enum ibv_wc_status status)
{
	return status == IBV_WC_LOC_PROT_ERR && (wqe->request.traits & FETCHES) &&
	       !hca_protocol(qp->hca)->read_sink_access;
}

/* The oldest WQE has failed that check. */
void requester_fail_check(struct qp *qp, enum ibv_wc_status status);
/* It has had its last try, with @outcome. */
void requester_fail(struct qp *qp, enum outcome outcome);

/* It has been tried. Completes it or schedules a retry, and returns whether to go on at once. */
bool requester_finish(struct qp *qp, enum outcome outcome);

/* It has succeeded, and has left nothing in sq.progress. */
void requester_succeed_plainly(struct qp *qp);

/* As requester_finish(), for one that IS_LOCAL, which this carries out first. */
bool requester_run_local(struct qp *qp);

/* For a QP in SQE or ERR: flushes it now, or schedules that. */
void requester_flush(struct qp *qp);

/* The position from which no WQE may start in @state. */
static inline uint32_t requester_end(const struct sq *sq, enum ibv_qp_state state)
{
	return unlikely(state == IBV_QPS_SQD) ? sq->drain_to : sq->tail - sq->held;
}

/* All WQEs up to there have completed. */
static inline void requester_note_empty(struct qp *qp, enum ibv_qp_state state)
{
	if (likely(state != IBV_QPS_SQD) || !qp->sq.draining)
		return;
	qp->sq.draining = false;
	if (qp->sq.report_drained)
		object_raise(&qp->object, IBV_EVENT_SQ_DRAINED);
}

/* Notes which receives the CQE of the oldest WQE is to follow. Call it just before that starts. */
static inline void requester_note_start(struct qp *qp)
{
	qp->sq.arrivals = cq_arrivals(qp->send_cq);
}

#endif
