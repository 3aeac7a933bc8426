/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Taking CQEs from a CQ, and adding those that this process decides itself. */
#include "hca/explain.h"
#include "hca/failure.h"
#include "hca/idle.h"
#include "memory/copy.h"
#include "responder/placement.h"

static struct local_cqe *local_at(const struct cq *cq, uint32_t i)
{
	return &cq->local[(cq->local_head + i) & (cq->view.size - 1)];
}

static uint64_t *stamp_at(const struct cq *cq, uint32_t i)
{
	return &cq->stamps[local_at(cq, i) - cq->local];
}

static const struct cqe *published(const struct cq *cq, uint32_t position)
{
	/* Pairs with the release in a resize: the ring is at least this large. */
	uint32_t size = __atomic_load_n(&cq->view.size, __ATOMIC_ACQUIRE);

	return cq_published(__atomic_load_n(&cq->view.ring, __ATOMIC_RELAXED), size, position);
}

/* The entry of the shared ring that is @ahead past the head, if it has been published. */
static const struct cqe *shared_at(const struct cq *cq, uint32_t ahead)
{
	return published(cq, load_acquire(&cq->head) + ahead);
}

uint32_t cq_arrivals(struct cq *cq)
{
	uint32_t head = load_relaxed(&cq->head), end = load_relaxed(&cq->arrivals);

	if (likely(!published(cq, head)))
		return head;
	if ((int32_t)(end - head) <= 0 || !published(cq, end - 1))
		end = head;
	while (published(cq, end))
		end++;
	store_relaxed(&cq->arrivals, end);
	return end;
}

static COLD void overrun(struct cq *cq)
{
	if (cq->broken)
		return;
	cq->broken = true;
	cq->view.block->overrun = true;
	peer_alert(cq->hca->client.self, cq->view.ref);
}

struct local_cqe *cq_push(struct cq *cq)
{
	uint32_t count = load_relaxed(&cq->local_count);

	if (unlikely(count == cq->view.size || cq->broken)) {
		overrun(cq);
		return NULL;
	}
	/* An empty ring starts again, so a large one stays in the cache and its pages untouched. */
	if (!count)
		cq->local_head = 0;
	store_relaxed(&cq->local_count, count + 1);
	if (unlikely(cq->stamps))
		*stamp_at(cq, count) = clock_now();
	return local_at(cq, count);
}

void cq_unlock(struct cq *cq, enum cq_news news)
{
	uint32_t count = load_relaxed(&cq->local_count);

	/* The two rings together hold no more than the program was promised. */
	if (news && count > 1 && unlikely(shared_at(cq, cq->view.size - count)))
		overrun(cq);
	spin_unlock(&cq->lock);
	if (news && cq->view.channel &&
	    cq_fire(&cq->view, cq->hca->client.self, news == NEWS_ERROR))
		cq_signal(&cq->view, &cq->hca->client);
}

/* One pass over the shared ring. It takes cq_block.placing when it first needs that. */
struct pass {
	struct lock_hold placing;
	bool has_lock;
	bool is_polling; /* it is the program's own ibv_poll_cq() */
};

static inline void pass_end(struct pass *pass)
{
	if (pass->has_lock)
		lock_release(&pass->placing);
	pass->has_lock = false;
}

static bool head_is_placed(const struct cq *cq)
{
	return load_acquire(&cq->view.block->placed) != load_relaxed(&cq->head);
}

/* Returns true once we have the lock; or false, if another has placed the CQE at the head. */
static inline bool is_ours_to_place(struct cq *cq, struct pass *pass)
{
	for (unsigned steps = 0; !pass->has_lock; steps++) {
		if (unlikely(head_is_placed(cq)))
			return false;
		if (unlikely(steps))
			backoff(&steps);
		pass->has_lock = lock_take(cq->hca->client.self, &cq->view.block->placing,
					   LOCK_FOR_STORES, &pass->placing);
		pass->placing.is_dirty = false;
	}
	return likely(!head_is_placed(cq));
}

