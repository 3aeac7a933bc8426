/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "responder/receive.h"

#include "base/iov.h"
#include "memory/key_check.h"
#include "responder/placement.h"

/* How far ahead cache lines are asked for, so that a stream of sends does not wait for them. */
#define ENTRIES_AHEAD 8
#define CREDITS_AHEAD 16

/* One hold of the CQ's lock, and what is to be done after it. */
struct hold {
	const struct arrival *arrival; /* not set on the fast path */
	struct target *target, *connection;
	uint32_t psn, next_psn; /* that the connection expects before and after the request */
	struct client *local;
	struct lock_hold lock;
	bool signal, alert_srq, alert_cq;
	bool is_final; /* its result stands, even if the lock has been lost since */
	bool has_advanced; /* it has raised the expected PSN */
	union recv_credit
		credit; /* of the receive in hand; its room is 0 if it was taken earlier */
};

static inline enum outcome hold_lock(struct hold *hold, struct target *target,
				     struct target *connection, uint32_t psn, uint32_t next_psn)
{
	/* One by one, since zeroing the whole of it costs a tenth of a short send. */
	hold->target = target;
	hold->connection = connection;
	hold->psn = psn;
	hold->next_psn = next_psn;
	hold->local = target->peer->local;
	hold->signal = hold->alert_srq = hold->alert_cq = false;
	hold->is_final = hold->has_advanced = false;
	hold->credit.word = 0;
	if (unlikely(!lock_take(target->peer, &target->cq.block->lock, LOCK_FOR_STORES,
				&hold->lock)))
		return OUTCOME_BUSY;
	/* Until this has held, the lock may be all that is left of the queue that we knew. */
	if (unlikely(!target_is_current(target))) {
		lock_release(&hold->lock);
		return OUTCOME_STALE;
	}
	if (unlikely(hold->lock.is_dirty)) {
		struct lock_hold copy = hold->lock; /* see guard_after_restart() */

		hold->signal = cq_repair(&target->cq, target->peer, &copy);
		hold->lock = copy;
	}
	return OUTCOME_DONE;
}

static inline enum outcome hold_begin(struct hold *hold, const struct arrival *arrival)
{
	const struct request *request = arrival->request;
	enum outcome outcome = hold_lock(hold, arrival->target, arrival->connection, request->psn,
					 psn_after(request));

	hold->arrival = arrival;
	return outcome == OUTCOME_BUSY ? answer(arrival, outcome, "another sender holds the CQ") :
					 outcome;
}

/* Makes the connection expect @psn again. Only a DMA slot keeps its block from being reused. */
static COLD void take_back_psn(const struct target *connection, uint32_t psn)
{
	struct dma dma = target_dma(connection);

	for (unsigned steps = 0; !dma_begin(&dma);)
		backoff(&steps);
	if (dma_is_allowed(&dma))
		store_relaxed(&connection->block->expected_psn, psn);
	dma_end(&dma);
}

/* Returns @outcome; or OUTCOME_BUSY, if the lock was lost before the request took effect. */
static inline enum outcome hold_end(struct hold *hold, enum outcome outcome)
{
	const struct target *target = hold->target;

	if (unlikely(!lock_release(&hold->lock))) {
		hold->alert_cq = true; /* so that somebody makes the repairs */
		if (!hold->is_final && hold->has_advanced)
			take_back_psn(hold->connection, hold->psn);
		if (!hold->is_final)
			outcome = OUTCOME_BUSY;
	}
	if (hold->signal)
		cq_signal(&target->cq, hold->local);
	if (unlikely(hold->alert_srq))
		peer_alert(target->peer, target->qpc.rq.srq);
	if (unlikely(hold->alert_cq))
		peer_alert(target->peer, target->cq.ref);
	return outcome;
}

/* Takes the credit at @position. Storing .taken is what commits that. */
static inline enum outcome take_credit(struct hold *hold, struct guard *guard, uint32_t position,
				       uint16_t count)
{
	const struct target *target = hold->target;

	if (unlikely(!rq_credit(&target->rq, position, &hold->credit)))
		return OUTCOME_NOT_READY;
	if (position % CREDITS_PER_LINE == 0)
		__builtin_prefetch(
			&target->rq.credits[(position + CREDITS_AHEAD) & target->rq.credit_mask]);

	union recv_taken taken = { .next = position + 1,
				   .count = count + 1,
				   .slot = hold->credit.slot };

	if (unlikely(load_relaxed(&target->block->reserved_by)))
		guarded_store(&target->block->reserved_by, 0, guard);
	return likely(guarded_store(&target->block->taken, taken.word, guard)) ? OUTCOME_DONE :
										 OUTCOME_BUSY;
}

