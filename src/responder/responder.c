/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "responder/responder.h"

#include <errno.h>

#include "memory/foreign.h"
#include "memory/split.h"
#include "memory/window.h"
#include "responder/placement.h"
#include "responder/receive.h"

#define WORD sizeof(uint64_t)

static unsigned counterpart_of(unsigned type)
{
	if (type == IBV_QPT_XRC_SEND)
		return IBV_QPT_XRC_RECV;
	return type == IBV_QPT_XRC_RECV ? IBV_QPT_XRC_SEND : type;
}

const char *responder_admit_path(const struct target *target, const struct origin *origin,
				 uint32_t port)
{
	const struct qpc *qpc = &target->qpc;
	struct port *at = &target->peer->local->subnet.ports[port];

	if (state_of(target->state_word) == IBV_QPS_ERR)
		return "the peer's QP is in ERR";
	if (!target_admits(target))
		return "the peer's QP has not reached RTR";
	if (qpc->type != counterpart_of(origin->type))
		return "the peer's QP is of another type";
	if (qpc->port != port)
		return "the peer's QP is on another port";
	if (!pkeys_match(origin->pkey, at->pkeys[qpc->pkey_index % PKEYS_PER_PORT])) {
		add_relaxed(&at->counters[COUNTER_PKEY_VIOLATIONS], 1);
		return "the two QPs' P_Keys do not match";
	}
	if (qpc->type != IBV_QPT_UD && !at->is_ethernet && qpc->dlid != origin->lid)
		return "the peer's QP is connected to another LID";
	if (is_reliable(qpc->type) && qpc->dest_qpn != origin->qpn)
		return "the peer's QP is connected to another QP";
	return NULL;
}

/* The caller has a DMA slot on the connection, which keeps its block from being reused. */
static inline void advance_psn(const struct arrival *arrival)
{
	store_relaxed(&arrival->connection->block->expected_psn, psn_after(arrival->request));
}

/* RC answers a bad request and goes into error; UC drops it (IBTA vol. 1, 9.9.3). */
static COLD enum outcome reject(const struct arrival *arrival, enum outcome outcome,
				const char *why)
{
	uint32_t event =
		outcome == OUTCOME_ACCESS_ERROR ? STATE_ACCESS_ERROR : STATE_INVALID_REQUEST;

	if (!target_is_current(arrival->connection) ||
	    (arrival->target->peer && !target_is_current(arrival->target)) ||
	    (is_reliable(arrival->origin->type) && !target_fail(arrival->connection, event)))
		return OUTCOME_STALE;
	if (outcome == OUTCOME_ACCESS_ERROR)
		arrival_count(arrival, HW_RESP_REMOTE_ACCESS_ERRORS);
	return answer(arrival, outcome, why);
}

/*
 * A write with immediate reports a bad rkey through its receive. With no receive it has to wait for
 * one, unless it has several packets: the first is refused before a receive is looked for.
 */
static COLD enum outcome reject_access(const struct arrival *arrival, enum key_fault fault)
{
	const struct request *request = arrival->request;
	const char *why = rkey_fault_text(fault);

	arrival->progress->key_fault = fault;
	store_relaxed(&arrival->connection->block->key_fault, fault);
	if (!(request->traits & HAS_IMMEDIATE) || !is_reliable(arrival->origin->type))
		return reject(arrival, OUTCOME_ACCESS_ERROR, why);
	arrival->progress->why = why;

	enum outcome outcome = receive_fail(arrival, IBV_WC_LOC_ACCESS_ERR);

	if (outcome == OUTCOME_NOT_READY && request->length > mtu_bytes(arrival->origin->mtu))
		return reject(arrival, OUTCOME_ACCESS_ERROR, why);
	return outcome;
}

