/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The daemon's side of hca/handoff.h: reading a send queue and its memory, and completing. */
#include <stdio.h>

#include "base/iov.h"
#include "transport/packet/endpoint.h"

static const struct wqe *wqe_at(const struct endpoint *endpoint, uint32_t position)
{
	const struct wire_terms *wire = &endpoint->target.terms.wire;

	return (const void *)(endpoint->sends->wqes +
			      (size_t)(position & (BIT(wire->order) - 1)) * wire->wqe_size);
}

/* Whether what has been read of the queue so far is of the engine's life. */
static bool reads_hold(struct endpoint *endpoint)
{
	fence_acquire();
	return endpoint_is_current(endpoint);
}

static bool is_sound(const struct engine *engine, const struct request *request)
{
	unsigned does = request->traits & (DOES_SEND | DOES_WRITE | FETCHES);

	if (!does || (does & (does - 1)) || request->length > MESSAGE_MAX ||
	    (is_atomic(request) && request->length != sizeof(uint64_t)) ||
	    (request->opcode == WR_ATOMIC_WRITE && does != DOES_WRITE))
		return false;
	if (engine->terms.service == PACKET_UD)
		return does == DOES_SEND && request->length <= PAYLOAD_MAX;
	return engine_is_reliable(engine) || !((does & FETCHES) || is_atomic(request));
}

bool sends_peek(struct engine *engine, uint32_t position, struct request *request)
{
	struct endpoint *endpoint = endpoint_of(engine);

	if (load_acquire(&endpoint->sends->handed) == position ||
	    load_acquire(&endpoint->sends->first) != endpoint->first)
		return false;
	*request = wqe_at(endpoint, position)->request;
	return reads_hold(endpoint) && is_sound(engine, request);
}

/* The part of one element that holds the request's bytes from @offset on; or no bytes. */
static struct access local_access(const struct endpoint *endpoint, const struct wqe *wqe,
				  enum activity activity, uint32_t offset, uint32_t length)
{
	unsigned room =
		(endpoint->target.terms.wire.wqe_size - sizeof(*wqe)) / sizeof(struct ibv_sge);
	unsigned count = wqe->num_sge;

	for (unsigned i = 0; i < MIN(count, room); i++) {
		struct ibv_sge sge = wqe->sge[i];

		if (offset < sge.length)
			return (struct access){
				.op = activity == GATHERING ? ACCESS_READ : ACCESS_WRITE,
				.key = sge.lkey,
				.pd = endpoint->target.terms.pd,
				.rights = activity == GATHERING ? 0 : IBV_ACCESS_LOCAL_WRITE,
				.length = MIN(sge.length - offset, length),
				.iova = sge.addr + offset,
			};
		offset -= sge.length;
	}
	return (struct access){ 0 };
}

static enum outcome local_fault(struct endpoint *endpoint, int result)
{
	endpoint->why = result == REACH_REFUSED ?
				"the region of a local key has been deregistered or changed" :
				"the request's own buffer has been unmapped or protected";
	return OUTCOME_LOCAL_FAULT;
}

static enum outcome copy_elements(struct endpoint *endpoint, const struct visit *visit,
				  enum activity activity, const struct wqe *wqe, uint32_t offset,
				  const struct iovec *data, uint32_t length)
{
	struct copy *copy = &endpoint->copies[activity];

	while (copy->moved < length) {
		struct access access = local_access(endpoint, wqe, activity, offset + copy->moved,
						    length - copy->moved);
		int n = access.length ? reach(visit, &access, data, copy->moved) : REACH_REFUSED;

		if (n == REACH_RELAY)
			return relay_submit(&copy->relayed, visit, &access, data, copy->moved) ?
				       OUTCOME_RELAYED :
				       OUTCOME_BUSY;
		if (n == REACH_STALE || n == REACH_BUSY)
			return OUTCOME_BUSY;
		if (n < 0)
			return local_fault(endpoint, n);
		copy->moved += n;
	}
	return OUTCOME_DONE;
}

static enum outcome copy_memory(struct endpoint *endpoint, enum activity activity,
				const struct wqe *wqe, uint32_t offset, const struct iovec *data,
				uint32_t length)
{
	const struct target *target = &endpoint->target;
	struct copy *copy = &endpoint->copies[activity];

	if (copy->relayed.peer) {
		if (!relay_is_over(&copy->relayed))
			return OUTCOME_RELAYED;

		int n = relay_collect(&copy->relayed, data, copy->moved);
		if (n == REACH_FAULT)
			return local_fault(endpoint, n);
		copy->moved += MAX(n, 0);
	}

	struct visit visit = { target->peer, target->ref, &target->block->gate, target->gate,
			       NULL };
	if (!visit_begin(&visit))
		return OUTCOME_BUSY;

	enum outcome outcome = visit_is_valid(&visit) ? copy_elements(endpoint, &visit, activity,
								      wqe, offset, data, length) :
							OUTCOME_BUSY;
	visit_end(&visit);
	return outcome;
}

