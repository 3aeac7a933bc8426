/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hca/requester.h"

#include <string.h>

#include "base/clock.h"
#include "hca/completer.h"
#include "hca/explain.h"
#include "hca/failure.h"
#include "hca/migration.h"
#include "hca/mw.h"

#define RETRY_MIN (50 * USEC)
/* A wait is checked on ever less often, but at least this often. */
#define RETRY_MAX (50 * MSEC)
#define QKEY_CONTROLLED BIT(31)

/* How long @outcome may last, and through @period the time between two tries on hardware. */
static uint64_t patience(const struct qp *qp, enum outcome outcome, uint64_t *period)
{
	*period = RETRY_MIN;
	if (outcome == OUTCOME_NOT_READY) {
		*period = rnr_time(qp->sq.progress.rnr_timer);
		if (qp->attr.rnr_retry != RNR_RETRY_FOR_EVER)
			return qp->attr.rnr_retry * *period;
	} else if (outcome == OUTCOME_DROPPED) {
		*period = MSEC;
		if (qp->attr.timeout)
			return (qp->attr.retry_cnt + 1) * ack_time(qp->attr.timeout);
	}
	return NEVER;
}

/* Arranges the next try, unless the retries have run out. */
static COLD bool retry_later(struct qp *qp, enum outcome outcome)
{
	struct sq *sq = &qp->sq;
	uint64_t now = clock_now(), period, limit = patience(qp, outcome, &period);

	/* A moment's contention does not start the count of another wait again. */
	if (sq->waiting_for != outcome && (outcome != OUTCOME_BUSY || !sq->waiting_for)) {
		sq->waiting_for = outcome;
		sq->waiting_since = now;
	}
	uint64_t waited = now - sq->waiting_since;
	if (waited >= limit)
		return false;
	if (limit == NEVER && waited >= HANG_TIME && outcome == sq->waiting_for)
		explain_hang(qp, outcome);

	uint64_t delay = MIN(MAX(MAX(period, RETRY_MIN), waited / 8), RETRY_MAX);
	sq->stalled = true;
	schedule_stall(qp->hca, &sq->stall, now + MIN(delay, limit - waited), false);
	return true;
}

static COLD void fail_request(struct qp *qp, enum ibv_wc_status status, bool remote)
{
	explain_failure(qp, status);
	observe(qp->hca, failing, qp, status);
	/* First, so that whoever polls the error finds the state to match. */
	qp_fail(qp, remote || is_reliable(qp->type) ? IBV_QPS_ERR : IBV_QPS_SQE);
	sq_complete(qp, status);
}

static enum ibv_wc_status local_error(struct qp *qp, enum ibv_wc_status status, const char *why)
{
	qp->sq.progress.why = why;
	return status;
}

static uint32_t datagram_max(const struct qp *qp)
{
	return mtu_bytes(qp->hca->client.subnet.ports[hca_port(qp->hca, qp->attr.port_num)].mtu);
}

static COLD enum key_fault check_unusual_sge(struct qp *qp, struct wqe *wqe,
					     const struct ibv_sge *sge, uint32_t rights,
					     struct iovec *data)
{
	const struct peer *self = qp->hca->client.self;
	struct local_key *key = key_entry(&qp->hca->keys, sge->lkey);
	enum key_fault fault = key_check_sges(self, sge, 1, qp->pd->number, rights);

	if (fault)
		return fault;
	if (!key_is_own(self, sge->lkey, qp->pd->number) ||
	    !(key_access(key) & IBV_ACCESS_ON_DEMAND)) {
		wqe->is_indirect = true;
		return KEY_OK;
	}
	key_note_user(&key->sender, qp->qpn);
	if (!key_allows(key, key->key, sge, qp->pd->number, rights, REGION_DIVERTED))
		return KEY_UNKNOWN;
	data->iov_base = (void *)(uintptr_t)key_address(key, sge);
	return maps_allow(data->iov_base, sge->length, rights) ? KEY_OK : KEY_NO_PAGES;
}

static inline enum ibv_wc_status check_sges(struct qp *qp, struct wqe *wqe, struct iovec *data)
{
	uint32_t rights = 0;

	if (wqe->request.traits & FETCHES)
		rights = IBV_ACCESS_LOCAL_WRITE | hca_protocol(qp->hca)->read_sink_access;
	for (const struct ibv_sge *sge = wqe->sge; sge < wqe->sge + wqe->num_sge; sge++) {
		enum key_fault fault;

		if (!sge->length)
			continue;
		data->iov_len = sge->length;
		data->iov_base =
			key_use(&qp->hca->keys, sge, qp->pd->number, rights, qp->qpn, false);
		if (unlikely(!data->iov_base) &&
		    (fault = check_unusual_sge(qp, wqe, sge, rights, data)))
			return local_error(qp, IBV_WC_LOC_PROT_ERR, lkey_fault_text(fault));
		data++;
	}
	return IBV_WC_SUCCESS;
}