/* The access that an RDMA read, an RDMA write or an atomic makes, as a whole. */
static inline struct access remote_access(const struct qpc *qpc, const struct request *request)
{
	struct access access = {
		.key = request->remote.key,
		.pd = qpc->pd,
		.qpn = qpc->qpn,
		.length = request->length,
		.iova = request->remote.address,
	};

	if (request->traits & DOES_WRITE) {
		access.op = ACCESS_WRITE;
		access.rights = IBV_ACCESS_REMOTE_WRITE;
		access.ordered = true;
	} else if (request->traits & DOES_READ) {
		access.op = ACCESS_READ;
		access.rights = IBV_ACCESS_REMOTE_READ;
	} else {
		access.op = request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? ACCESS_FETCH_ADD :
									     ACCESS_COMPARE_SWAP;
		access.rights = IBV_ACCESS_REMOTE_ATOMIC;
		access.compare_add = request->remote.compare_add;
		access.swap = request->remote.swap;
	}
	return access;
}

static NOINLINE enum outcome admit_one_sided(const struct arrival *arrival)
{
	const struct qpc *qpc = &arrival->connection->qpc;
	struct access access = remote_access(&arrival->target->qpc, arrival->request);
	struct grant grant;
	enum key_fault fault;

	access.length += arrival->request->rest;
	if (unlikely(!(qpc->access & access.rights)))
		return reject(arrival, OUTCOME_INVALID_REQUEST,
			      "the peer's qp_access_flags do not allow this operation");
	if (unlikely((arrival->request->traits & FETCHES) && !qpc->max_dest_rd_atomic))
		return reject(arrival, OUTCOME_INVALID_REQUEST,
			      "the peer's max_dest_rd_atomic is 0");
	if (unlikely(is_atomic(arrival->request) && access.iova % WORD))
		return reject(arrival, OUTCOME_INVALID_REQUEST,
			      "the address of an atomic operation is not a multiple of 8");
	/* A request for no bytes names no memory. */
	if (!access.length)
		return OUTCOME_DONE;
	if (unlikely(fault = key_check_shared(arrival->target->peer, &access, &grant, NULL)))
		return fault == KEY_UNDECIDED ?
			       answer(arrival, OUTCOME_BUSY, rkey_fault_text(fault)) :
			       reject_access(arrival, fault);
	if (unlikely(is_atomic(arrival->request) &&
		     (grant.region.address - grant.region.iova) % WORD))
		return reject(arrival, OUTCOME_INVALID_REQUEST,
			      "an atomic operation's zero-based MW is not aligned to 8 bytes");
	return OUTCOME_DONE;
}

static COLD enum outcome drop_bad_qkey(const struct arrival *arrival)
{
	const struct target *target = arrival->target;

	add_relaxed(&target->peer->local->subnet.ports[target->qpc.port]
			     .counters[COUNTER_QKEY_VIOLATIONS],
		    1);
	return answer(arrival, OUTCOME_DROPPED, "the Q_Key is not the peer's");
}

/* After a QP has been handed on, its old block may have taken the requests before this one. */
static COLD bool forgive_psn(const struct arrival *arrival)
{
	struct qp_block *block = arrival->connection->block;

	if (!atomic_exchange(&block->may_lag_in_psn, false))
		return false;
	store_relaxed(&block->expected_psn, arrival->request->psn);
	return true;
}

static inline enum outcome admit(const struct arrival *arrival)
{
	const struct request *request = arrival->request;
	struct target *target = arrival->connection;

	if (target->qpc.type == IBV_QPT_UD)
		return likely(request->datagram.qkey == target->qpc.qkey) ? OUTCOME_DONE :
									    drop_bad_qkey(arrival);
	if (target->qpc.type != IBV_QPT_UC &&
	    unlikely(request->psn != load_relaxed(&target->block->expected_psn)) &&
	    !forgive_psn(arrival))
		return answer(arrival, OUTCOME_DROPPED,
			      "the PSN is not the one that the peer expects");
	if (unlikely((target->state_word & (STATE_MASK | STATE_ESTABLISHED)) == IBV_QPS_RTR)) {
		target_change_state(target, target->state_word | STATE_ESTABLISHED);
		return OUTCOME_STALE;
	}
	if (unlikely(target->qpc.mtu != arrival->origin->mtu) &&
	    request->length > mtu_bytes(MIN(target->qpc.mtu, arrival->origin->mtu)))
		return reject(arrival, OUTCOME_INVALID_REQUEST, "the two QPs' path MTUs differ");
	/* Once all the bytes have landed, the target may have seen them and revoked the key. */
	if ((request->traits & DOES_SEND) ||
	    unlikely(request->length && arrival->progress->moved == request->length))
		return OUTCOME_DONE;
	return admit_one_sided(arrival);
}