static bool limit_is_reached(const struct rq_view *rq)
{
	uint32_t limit = load_relaxed(&rq->srq->limit);
	union recv_credit credit;

	return limit && limit != SRQ_LIMIT_REACHED &&
	       !rq_credit(rq, rq->srq->taken + limit - 1, &credit) &&
	       atomic_compare_exchange_strong(&rq->srq->limit, &limit, SRQ_LIMIT_REACHED);
}

static enum outcome take_shared_locked(struct hold *hold, struct guard *guard,
				       union recv_taken taken)
{
	const struct target *target = hold->target;
	struct srq_block *srq = target->rq.srq;

	/* A sender that has lost the CQ's lock may have kept this one a little longer. */
	if (unlikely(!guard_holds(&hold->lock.guard) || target->block->taken != taken.word))
		return OUTCOME_BUSY;
	guarded_store(&srq->taker, target->ref, guard);

	enum outcome outcome = take_credit(hold, guard, srq->taken, taken.count);

	if (likely(outcome == OUTCOME_DONE)) {
		guarded_store(&srq->taken, srq->taken + 1, guard);
		hold->alert_srq = limit_is_reached(&target->rq);
	} else {
		/* The sender that reached the limit may be stopped, and not have said so. */
		hold->alert_srq = load_relaxed(&srq->limit) == SRQ_LIMIT_REACHED;
	}
	guarded_store(&srq->taker, 0, guard);
	return outcome;
}

static enum outcome take_shared(struct hold *hold, union recv_taken taken)
{
	const struct target *target = hold->target;
	struct srq_block *srq = target->rq.srq;
	struct lock_hold lock;

	if (unlikely(!lock_take(target->peer, &srq->lock, LOCK_FOR_STORES, &lock)))
		return OUTCOME_BUSY;
	if (unlikely(lock.is_dirty))
		srq_repair(srq, target->peer, &lock);

	enum outcome outcome = take_shared_locked(hold, &lock.guard, taken);

	return likely(lock_release(&lock)) || outcome == OUTCOME_DONE ? outcome : OUTCOME_BUSY;
}

/*
 * Takes a receive away from a sender that is stopped while it fills it. Raising the version by two
 * keeps the QP context in force but ends that sender's DMA. It starts again when it continues.
 */
static enum outcome take_over_reservation(struct hold *hold, uint32_t client)
{
	struct target *target = hold->target;
	uint32_t state_word = target->state_word;

	if (!client_seems_stopped(hold->local, client) ||
	    !atomic_compare_exchange_strong(&target->block->state_word, &state_word,
					    state_word + 2 * STATE_VERSION) ||
	    !dma_qp_is_drained(target->peer, target->ref))
		return answer(hold->arrival, OUTCOME_BUSY, "another sender is filling the receive");
	guarded_store(&target->block->reserved_by, 0, &hold->lock.guard);
	return OUTCOME_STALE;
}

/* Goes on with the receive that the QP took earlier, unless another sender is filling it. */
static COLD enum outcome resume(struct hold *hold, union recv_taken taken)
{
	uint64_t reserved_by = hold->target->block->reserved_by;

	if (reserved_by != reservation_word(hold->local, hold->arrival->origin->qpn)) {
		if (reserved_by && !client_is_gone(hold->local, reserved_by >> 32))
			return take_over_reservation(hold, reserved_by >> 32);
		hold->arrival->progress->moved = hold->arrival->request->offset;
	}
	hold->credit = (union recv_credit){ .slot = taken.slot };
	return OUTCOME_DONE;
}

static inline enum outcome take_new(struct hold *hold, union recv_taken taken)
{
	return hold->target->rq.srq ? take_shared(hold, taken) :
				      take_credit(hold, &hold->lock.guard, taken.next, taken.count);
}