static inline void finish_request(const struct qp *qp, struct request *request)
{
	request->data = NULL;
	request->psn = qp->sq.psn;
	request->packets = 1;
	if (qp->type != IBV_QPT_UD && request->length)
		request->packets += (request->length - 1) >> (7 + qp->attr.path_mtu);
	if (qp->type == IBV_QPT_UD && (request->datagram.qkey & QKEY_CONTROLLED))
		request->datagram.qkey = qp->attr.qkey;
}

enum ibv_wc_status requester_check(struct qp *qp, struct wqe *wqe, struct iovec *data)
{
	struct request *request = &wqe->request;

	if (unlikely(wqe->too_long))
		return local_error(qp, IBV_WC_LOC_LEN_ERR, "a message has at most 2 GiB");
	if (qp->type == IBV_QPT_UD && unlikely(request->length > datagram_max(qp)))
		return local_error(qp, IBV_WC_LOC_LEN_ERR,
				   "the datagram is longer than the port's MTU");
	if (unlikely(is_atomic(request) && request->length != sizeof(uint64_t)))
		return local_error(qp, IBV_WC_LOC_LEN_ERR, "an atomic operation has 8 bytes");
	finish_request(qp, request);
	if (!wqe->is_inline)
		return check_sges(qp, wqe, data);
	*data = (struct iovec){ wqe->sge, request->length };
	return IBV_WC_SUCCESS;
}

COLD void requester_fail_check(struct qp *qp, enum ibv_wc_status status)
{
	fail_request(qp, status, false);
}

void requester_succeed_plainly(struct qp *qp)
{
	struct sq *sq = &qp->sq;

	sq->psn = (sq->psn + sq_wqe(sq, sq->next)->request.packets) & PSN_MASK;
	sq_complete(qp, IBV_WC_SUCCESS);
}

static inline void succeed(struct qp *qp)
{
	memset(&qp->sq.progress, 0, sizeof(qp->sq.progress));
	qp->sq.waiting_for = OUTCOME_DONE;
	requester_succeed_plainly(qp);
}

/* Returns whether to go on at once. */
static bool await_relay(struct qp *qp)
{
	const struct progress *progress = &qp->sq.progress;
	const struct relayed *bounced = &progress->bounce.copy.relayed;

	qp->sq.stalled = true;
	qp->sq.waiting_for = OUTCOME_DONE;
	schedule_stall(qp->hca, &qp->sq.stall, NEVER, true);
	/* The owner may have rung before we were on the list, or we may have put off a flush. */
	return relay_is_over(bounced->peer ? bounced : &progress->relayed) ||
	       qp_state(qp) == IBV_QPS_ERR;
}

COLD void requester_fail(struct qp *qp, enum outcome outcome)
{
	static const uint8_t statuses[OUTCOMES] = {
		[OUTCOME_DROPPED] = IBV_WC_RETRY_EXC_ERR,
		[OUTCOME_NOT_READY] = IBV_WC_RNR_RETRY_EXC_ERR,
		[OUTCOME_INVALID_REQUEST] = IBV_WC_REM_INV_REQ_ERR,
		[OUTCOME_ACCESS_ERROR] = IBV_WC_REM_ACCESS_ERR,
		[OUTCOME_OPERATION_ERROR] = IBV_WC_REM_OP_ERR,
		[OUTCOME_LOCAL_FAULT] = IBV_WC_LOC_PROT_ERR,
		[OUTCOME_BIND_ERROR] = IBV_WC_MW_BIND_ERR,
	};

	fail_request(qp, statuses[outcome], outcome < OUTCOME_LOCAL_FAULT);
}

/* Deals with any outcome but DONE. Returns false if the WQE has to wait. */
static NOINLINE bool meet_setback(struct qp *qp, enum outcome outcome)
{
	if (!is_reliable(qp->type) && outcome < OUTCOME_BUSY) {
		explain_loss(qp, outcome);
		succeed(qp); /* The unreliable services hear no answer. */
		return true;
	}
	if (outcome == OUTCOME_RELAYED)
		return await_relay(qp);
	if ((outcome <= OUTCOME_NOT_READY || outcome == OUTCOME_BUSY) && retry_later(qp, outcome))
		return false;
	if (outcome != OUTCOME_DROPPED || !migration_start(qp))
		requester_fail(qp, outcome);
	return true;
}