/* What is left of the request, as far as one key goes. */
static struct access next_access(const struct arrival *arrival, const struct receive *receive)
{
	uint32_t done = arrival->progress->moved;

	if (arrival->request->traits & DOES_SEND) {
		struct sge_list list = { receive->sge, receive->count, arrival->target->qpc.rq.pd };

		return sge_access(&list, ACCESS_WRITE, done, UINT32_MAX);
	}

	struct access access = remote_access(&arrival->target->qpc, arrival->request);

	access.iova += done;
	access.length -= done;
	return access;
}

static COLD enum outcome answer_local_fault(const struct arrival *arrival)
{
	return answer(arrival, OUTCOME_LOCAL_FAULT, "the request's own buffer is not mapped");
}

static enum outcome relay(const struct arrival *arrival, const struct dma *dma,
			  const struct receive *receive)
{
	struct progress *progress = arrival->progress;
	struct access access = next_access(arrival, receive);
	int err = relay_submit(&progress->relayed, dma, &access, arrival->request->data,
			       progress->moved);

	if (err == COPY_BUSY)
		return answer(arrival, OUTCOME_BUSY, "all the peer's relay rings are in use");
	return err ? answer_local_fault(arrival) : OUTCOME_RELAYED;
}

/* The lender of a foreign key may have payloads waiting too. Returns 0 or an enum copy_error. */
static NOINLINE int catch_up_with_lender(struct dma dma, const struct access *access)
{
	if (foreign_forward(&dma, access))
		return 0;

	int err = placement_catch_up(dma.peer);

	peer_put(dma.peer);
	return err;
}

/* Moves the next part of the request, and returns what mr_copy() does. */
static int move_part(const struct arrival *arrival, const struct dma *dma,
		     const struct receive *receive)
{
	struct progress *progress = arrival->progress;
	struct access access = next_access(arrival, receive);
	const struct iovec *data = arrival->request->data;
	int err = unlikely(peer_is_sharer(dma->peer)) ? catch_up_with_lender(*dma, &access) : 0;

	if (unlikely(err))
		return err;
	/* On XRC another sender may take the receive over while a dead one's split goes on. */
	if (access.length < SPLIT_MIN || arrival->connection != arrival->target)
		return mr_copy(dma, &access, data, progress->moved);
	return split_copy(dma, &access, data, progress->moved, &progress->awaits_split);
}

/* Gives OUTCOME_OPERATION_ERROR, having changed no state, if the memory is not there. */
static enum outcome move_bytes(const struct arrival *arrival, const struct dma *dma,
			       const struct receive *receive)
{
	struct progress *progress = arrival->progress;
	int n = progress->faulted ? COPY_FAULT : 0;

	if (!arrival->request->length) /* Programs use an empty read to flush what came before. */
		return placement_catch_up(dma->peer) == COPY_BUSY ? OUTCOME_BUSY : OUTCOME_DONE;
	if (!n && progress->moved < arrival->request->length)
		n = placement_catch_up(dma->peer);
	while (n >= 0 && progress->moved < arrival->request->length) {
		n = move_part(arrival, dma, receive);
		progress->moved += MAX(n, 0);
	}
	if (likely(n >= 0))
		return OUTCOME_DONE;
	switch (n) {
	case COPY_RELAY:
		return relay(arrival, dma, receive);
	case COPY_BUSY:
		return answer(arrival, OUTCOME_BUSY, "another process is at work on that memory");
	case COPY_FAULT:
		return answer(arrival, OUTCOME_OPERATION_ERROR,
			      "the peer's receive buffer has no pages");
	case COPY_LOCAL_FAULT:
		return answer_local_fault(arrival);
	default: /* If a key was revoked meanwhile, admitting the request again will say so. */
		return OUTCOME_STALE;
	}
}