static inline enum outcome take_receive(struct hold *hold)
{
	const struct target *target = hold->target;
	union recv_taken taken = { .word = load_relaxed(&target->block->taken) };

	if (unlikely(taken.count != target->block->done))
		return resume(hold, taken);
	hold->arrival->progress->moved = hold->arrival->request->offset;

	enum outcome outcome = take_new(hold, taken);

	if (likely(outcome == OUTCOME_DONE))
		return outcome;
	hold->arrival->progress->rnr_timer = hold->connection->qpc.min_rnr_timer;
	/* Once for a WQE, since the direct wire tries again at every poll. */
	if (outcome == OUTCOME_NOT_READY && !hold->arrival->progress->found_no_receive) {
		hold->arrival->progress->found_no_receive = true;
		arrival_count(hold->arrival, HW_OUT_OF_BUFFER);
	}
	return answer(hold->arrival, outcome,
		      outcome == OUTCOME_NOT_READY ? "the peer has posted no receive" :
						     "another sender holds the receive queue");
}

static uint32_t bytes_skipped(const struct arrival *arrival)
{
	return arrival->origin->type == IBV_QPT_UD && !arrival->origin->has_grh ? GRH_SIZE : 0;
}

/* Reads the receive WQE, and checks as much of it as the send needs. */
static NOINLINE enum ibv_wc_status read_receive(const struct hold *hold, struct receive *receive)
{
	const struct target *target = hold->target;

	receive->count = rq_slice(&target->rq, hold->credit.slot, bytes_skipped(hold->arrival),
				  hold->arrival->request->length, receive->sge);
	if (receive->count < 0) {
		hold->arrival->progress->why = "the peer's receive buffer is too short";
		return IBV_WC_LOC_LEN_ERR;
	}
	for (const struct ibv_sge *sge = receive->sge; sge < receive->sge + receive->count; sge++) {
		if (key_check_sges(target->peer, sge, 1, target->qpc.rq.pd,
				   IBV_ACCESS_LOCAL_WRITE)) {
			hold->arrival->progress->why = "the peer's receive has a bad lkey";
			return IBV_WC_LOC_PROT_ERR;
		}
	}
	return IBV_WC_SUCCESS;
}

/* The receiver's poll can place a payload only in that process's own memory. */
static bool is_own_memory(const struct target *target, const struct receive *receive)
{
	for (const struct ibv_sge *sge = receive->sge; sge < receive->sge + receive->count; sge++)
		if (!key_is_own(target->peer, sge->lkey, target->qpc.rq.pd))
			return false;
	return true;
}

static inline bool credit_covers(const struct hold *hold, uint32_t length)
{
	return length <= hold->credit.room &&
	       hold->credit.epoch == (uint16_t)hold->target->peer->head->recv_epoch;
}

static inline bool credit_suffices(const struct hold *hold)
{
	return credit_covers(hold, hold->arrival->request->length + bytes_skipped(hold->arrival));
}

/* An error changes the QP's state, which a loss of the lock could not take back. */
static bool commit_to_error(struct hold *hold)
{
	return guard_make_irrevocable(&hold->lock.guard);
}

static COLD enum outcome overrun(struct hold *hold)
{
	if (!commit_to_error(hold))
		return OUTCOME_BUSY;
	hold->target->cq.block->overrun = true;
	hold->alert_cq = true;
	if (!target_fail(hold->connection, STATE_FATAL))
		return OUTCOME_STALE;
	return answer(hold->arrival, OUTCOME_OPERATION_ERROR, "the peer's CQ is full");
}

/* The CQE of a request on a connection that has succeeded. */
static inline struct cqe_fields describe_success(const struct hold *hold,
						 const struct origin *origin, unsigned traits,
						 uint32_t length, uint32_t imm)
{
	return (struct cqe_fields){ .qpn = hold->target->qpc.qpn,
				    .length = length,
				    .imm = imm,
				    .flags = (traits & HAS_IMMEDIATE ? CQE_IMM : 0) |
					     (traits & INVALIDATES ? CQE_INVALIDATED : 0) |
					     (traits & DOES_WRITE ? CQE_WRITE : 0) |
					     (traits & IS_SOLICITED ? CQE_SOLICITED : 0),
				    .source = (uint32_t)origin->sl << 24 | origin->qpn,
				    .slot = hold->credit.slot,
				    .slid = origin->lid,
				    .generation = hold->target->qpc.generation,
				    .path_bits = origin->dlid_path_bits };
}