/* The bytes are in the request itself. A staged one's keys have to be good all the same. */
static enum outcome copy_request(struct endpoint *endpoint, const struct wqe *wqe, uint32_t offset,
				 const struct iovec *data, uint32_t length)
{
	const char *bytes = wqe_stage(wqe, wqe->is_inline ? 0 : wqe->num_sge);
	struct grant grant;

	if ((uint64_t)(bytes - (const char *)wqe) + offset + length >
	    endpoint->target.terms.wire.wqe_size)
		return local_fault(endpoint, REACH_FAULT);
	for (uint32_t at = 0; !wqe->is_inline && at < length;) {
		struct access access =
			local_access(endpoint, wqe, GATHERING, offset + at, length - at);

		if (!access.length || reach_check(endpoint->target.peer, &access, &grant))
			return local_fault(endpoint, REACH_REFUSED);
		at += access.length;
	}
	iov_scatter(data, 0, bytes + offset, length);
	return reads_hold(endpoint) ? OUTCOME_DONE : OUTCOME_BUSY;
}

enum outcome sends_move(struct engine *engine, enum activity activity, uint32_t position,
			uint32_t offset, const struct iovec *data, uint32_t length)
{
	struct endpoint *endpoint = endpoint_of(engine);
	const struct wqe *wqe = wqe_at(endpoint, position);

	if (activity == GATHERING && (wqe->is_inline || wqe->is_staged))
		return copy_request(endpoint, wqe, offset, data, length);

	enum outcome outcome = copy_memory(endpoint, activity, wqe, offset, data, length);
	if (outcome != OUTCOME_BUSY && outcome != OUTCOME_RELAYED)
		endpoint->copies[activity].moved = 0;
	return outcome;
}

/* One hold of the completion queue's lock, and what is to be done after it. */
struct report {
	bool signal;
	ref_t alert;
};

static void publish(struct endpoint *endpoint, uint32_t position, struct report *report)
{
	const struct cq_view *cq = &endpoint->send_cq;
	const struct wqe *wqe = wqe_at(endpoint, position);
	struct cqe *cqe = cq_next_entry(cq);

	if (unlikely(!cqe)) {
		cq->block->overrun = true;
		report->alert = cq->ref;
		return;
	}
	cqe->qpn = endpoint->qpn;
	cqe->incarnation = endpoint->target.terms.incarnation;
	cqe->flags = CQE_SENT;
	cqe->status = IBV_WC_SUCCESS;
	cqe->length = wqe->request.length;
	cqe->slot = wqe->wc_opcode;
	cqe->imm = position + 1;
	memcpy(cqe->data, &wqe->wr_id, sizeof(wqe->wr_id));
	if (unlikely(cq->stamped))
		cqe_stamp(cqe);
	report->signal |= cq_publish(cq, endpoint->network->hca->id, cqe, NULL, 0, false);
}

static void record(struct endpoint *endpoint, uint32_t position, enum outcome outcome,
		   const char *why, struct report *report)
{
	struct send_block *sends = endpoint->sends;

	if (unlikely(outcome != OUTCOME_DONE)) {
		snprintf(sends->why, sizeof(sends->why), "%s",
			 why	       ? why :
			 endpoint->why ? endpoint->why :
					 "no answer has come; the PSN, the address or the number "
					 "may not be the peer's");
		store_release(&sends->failure, outcome);
		report->alert = endpoint->target.ref;
		return;
	}
	endpoint->why = NULL;
	store_relaxed(&sends->psn, endpoint->engine.sender.unacked & PSN_MASK);
	if (wqe_at(endpoint, position)->signalled)
		publish(endpoint, position, report);
	sends->done = position + 1;
	if (unlikely(sends->wants_word) && sends->handed == position + 1 && !report->alert)
		report->alert = endpoint->target.ref;
}

bool sends_complete(struct engine *engine, uint32_t position, enum outcome outcome, const char *why)
{
	struct endpoint *endpoint = endpoint_of(engine);
	struct hca *hca = endpoint->network->hca;
	struct report report = { 0 };

	if (!endpoint_is_current(endpoint) || !lock_take(hca, &endpoint->send_cq.block->lock))
		return false;

	struct shared_lock *lock = &endpoint->send_cq.block->lock;
	bool current = target_is_current(&endpoint->target);
	if (current && unlikely(load_relaxed(&lock->dirty)))
		report.signal = cq_repair(&endpoint->send_cq, endpoint->target.peer);
	/* If the owner has flushed this request, it has moved .first. */
	if (current && endpoint->sends->first == endpoint->first)
		record(endpoint, position, outcome, why, &report);
	lock_release(lock);
	if (report.signal)
		cq_signal(&endpoint->send_cq, hca);
	if (report.alert)
		peer_alert(endpoint->target.peer, report.alert);
	return current;
}