static NOINLINE enum outcome move(const struct arrival *arrival, const struct receive *receive)
{
	const struct target *target = arrival->target;
	struct dma dma = target_dma(target);

	if (unlikely(!dma_begin(&dma)))
		return answer(arrival, OUTCOME_BUSY, "too many requests are under way at the peer");

	enum outcome outcome =
		dma_is_allowed(&dma) ? move_bytes(arrival, &dma, receive) : OUTCOME_STALE;
	if (outcome == OUTCOME_DONE &&
	    (!(arrival->request->traits & TAKES_RECEIVE) || arrival->request->rest))
		advance_psn(arrival);
	dma_end(&dma);
	return outcome;
}

/* It can be repeated, as invalidating a free MW is no error. With no receive it does nothing. */
static NOINLINE enum outcome invalidate(const struct arrival *arrival)
{
	const struct target *target = arrival->target;
	struct invalidation invalidation = { .key = arrival->request->imm,
					     .pd = target->qpc.pd,
					     .qpn = target->qpc.qpn };
	enum outcome outcome = receive_reserve(arrival);

	if (outcome != OUTCOME_DONE)
		return outcome;
	if ((arrival->progress->why = invalidation_check(target->peer, &invalidation)))
		return receive_complete(arrival, IBV_WC_MW_BIND_ERR);
	/* After the check, so that we cannot undo a bind that the QP made after a reset. */
	if (!target_is_current(target))
		return OUTCOME_STALE;
	if (!invalidation_run(target->peer, &invalidation))
		return answer(arrival, OUTCOME_BUSY, "the MW is still being accessed");
	return OUTCOME_DONE;
}

enum outcome responder_run(const struct arrival *arrival)
{
	unsigned traits = arrival->request->traits;
	struct progress *progress = arrival->progress;
	struct receive receive;
	bool held = false;

	if (unlikely(progress->moved &&
		     progress->generation != arrival->connection->qpc.generation)) {
		if (progress->executed)
			return OUTCOME_DONE;
		progress->moved = arrival->request->offset;
	}
	progress->generation = arrival->connection->qpc.generation;

	enum outcome outcome = admit(arrival);
	if (unlikely(traits & INVALIDATES) && outcome == OUTCOME_DONE)
		outcome = invalidate(arrival);
	if (unlikely(outcome != OUTCOME_DONE))
		return outcome;
	if (traits & TAKES_RECEIVE) {
		outcome = receive_admit(arrival, &receive, &held);
		if (likely(!held))
			return outcome;
	}

	outcome = move(arrival, &receive);
	if (unlikely(outcome == OUTCOME_OPERATION_ERROR))
		return traits & DOES_SEND ? receive_complete(arrival, IBV_WC_LOC_PROT_ERR) :
					    reject_access(arrival, KEY_NO_PAGES);
	return outcome == OUTCOME_DONE && held && !arrival->request->rest ?
		       receive_complete(arrival, IBV_WC_SUCCESS) :
		       outcome;
}

static inline bool write_fast(const struct target *target, uint32_t psn,
			      const struct short_request *request)
{
	struct dma dma = target_dma(target);
	struct access access = { .op = ACCESS_WRITE,
				 .ordered = true,
				 .key = request->rkey,
				 .pd = target->qpc.pd,
				 .rights = IBV_ACCESS_REMOTE_WRITE,
				 .qpn = target->qpc.qpn,
				 .length = request->length,
				 .iova = request->address };

	if (!(target->qpc.access & access.rights) || placement_catch_up(target->peer) ||
	    !dma_claim(&dma))
		return false;

	bool is_done = mr_write_fast(&dma, &access, request->data);

	if (is_done)
		store_relaxed(&target->block->expected_psn, (psn + 1) & PSN_MASK);
	dma_end(&dma);
	return is_done;
}