static inline struct cqe_fields describe(const struct hold *hold, enum ibv_wc_status status)
{
	const struct request *request = hold->arrival->request;
	const struct origin *origin = hold->arrival->origin;
	struct cqe_fields entry =
		describe_success(hold, origin, request->traits, request->length, request->imm);

	if (unlikely(hold->connection != hold->target))
		entry.source = (entry.source & ~QPN_MASK) | hold->connection->qpc.qpn;
	entry.status = status;
	entry.flags |=
		(origin->has_grh ? CQE_GRH : 0) | (bytes_skipped(hold->arrival) ? CQE_SKIP_GRH : 0);
	return entry;
}

static inline void publish(struct hold *hold, struct cqe *cqe, const struct cqe_fields *entry,
			   const struct cqe_header *header)
{
	const struct target *target = hold->target;
	struct guard *guard = &hold->lock.guard;
	bool is_error = entry->status != IBV_WC_SUCCESS;

	if (likely(!is_error))
		hold->has_advanced = guarded_store(&hold->connection->block->expected_psn,
						   hold->next_psn, guard);
	leaves_process(hold->local);
	hold->is_final = cq_publish(&target->cq, guard, cqe, header, target->ref);
	if (unlikely(!hold->is_final))
		return;
	hold->signal |= cq_finish(&target->cq, guard, target->peer, target->block,
				  is_error || (entry->flags & CQE_SOLICITED));
	prefetch_for_write(
		&target->cq.ring[(cqe - target->cq.ring + ENTRIES_AHEAD) & (target->cq.size - 1)]);
}

static NOINLINE enum outcome finish(struct hold *hold, enum ibv_wc_status status)
{
	struct cqe *cqe = cq_next_entry(&hold->target->cq, &hold->lock.guard);

	if (unlikely(!cqe))
		return overrun(hold);
	/* The state first, so that whoever polls the error finds it to match. */
	if (unlikely(status != IBV_WC_SUCCESS) &&
	    (!commit_to_error(hold) || !target_fail(hold->connection, 0)))
		return OUTCOME_STALE;

	struct cqe_fields entry = describe(hold, status);
	struct cqe_header header = cq_header(&hold->target->cq, &entry);

	publish(hold, cqe, &entry, &header);
	if (likely(status == IBV_WC_SUCCESS))
		return OUTCOME_DONE;
	if (status == IBV_WC_MW_BIND_ERR || status == IBV_WC_LOC_ACCESS_ERR)
		return OUTCOME_ACCESS_ERROR;
	return status == IBV_WC_LOC_LEN_ERR ? OUTCOME_INVALID_REQUEST : OUTCOME_OPERATION_ERROR;
}

static inline enum step stage(char *to, const struct iovec *data, uint32_t length,
			      struct guard *guard)
{
	if (likely(length == data->iov_len && length <= CQ_PAYLOAD_MAX))
		return guarded_copy(to, data->iov_base, length, guard);
	if (likely(length <= CQ_PAYLOAD_MAX))
		return payload_stage(data, 0, to, length, true, guard);

	struct guard copy = *guard; /* see guard_after_restart() */
	enum step step = payload_stream(to, data, 0, length, &copy);

	*guard = copy;
	return step;
}

/*
 * Completes a receive with @length bytes alongside. Returns false if there is no room for that,
 * or if the payload cannot be read.
 */
static inline bool complete_with_payload(struct hold *hold, struct cqe_fields entry,
					 const struct iovec *data, uint32_t length)
{
	const struct cq_view *cq = &hold->target->cq;
	struct guard *guard = &hold->lock.guard;
	struct cqe *cqe = cq_next_entry(cq, guard);
	bool is_inline = length <= (cq->stamped ? CQE_STAMP_AT : sizeof(cqe->data));

	if (unlikely(!cqe))
		return false;
	entry.flags |= is_inline ? CQE_INLINE : CQE_IN_RING;

	char *to = is_inline ? cqe->data : cq_take_payload(cq, guard, length);
	struct cqe_header header = cq_header(cq, &entry);

	if (unlikely(!to || stage(to, data, length, guard) != STEP_DONE))
		return false;
	publish(hold, cqe, &entry, &header);
	return true;
}

/* Whether the payload of a short send may wait in the CQ. */
static inline bool may_defer(struct hold *hold)
{
	const struct target *target = hold->target;

	if (likely(target->cq.block->is_busy_polled))
		return true;
	if (!placement_leave_to_owner(target->peer, target->cq.ref))
		return false;
	hold->alert_cq = true;
	return true;
}

