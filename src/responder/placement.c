/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "responder/placement.h"

#include "memory/sge_copy.h"
#include "shm/cq_ring.h"
#include "shm/rq_ring.h"

/* How long a busy receiver is given to place a payload by itself, which is much cheaper. */
#define POLLER_SPINS 32
#define SPINS_PER_LOOK 8
#define DELAY_UNIT 16 /* of placement_wait.delay, for one spin */

bool placement_list(struct peer *owner, ref_t cq)
{
	ref_t listed = 0;

	if (!atomic_compare_exchange_strong(placement_listing(owner, cq), &listed, cq) &&
	    listed != cq)
		return false;
	owner->head->deferring_buckets |= BIT64(bucket_of(cq));
	return true;
}

NOINLINE bool placement_leave_to_owner(struct peer *owner, ref_t cq)
{
	bool is_reachable = !owner->relay_only &&
			    (owner == owner->local->self || load_relaxed(&owner->copy_works));

	return !is_reachable && placement_list(owner, cq);
}

/* ---- Placing another thread's payloads ---- */

static int write_sges(const struct dma *dma, const struct sge_list *list,
		      const struct iovec *payload)
{
	for (uint32_t done = 0; done < payload->iov_len;) {
		struct access access = sge_access(list, ACCESS_WRITE, done, UINT32_MAX);
		int n = mr_copy_for_requester(dma, &access, payload, done);

		if (n < 0)
			return n;
		done += n;
	}
	return 0;
}

/* Returns 0 or an enum copy_error. Holding @lock keeps the QP and its receive queue. */
static int place_entry(struct peer *owner, const struct cq_view *view, const struct cqe *cqe,
		       const struct guard *lock)
{
	ref_t ref = registry_qp(owner->local->link.registry, cqe->qpn)->block;
	struct qp_block *block = peer_at(owner, ref, sizeof(*block));

	if (!block)
		return COPY_REFUSED;

	struct dma dma = { .peer = owner,
			   .qp = ref,
			   .state_word = &block->state_word,
			   .state_seen = block->state_word,
			   .lock = lock };
	struct qpc qpc = load_racy(qpc_in_force(block, dma.state_seen));
	uint32_t length = cqe->length, skip = cqe->flags & CQE_SKIP_GRH ? GRH_SIZE : 0;
	struct iovec payload = { (void *)cqe_payload(view, cqe, length), length };
	struct ibv_sge sges[SGE_MAX];
	struct rq_view rq;

	if (qpc.qpn != cqe->qpn || (uint8_t)qpc.generation != cqe->generation ||
	    !rq_view_open(&rq, owner, &qpc.rq))
		return COPY_REFUSED;

	enters_process(owner->local); /* The receive was posted before the sender took it. */

	uint32_t pd = qpc.rq.pd;
	int count = 1;

	if (cqe->flags & CQE_WRITE)
		payload.iov_base = (void *)cqe_write_payload(view, cqe, sges, &pd);
	else
		count = rq_slice(&rq, cqe->slot, skip, length, sges);
	if (count < 0 || !payload.iov_base)
		return COPY_REFUSED;
	if (!dma_begin(&dma))
		return COPY_BUSY;

	int err = write_sges(&dma, &(struct sge_list){ sges, count, pd }, &payload);

	dma_end(&dma);
	return err;
}

/* Places the oldest payload. Sets *@is_over instead if there is none. */
static int place_oldest(struct peer *owner, ref_t ref, const struct guard *lock, bool *is_over)
{
	struct cq_view view;

	/* Until this has held, the lock may be all that is left of the queue. */
	*is_over = (*placement_listing(owner, ref) & ~LISTING_CLOSING) != ref;
	if (*is_over)
		return 0;
	if (!cq_view_open(&view, owner, ref))
		return COPY_RELAY;

	uint32_t position = view.block->placed;
	const struct cqe *cqe = cq_published(view.ring, view.size, position);
	int err = cqe && cqe_has_payload(cqe) ? place_entry(owner, &view, cqe, lock) : 0;

	if (!err && !guard_holds(lock))
		return COPY_BUSY;
	*is_over = !cqe;
	if (cqe && !err)
		atomic_compare_exchange_strong(&view.block->placed, &position, position + 1);
	return err;
}