static NOINLINE enum ibv_wc_status place_write(struct cq *cq, const struct cqe *cqe,
					       struct guard *guard, bool is_polling)
{
	struct ibv_sge sge;
	uint32_t pd;
	const char *payload = cqe_write_payload(&cq->view, cqe, &sge, &pd);

	if (unlikely(!payload))
		return IBV_WC_GENERAL_ERR;
	return mr_place_write(&cq->hca->keys, pd, &sge, payload, guard, is_polling) ==
			       STEP_FAULTED ?
		       IBV_WC_LOC_ACCESS_ERR :
		       IBV_WC_SUCCESS;
}

/* Copies the payload of @cqe into its receive's buffers, or where its write says. */
static inline enum ibv_wc_status place(struct cq *cq, const struct rq *rq, const struct cqe *cqe,
				       struct pass *pass)
{
	if (unlikely(cqe->flags & CQE_WRITE)) {
		struct guard guard = pass->placing.guard; /* see guard_after_restart() */
		enum ibv_wc_status status = place_write(cq, cqe, &guard, pass->is_polling);

		pass->placing.guard = guard;
		return status;
	}

	uint32_t length = cqe->length, skip = cqe->flags & CQE_SKIP_GRH ? GRH_SIZE : 0;
	const char *payload = cqe_payload(&cq->view, cqe, length);
	struct ibv_sge sges[SGE_MAX];
	int count = rq_slice(&rq->view, cqe->slot, skip, length, sges);

	if (unlikely(!payload || count < 0))
		return payload ? IBV_WC_LOC_LEN_ERR : IBV_WC_GENERAL_ERR;
	for (int i = 0; i < count; payload += sges[i++].length)
		if (unlikely(mr_place(&cq->hca->keys, rq->layout.pd, &sges[i], payload,
				      &pass->placing.guard, pass->is_polling) == STEP_FAULTED))
			return IBV_WC_LOC_PROT_ERR;
	return IBV_WC_SUCCESS;
}

/*
 * Counts the entry at the head as placed. If @rq is not NULL the entry has a payload for it, and
 * that is placed first, unless a peer has done so.
 */
static inline enum ibv_wc_status place_head(struct cq *cq, const struct rq *rq,
					    const struct cqe *cqe, struct pass *pass)
{
	while (likely(is_ours_to_place(cq, pass))) {
		enum ibv_wc_status status = rq ? place(cq, rq, cqe, pass) : IBV_WC_SUCCESS;

		if (likely(guarded_store(&cq->view.block->placed, load_relaxed(&cq->head) + 1,
					 &pass->placing.guard)))
			return status;
		pass_end(pass); /* We were stopped, and have lost the lock. */
	}
	return IBV_WC_SUCCESS;
}

static void describe(const struct cqe *cqe, uint8_t flags, uint32_t length, struct ibv_wc *wc)
{
	uint32_t source = cqe->source;

	wc->status = cqe->status;
	wc->opcode = flags & CQE_WRITE ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
	wc->vendor_err = 0;
	wc->byte_len = length + (flags & CQE_SKIP_GRH ? GRH_SIZE : 0);
	wc->imm_data = cqe->imm;
	wc->src_qp = source & QPN_MASK;
	wc->wc_flags = (flags & CQE_GRH ? IBV_WC_GRH : 0) |
		       (flags & CQE_IMM ? IBV_WC_WITH_IMM : 0) |
		       (flags & CQE_INVALIDATED ? IBV_WC_WITH_INV : 0);
	wc->pkey_index = 0;
	wc->slid = cqe->slid;
	wc->sl = source >> 24;
	wc->dlid_path_bits = cqe->path_bits;
}

/*
 * Turns a CQE of the shared ring into a work completion. Returns its QP; or NULL if a stopped
 * producer published it so late that the receive is no longer there to complete.
 */
static struct qp *reap(struct cq *cq, const struct cqe *cqe, struct ibv_wc *wc, struct pass *pass)
{
	struct qp *qp = qp_find(cq->hca, cqe->qpn);