/*
 * The rkey is checked again under the lock, which ibv_dereg_mr() waits for. An MR whose pages may
 * be missing is left out, since the requester would not learn of that.
 */
static inline bool may_defer_write(const struct target *target, const struct write_address *to,
				   uint32_t length)
{
	struct access access = { .key = to->rkey,
				 .pd = to->pd,
				 .rights = IBV_ACCESS_REMOTE_WRITE,
				 .length = length,
				 .iova = to->iova };
	struct grant grant;

	return target->cq.block->is_busy_polled && length - 1 < CQ_PAYLOAD_MAX - sizeof(*to) &&
	       !key_check(target->peer, &access, &grant) &&
	       !(grant.region.access & IBV_ACCESS_ON_DEMAND) && !grant.region.backing;
}

static inline bool defer_write(struct hold *hold)
{
	const struct request *request = hold->arrival->request;
	struct progress *progress = hold->arrival->progress;
	const struct target *target = hold->target;
	struct write_address to = { request->remote.address, request->remote.key, target->qpc.pd };
	struct iovec data[SGE_MAX + 2];

	if (!hold->arrival->origin->awaits_placement || progress->moved ||
	    !may_defer_write(target, &to, request->length))
		return false;
	data[0] = (struct iovec){ &to, sizeof(to) };
	iov_slice(request->data, 0, request->length, data + 1);
	progress->deferred_end = load_relaxed(&target->cq.block->tail) + 1;
	if (!complete_with_payload(hold, describe(hold, IBV_WC_SUCCESS), data,
				   sizeof(to) + request->length))
		return false;
	progress->is_deferred = hold->is_final;
	return true;
}

/*
 * Whether a send that is not short should travel with its CQE all the same. Its copy holds the CQ's
 * lock, so it does only if the last CQE was this QP's too.
 */
static NOINLINE bool is_worth_streaming(struct hold *hold, const struct receive *receive)
{
	const struct arrival *arrival = hold->arrival;
	const struct target *target = hold->target;
	const struct ibv_sge *sge = receive->sge;
	struct access access = { .key = sge->lkey, .pd = target->qpc.rq.pd, .iova = sge->addr };
	struct grant grant;

	return arrival->origin->awaits_placement && !arrival->progress->moved &&
	       arrival->request->length <= MIN(CQ_STREAMED_MAX, target->cq.payload_size / 4) &&
	       target->cq.block->filling == target->ref && target->peer != hold->local->self &&
	       target->cq.block->is_busy_polled && !key_check(target->peer, &access, &grant) &&
	       !grant.region.backing;
}

/* Keeps other senders away from the receive in hand until it is complete. */
static void reserve(struct hold *hold)
{
	guarded_store(&hold->target->block->reserved_by,
		      reservation_word(hold->local, hold->arrival->origin->qpn), &hold->lock.guard);
}

static inline enum outcome admit_held(struct hold *hold, struct receive *receive, bool *held)
{
	const struct request *request = hold->arrival->request;
	enum ibv_wc_status status = IBV_WC_SUCCESS;

	if (request->traits & DOES_SEND) {
		bool portable = request->length && request->length <= CQ_PAYLOAD_MAX &&
				!(hold->arrival->progress->moved | request->rest) &&
				may_defer(hold);
		bool vouched_for = credit_suffices(hold);

		if (likely(portable && vouched_for &&
			   complete_with_payload(hold, describe(hold, IBV_WC_SUCCESS),
						 request->data, request->length)))
			return OUTCOME_DONE;
		status = read_receive(hold, receive);
		if (status == IBV_WC_SUCCESS &&
		    (request->length > CQ_PAYLOAD_MAX ? is_worth_streaming(hold, receive) :
							portable && !vouched_for) &&
		    is_own_memory(hold->target, receive) &&
		    complete_with_payload(hold, describe(hold, IBV_WC_SUCCESS), request->data,
					  request->length))
			return OUTCOME_DONE;
	} else if (defer_write(hold)) {
		return OUTCOME_DONE;
	}
	if (status != IBV_WC_SUCCESS ||
	    (hold->arrival->progress->moved == request->length && !request->rest))
		return finish(hold, status);
	reserve(hold);
	*held = true;
	return OUTCOME_DONE;
}