bool requester_finish(struct qp *qp, enum outcome outcome)
{
	if (unlikely(outcome != OUTCOME_DONE))
		return meet_setback(qp, outcome);
	succeed(qp);
	return true;
}

NOINLINE bool requester_run_local(struct qp *qp)
{
	const struct request *request = &sq_wqe(&qp->sq, qp->sq.next)->request;

	requester_note_start(qp);
	if (request->traits & IS_LOST)
		return requester_finish(qp, OUTCOME_DONE);
	return requester_finish(qp, mw_execute(qp, request, &qp->sq.progress.why));
}

COLD void requester_flush(struct qp *qp)
{
	if (qp_flush(qp))
		return;
	qp->sq.stalled = true;
	schedule_stall(qp->hca, &qp->sq.stall, clock_now() + RETRY_MIN, false);
}

static inline bool is_short(const struct qp *qp, const struct ibv_send_wr *wr)
{
	const struct sq *sq = &qp->sq;

	return sq->has_fast_path && wr->opcode <= IBV_WR_SEND_WITH_IMM &&
	       (wr->num_sge == 1 || (wr->num_sge == SHORT_SGES && sq->max_sge >= SHORT_SGES)) &&
	       !(wr->send_flags & ~(IBV_SEND_SIGNALED | IBV_SEND_INLINE | IBV_SEND_SOLICITED)) &&
	       sq->next == sq->tail && sq->tail - load_acquire(&sq->retired) < sq->depth &&
	       qp_state(qp) == IBV_QPS_RTS;
}

static inline bool find_short_piece(struct qp *qp, const struct ibv_send_wr *wr, unsigned i,
				    struct short_request *request)
{
	const struct ibv_sge *sge = &wr->sg_list[i];
	void *at = wr->send_flags & IBV_SEND_INLINE ?
			   (void *)(uintptr_t)sge->addr :
			   key_use(&qp->hca->keys, sge, qp->pd->number, 0, qp->qpn, false);

	request->data[i] = (struct iovec){ at, sge->length };
	request->length += sge->length;
	return at;
}

/* All that a plain send of one SGE does not need. */
static inline bool describe_the_rest(struct qp *qp, const struct ibv_send_wr *wr,
				     struct short_request *request)
{
	static const uint8_t traits[] = {
		[IBV_WR_RDMA_WRITE] = DOES_WRITE,
		[IBV_WR_RDMA_WRITE_WITH_IMM] = DOES_WRITE | HAS_IMMEDIATE,
		[IBV_WR_SEND] = DOES_SEND,
		[IBV_WR_SEND_WITH_IMM] = DOES_SEND | HAS_IMMEDIATE,
	};

	request->traits =
		traits[wr->opcode] | (wr->send_flags & IBV_SEND_SOLICITED ? IS_SOLICITED : 0);
	request->imm = request->traits & HAS_IMMEDIATE ? wr->imm_data : 0;
	request->address = wr->wr.rdma.remote_addr;
	request->rkey = wr->wr.rdma.rkey;
	request->data[1] = (struct iovec){ 0 };
	return wr->num_sge == 1 || find_short_piece(qp, wr, 1, request);
}

static inline bool describe_short(struct qp *qp, const struct ibv_send_wr *wr,
				  struct short_request *request)
{
	bool is_plain = wr->opcode == IBV_WR_SEND && wr->num_sge == 1 &&
			!(wr->send_flags & IBV_SEND_SOLICITED);

	request->traits = DOES_SEND;
	request->is_signalled = qp->sq.signal_all || (wr->send_flags & IBV_SEND_SIGNALED);
	request->length = 0;
	return find_short_piece(qp, wr, 0, request) &&
	       (likely(is_plain) || describe_the_rest(qp, wr, request)) &&
	       (!(wr->send_flags & IBV_SEND_INLINE) || request->length <= qp->sq.max_inline);
}

bool requester_post_fast(struct qp *qp, const struct ibv_send_wr *wr)
{
	struct sq *sq = &qp->sq;
	struct iovec data[SHORT_SGES];
	struct short_request request;

	request.data = data;
	if (!is_short(qp, wr) || !describe_short(qp, wr, &request))
		return false;
	if (request.is_signalled)
		requester_note_start(qp);
	if (!qp->hca->transport->run_fast(qp, &request))
		return false;
	sq->psn = (sq->psn + 1) & PSN_MASK;
	sq->next = ++sq->tail;
	if (request.is_signalled)
		sq_report(qp, wr->wr_id,
			  request.traits & DOES_SEND ? IBV_WC_SEND : IBV_WC_RDMA_WRITE,
			  request.length, IBV_WC_SUCCESS, sq->next);
	return true;
}