	enters_process(&cq->hca->client);
	if (unlikely(!qp || qp->recv_cq != cq || cqe->generation != (uint8_t)qp->generation ||
		     qp->receives_flushed))
		return NULL;

	uint8_t flags = cqe->flags;
	uint32_t length = cqe->length, slot = cqe->slot;
	const struct recv_wqe *wqe = rq_wqe(&qp->rq->view, slot);

	describe(cqe, flags, length, wc);
	wc->wr_id = wqe->wr_id;
	wc->qp_num = unlikely(qp->xrcd) ? wc->src_qp : qp->qpn; /* the XRC_RECV QP */
	if (unlikely(qp->receives_closed)) {
		wc->status = IBV_WC_WR_FLUSH_ERR;
	} else if (cqe_has_payload(cqe)) {
		wc->status = place_head(cq, qp->rq, cqe, pass);
		if (unlikely(wc->status) && !qp->xrcd)
			qp_fail(qp, IBV_QPS_ERR);
	}
	if (unlikely(wc->status))
		port_count_failed_receive(hca_counted_port(cq->hca, qp->attr.port_num), wc->status);
	if (unlikely(wc->status) && wc->status != IBV_WC_WR_FLUSH_ERR) {
		explain_receive(qp, wqe, wc);
		observe(cq->hca, receive_failed, qp, wc, wqe);
	}
	qp->receives_reaped++;
	rq_release(qp->rq, slot);
	return qp;
}

static bool is_of_send(const struct cqe *cqe)
{
	return (cqe->flags & CQE_SENT) == CQE_SENT;
}

/* The same for the daemon's completion of a send. It frees the queue up to sq.reported. */
static NOINLINE struct qp *reap_send(struct cq *cq, const struct cqe *cqe, struct ibv_wc *wc)
{
	struct qp *qp = qp_find(cq->hca, cqe->qpn);

	enters_process(&cq->hca->client);
	if (unlikely(!qp || qp->send_cq != cq || cqe->generation != (uint8_t)qp->generation))
		return NULL;
	*wc = (struct ibv_wc){ .opcode = cqe->slot, .byte_len = cqe->length, .qp_num = qp->qpn };
	memcpy(&wc->wr_id, cqe->data, sizeof(wc->wr_id));
	qp->sq.reported = cqe->imm;
	return qp;
}

static inline void shared_pop(struct cq *cq, const struct cqe *cqe, struct pass *pass)
{
	uint32_t head = load_relaxed(&cq->head) + 1;

	if (!head_is_placed(cq))
		place_head(cq, NULL, cqe, pass);
	store_release(&cq->view.block->payload_head, cqe->payload_end);
	store_release(&cq->view.block->head, head);
	/* Pairs with shared_at(): a collected CQE is in the private ring before it leaves. */
	store_release(&cq->head, head);
}

static void local_take(struct cq *cq, struct ibv_wc *wc)
{
	const struct local_cqe *entry = local_at(cq, 0);

	*wc = entry->wc;
	if (entry->is_send)
		store_release(&entry->qp->sq.retired, entry->retire);
	cq->local_head++;
	store_relaxed(&cq->local_count, load_relaxed(&cq->local_count) - 1);
}

static bool gives_way(const struct cq *cq, const struct local_cqe *entry)
{
	return entry->is_send && (int32_t)(entry->follows - load_relaxed(&cq->head)) > 0;
}

/*
 * Merges the two rings in order of time, as on hardware: a send's completion follows the receives
 * that were there when it left, and comes before that of the reply to it.
 */