static bool is_placed(const struct cq_block *block, uint32_t end)
{
	return (int32_t)(block->placed - end) >= 0;
}

static int place_queue(struct peer *owner, ref_t ref, struct cq_block *block)
{
	/* An entry is published before the tail counts it, while its producer has the lock. */
	bool may_have_more = block->lock.word;
	uint32_t end = block->tail + may_have_more;
	bool is_over = false;

	for (unsigned i = 0; i < POLLER_SPINS && block->is_busy_polled && !is_placed(block, end);
	     i++)
		cpu_relax();
	while (!is_over && !is_placed(block, end)) {
		uint32_t before = block->placed;
		struct lock_hold hold;

		if (!lock_take(owner, &block->placing, LOCK_FOR_COPIES, &hold)) {
			if (block->placed == before)
				return COPY_BUSY;
			continue;
		}
		hold.is_dirty = false;

		int err = place_oldest(owner, ref, &hold.guard, &is_over);

		lock_release_slowly(hold);
		if (err == COPY_RELAY)
			return err;
		if (err == COPY_REFUSED || err == COPY_FAULT) {
			/* Only the owner can turn that into the receive's status. */
			block->needs_collecting = true;
			peer_alert(owner, ref);
		}
		if (err)
			return COPY_BUSY;
	}
	return 0;
}

static struct cq_block *take_listed(struct peer *owner, uint64_t *buckets, ref_t *ref)
{
	*ref = owner->head->deferring[take_lowest_bit(buckets)] & ~LISTING_CLOSING;
	return peer_at(owner, *ref, sizeof(struct cq_block));
}

NOINLINE int placement_catch_up_slowly(struct peer *owner)
{
	int err = 0;

	for (uint64_t buckets = owner->head->deferring_buckets; buckets && !err;) {
		ref_t ref;
		struct cq_block *block = take_listed(owner, &buckets, &ref);

		if (block && (block->lock.word || !is_placed(block, block->tail)))
			err = place_queue(owner, ref, block);
	}
	return err;
}

/*
 * A look that comes too early takes the cache line away from the receiver, which has to fetch it
 * back in order to place. So the first look is put off for as long as earlier waits have needed.
 */
bool placement_await(struct peer *owner, const struct cq_block *block, struct placement_wait *wait,
		     const struct cq_block *own)
{
	if (!block)
		return !placement_catch_up(owner);
	for (unsigned i = 0; i < wait->delay / DELAY_UNIT; i++)
		cpu_relax();
	/* The peer has had its look at ours by now, and the next message may be on its way. */
	prefetch_for_write(&own->placed);
	if (is_placed(block, wait->end)) {
		wait->delay -= !!wait->delay;
		return true;
	}
	wait->delay = MIN(wait->delay + wait->delay / 8 + DELAY_UNIT, POLLER_SPINS * DELAY_UNIT);
	for (unsigned i = 1; i <= POLLER_SPINS; i++) {
		cpu_relax();
		if (i % SPINS_PER_LOOK == 0 && is_placed(block, wait->end))
			return true;
	}
	return !placement_catch_up(owner);
}

/* ---- The owner ---- */

bool placement_is_quiet_in(struct client *local, struct cq_block *block)
{
	struct lock_hold hold;

	if (!lock_take(local->self, &block->placing, LOCK_FOR_COPIES, &hold))
		return lock_is_ours(local->self, &block->placing);
	hold.is_dirty = false;
	lock_release_slowly(hold);
	return true;
}

bool placement_is_quiet(struct client *local)
{
	for (uint64_t buckets = local->self->head->deferring_buckets; buckets;) {
		ref_t ref;
		struct cq_block *block = take_listed(local->self, &buckets, &ref);

		if (block && !placement_is_quiet_in(local, block))
			return false;
	}
	return true;
}