bool responder_run_fast(struct target *target, const struct origin *origin, uint32_t psn,
			const struct short_request *request, uint32_t *deferred_end)
{
	if (unlikely(psn != load_relaxed(&target->block->expected_psn) ||
		     (target->state_word & (STATE_MASK | STATE_ESTABLISHED)) == IBV_QPS_RTR))
		return false;
	if (request->traits & DOES_SEND)
		return receive_fast(target, origin, psn, request);
	if (request->traits & HAS_IMMEDIATE)
		return receive_write_fast(target, origin, psn, request, deferred_end);
	return write_fast(target, psn, request);
}

bool responder_admits_plainly(const struct target *target, const struct origin *origin,
			      const struct request *request, struct access *access,
			      struct grant *grant)
{
	const struct qpc *qpc = &target->qpc;

	*access = remote_access(qpc, request);
	return (target->state_word & (STATE_MASK | STATE_ESTABLISHED)) != IBV_QPS_RTR &&
	       qpc->mtu == origin->mtu && (qpc->access & access->rights) &&
	       (access->op == ACCESS_WRITE || qpc->max_dest_rd_atomic) &&
	       !key_check(target->peer, access, grant);
}

int responder_open_srq_qp(struct target *srq_qp, const struct target *connection, uint32_t srqn)
{
	int err = 0;

	srqn &= QPN_MASK;
	if (!srq_qp->peer || srq_qp->qpc.qpn != srqn || !target_is_current(srq_qp)) {
		target_close(srq_qp);
		err = target_open(srq_qp, connection->peer->local, connection->peer->node, srqn);
	}
	if (!err && (srq_qp->qpc.type != QPT_XRC_SRQ || !target_admits(srq_qp) ||
		     srq_qp->qpc.xrcd != connection->qpc.xrcd))
		return -ESRCH;
	return err;
}

/* Makes arrival->target the SRQ that the request names. */
static enum outcome find_srq_qp(const struct arrival *arrival)
{
	const struct target *connection = arrival->connection;
	int err = responder_open_srq_qp(arrival->target, connection, arrival->request->srqn);

	if (!err)
		return OUTCOME_DONE;
	if (err == -EAGAIN)
		return OUTCOME_STALE;
	if (err != -ESRCH)
		return answer(arrival, OUTCOME_DROPPED, "the peer's SRQ cannot be mapped");
	if (arrival->progress->executed) {
		advance_psn(arrival);
		return OUTCOME_DROPPED; /* which the transport takes as done */
	}
	if (arrival->request->psn != load_relaxed(&connection->block->expected_psn))
		return answer(arrival, OUTCOME_DROPPED,
			      "the PSN is not the one that the peer expects");
	return reject(arrival, OUTCOME_INVALID_REQUEST,
		      "the peer's XRC domain has no SRQ of that number");
}

NOINLINE enum outcome responder_run_xrc(const struct arrival *arrival)
{
	const struct target *connection = arrival->connection;
	struct dma dma = target_dma(connection);

	/* The locks and slots that follow are the SRQ's. This one keeps the connection's block. */
	if (!dma_begin(&dma))
		return answer(arrival, OUTCOME_BUSY, "too many requests are under way at the peer");

	enum outcome outcome = dma_is_allowed(&dma) ? find_srq_qp(arrival) : OUTCOME_STALE;

	if (outcome == OUTCOME_DONE)
		outcome = responder_run(arrival);
	if (outcome == OUTCOME_DONE && unlikely(load_relaxed(&connection->block->may_lag_in_psn)))
		connection->block->may_lag_in_psn = false;
	dma_end(&dma);
	return outcome;
}

NOINLINE enum outcome responder_collect(const struct request *request, struct progress *progress)
{
	if (!relay_is_over(&progress->relayed))
		return OUTCOME_RELAYED;

	int n = relay_collect(&progress->relayed, request->data, progress->moved);

	if (n == COPY_LOCAL_FAULT)
		return answer_local_fault(&(struct arrival){ .progress = progress });
	progress->moved += MAX(n, 0);
	progress->faulted = n == COPY_FAULT;
	progress->executed =
		progress->moved == request->length && !(request->traits & TAKES_RECEIVE);
	return n == COPY_BUSY ? OUTCOME_BUSY : OUTCOME_DONE;
}