static inline bool take_one(struct cq *cq, struct ibv_wc *wc, uint64_t *stamp, struct pass *pass)
{
	for (;;) {
		const struct cqe *cqe = shared_at(cq, 0);

		if (load_relaxed(&cq->local_count) && (!cqe || !gives_way(cq, local_at(cq, 0)))) {
			if (stamp)
				*stamp = *stamp_at(cq, 0);
			local_take(cq, wc);
			return true;
		}
		if (!cqe)
			return false;
		if (stamp)
			memcpy(stamp, cqe->data + CQE_STAMP_AT, sizeof(*stamp));

		struct qp *qp;
		if (likely(!is_of_send(cqe)))
			qp = reap(cq, cqe, wc, pass);
		else if ((qp = reap_send(cq, cqe, wc)))
			store_release(&qp->sq.retired, qp->sq.reported);
		shared_pop(cq, cqe, pass);
		if (likely(qp))
			return true;
	}
}

/* In this order, or a CQE that another thread is collecting could be missed in both rings. */
static bool is_empty(const struct cq *cq)
{
	return !shared_at(cq, 0) && !load_relaxed(&cq->local_count);
}

/*
 * Idling may give the processor away for long. A caller that was told "empty" after that would see
 * the peer's disconnection before the last message that it sent.
 */
static inline bool stays_empty(struct cq *cq)
{
	if (!is_empty(cq))
		return false;
	if (unlikely(load_relaxed(&cq->is_announced)))
		store_relaxed(&cq->is_announced, false);
	return !idle_poll(cq->hca) || is_empty(cq);
}

unsigned cq_count_unpolled(struct cq *cq, bool solicited_only)
{
	const struct cqe *cqe;
	unsigned count = 0;

	if (is_empty(cq))
		return 0;
	cq_lock(cq);
	for (uint32_t i = 0; count < 2 && i < cq->local_count; i++)
		count += !solicited_only || local_at(cq, i)->is_solicited ||
			 local_at(cq, i)->wc.status != IBV_WC_SUCCESS;
	for (uint32_t i = 0; count < 2 && (cqe = shared_at(cq, i)); i++)
		count += !solicited_only || (cqe->flags & CQE_SOLICITED) ||
			 cqe->status != IBV_WC_SUCCESS;
	cq_unlock(cq, NEWS_NONE);
	return count;
}

bool cq_holds_success(struct cq *cq)
{
	const struct cqe *cqe;
	bool does = false;

	cq_lock(cq);
	for (uint32_t i = 0; !does && i < cq->local_count; i++)
		does = local_at(cq, i)->wc.status == IBV_WC_SUCCESS;
	for (uint32_t i = 0; !does && (cqe = shared_at(cq, i)); i++)
		does = cqe->status == IBV_WC_SUCCESS;
	cq_unlock(cq, NEWS_NONE);
	return does;
}

/* Counts the short receives that a poll has taken, until the CQ counts as busy-polled. */
static NOINLINE void note_poll(struct cq *cq, const struct ibv_wc *wc, int count)
{
	struct poll_history *polling = &cq->polling;

	for (int i = 0; i < count; i++)
		polling->polled +=
			wc[i].status == IBV_WC_SUCCESS &&
			(wc[i].opcode == IBV_WC_RECV ||
			 (wc[i].opcode == IBV_WC_RECV_RDMA_WITH_IMM && wc[i].byte_len)) &&
			wc[i].byte_len <= CQ_STREAMED_MAX;
	if (polling->polled < load_relaxed(&polling->needed))
		return;
	polling->polled = 0;
	if (!placement_list(cq->hca->client.self, cq->view.ref))
		return;
	polling->arrivals = cq->head;
	polling->is_proven = false;
	cq->view.block->is_busy_polled = true;
	schedule_tick(cq->hca, &cq->tick);
}