enum outcome receive_admit(const struct arrival *arrival, struct receive *receive, bool *held)
{
	struct hold hold;
	enum outcome outcome = hold_begin(&hold, arrival);

	*held = false;
	if (unlikely(outcome != OUTCOME_DONE))
		return outcome;
	outcome = take_receive(&hold);
	if (likely(outcome == OUTCOME_DONE))
		outcome = admit_held(&hold, receive, held);
	outcome = hold_end(&hold, outcome);
	*held &= outcome == OUTCOME_DONE;
	return outcome;
}

static inline bool take_fresh_receive(struct hold *hold)
{
	const struct qp_block *block = hold->target->block;
	union recv_taken taken = { .word = load_relaxed(&block->taken) };

	return likely(taken.count == block->done) && likely(take_new(hold, taken) == OUTCOME_DONE);
}

static inline struct cqe_fields describe_short(const struct hold *hold, const struct origin *origin,
					       const struct short_request *request)
{
	return describe_success(hold, origin, request->traits, request->length, request->imm);
}

bool receive_fast(struct target *target, const struct origin *origin, uint32_t psn,
		  const struct short_request *request)
{
	struct hold hold;

	if (unlikely(hold_lock(&hold, target, target, psn, (psn + 1) & PSN_MASK) != OUTCOME_DONE))
		return false;

	bool is_done = likely(target->cq.block->is_busy_polled) && take_fresh_receive(&hold) &&
		       likely(credit_covers(&hold, request->length)) &&
		       likely(complete_with_payload(&hold, describe_short(&hold, origin, request),
						    request->data, request->length));

	return hold_end(&hold, OUTCOME_DONE) == OUTCOME_DONE && is_done;
}

bool receive_write_fast(struct target *target, const struct origin *origin, uint32_t psn,
			const struct short_request *request, uint32_t *deferred_end)
{
	struct write_address to = { request->address, request->rkey, target->qpc.pd };
	const struct iovec data[] = { { &to, sizeof(to) }, request->data[0], request->data[1] };
	struct hold hold;

	if (unlikely(!(target->qpc.access & IBV_ACCESS_REMOTE_WRITE) ||
		     hold_lock(&hold, target, target, psn, (psn + 1) & PSN_MASK) != OUTCOME_DONE))
		return false;

	uint32_t end = load_relaxed(&target->cq.block->tail) + 1;
	bool is_done = likely(may_defer_write(target, &to, request->length)) &&
		       take_fresh_receive(&hold) &&
		       likely(complete_with_payload(&hold, describe_short(&hold, origin, request),
						    data, sizeof(to) + request->length));

	if (hold_end(&hold, OUTCOME_DONE) != OUTCOME_DONE || !is_done)
		return false;
	*deferred_end = end;
	return true;
}

static enum outcome reserve_held(struct hold *hold)
{
	struct receive receive;
	enum ibv_wc_status status =
		credit_suffices(hold) ? IBV_WC_SUCCESS : read_receive(hold, &receive);

	if (status != IBV_WC_SUCCESS)
		return finish(hold, status);
	reserve(hold);
	return OUTCOME_DONE;
}

enum outcome receive_reserve(const struct arrival *arrival)
{
	struct hold hold;
	enum outcome outcome = hold_begin(&hold, arrival);

	if (unlikely(outcome != OUTCOME_DONE))
		return outcome;
	outcome = take_receive(&hold);
	if (likely(outcome == OUTCOME_DONE))
		outcome = reserve_held(&hold);
	return hold_end(&hold, outcome);
}

NOINLINE enum outcome receive_complete(const struct arrival *arrival, enum ibv_wc_status status)
{
	struct hold hold;
	enum outcome outcome = hold_begin(&hold, arrival);

	if (unlikely(outcome != OUTCOME_DONE))
		return outcome;
	hold.credit.slot = ((union recv_taken){ .word = hold.target->block->taken }).slot;
	outcome = finish(&hold, status);
	return hold_end(&hold, outcome);
}

COLD enum outcome receive_fail(const struct arrival *arrival, enum ibv_wc_status status)
{
	struct hold hold;
	enum outcome outcome = hold_begin(&hold, arrival);

	if (outcome != OUTCOME_DONE)
		return outcome;
	outcome = take_receive(&hold);
	if (outcome == OUTCOME_DONE)
		outcome = finish(&hold, status);
	return hold_end(&hold, outcome);
}