static inline __attribute__((always_inline)) int take(struct cq *cq, int count, struct ibv_wc *wc,
						      uint64_t *stamp)
{
	struct pass pass;
	int n = 0;

	/* So that a write completes before the reply to it, and also if this CQ is never empty. */
	if (unlikely(load_relaxed(&cq->hca->awaiting_peers)))
		schedule_run_first_stall(&cq->hca->schedule, NEVER);
	pass.has_lock = false;
	pass.is_polling = true;
	spin_lock(&cq->lock);
	store_relaxed(&cq->is_announced, false);
	uint32_t waiting = load_relaxed(&cq->local_count);
	if (waiting && unlikely(shared_at(cq, cq->view.size - waiting)))
		overrun(cq);
	while (n < count && take_one(cq, &wc[n], stamp, &pass))
		n++;
	pass_end(&pass);
	if (!load_relaxed(&cq->view.block->is_busy_polled))
		note_poll(cq, wc, n);
	spin_unlock(&cq->lock);
	idle_reset();
	return n;
}

static NOINLINE FLATTEN int take_many(struct cq *cq, int count, struct ibv_wc *wc)
{
	return take(cq, count, wc, NULL);
}

int cq_poll(struct cq *cq, int count, struct ibv_wc *wc)
{
	return stays_empty(cq) ? 0 : take_many(cq, count, wc);
}

bool cq_poll_one(struct cq *cq, struct ibv_wc *wc, uint64_t *stamp)
{
	return cq->view.stamped ? !stays_empty(cq) && take(cq, 1, wc, stamp) : cq_poll(cq, 1, wc);
}

/* Moves the first entry of the private ring behind the last. */
static void local_rotate(struct cq *cq)
{
	uint32_t count = load_relaxed(&cq->local_count);

	*local_at(cq, count) = *local_at(cq, 0);
	if (cq->stamps)
		*stamp_at(cq, count) = *stamp_at(cq, 0);
	cq->local_head++;
}

/* The private ring goes round once, and so comes out merged in the order that a poll gives. */
NOINLINE void cq_collect_locked(struct cq *cq)
{
	struct pass pass = { .is_polling = false };
	uint32_t unmerged = load_relaxed(&cq->local_count);
	const struct cqe *cqe;

	if (!shared_at(cq, 0))
		return;
	/* Bounded, as the senders of other QPs may go on adding CQEs. */
	for (uint32_t left = cq->view.size; left && (cqe = shared_at(cq, 0)); left--) {
		for (; unmerged && !gives_way(cq, local_at(cq, 0)); unmerged--)
			local_rotate(cq);

		struct ibv_wc wc;
		struct qp *qp =
			is_of_send(cqe) ? reap_send(cq, cqe, &wc) : reap(cq, cqe, &wc, &pass);
		struct local_cqe *entry = qp ? cq_push(cq) : NULL;

		if (entry)
			*entry = (struct local_cqe){ .wc = wc,
						     .qp = qp,
						     .retire = cqe->imm,
						     .follows = load_relaxed(&cq->head),
						     .is_send = is_of_send(cqe),
						     .is_solicited = cqe->flags & CQE_SOLICITED };
		if (entry && cq->stamps)
			memcpy(&cq->stamps[entry - cq->local], cqe->data + CQE_STAMP_AT,
			       sizeof(uint64_t));
		shared_pop(cq, cqe, &pass);
	}
	pass_end(&pass);
	for (; unmerged; unmerged--)
		local_rotate(cq);
}

void cq_collect(struct cq *cq)
{
	for (unsigned steps = 0; !cq_is_quiet(&cq->view, cq->hca->client.self);)
		backoff(&steps);
	cq_lock(cq);
	cq_collect_locked(cq);
	cq_unlock(cq, NEWS_NONE);
}

void cq_purge(struct cq *cq, const struct qp *qp)
{
	uint32_t kept = 0;

	cq_lock(cq);
	for (uint32_t i = 0, count = cq->local_count; i < count; i++) {
		const struct local_cqe *entry = local_at(cq, i);

		if (entry->qp == qp && !entry->is_send)
			observe(cq->hca, receive_purged, qp, &entry->wc);
		if (entry->qp == qp)
			continue;
		if (cq->stamps)
			*stamp_at(cq, kept) = *stamp_at(cq, i);
		*local_at(cq, kept++) = *entry;
	}
	cq->local_count = kept;
	cq_unlock(cq, NEWS_NONE);
}
