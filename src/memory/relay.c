/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "memory/relay.h"

#include "memory/foreign.h"
#include "memory/split.h"
#include "shm/client.h"

/* So that a few stopped requesters cannot keep all the rings from the others. */
#define RINGS_PER_CLIENT 8
#define WORD sizeof(uint64_t)
/* How far ahead cache lines are asked for, so that a stream does not wait for them. */
#define ENTRIES_AHEAD 8
#define BYTES_AHEAD (4 * CACHE_LINE)

static bool ring_is_free(struct client *local, uint64_t word)
{
	return !word || ((uint32_t)word < RELAY_RUNNING && client_is_gone(local, word >> 32));
}

static int claim_ring(struct peer *peer)
{
	struct relay_ring *rings = peer->head->relay_rings;
	unsigned ours = 0;

	for (unsigned i = 0; i < RELAY_RINGS && ours < RINGS_PER_CLIENT; i++) {
		uint64_t word = rings[i].state;

		if (word >> 32 == peer->local->id)
			ours++;
		else if (ring_is_free(peer->local, word) &&
			 atomic_compare_exchange_strong(&rings[i].state, &word,
							relay_word(peer->local->id, RELAY_CLAIMED)))
			return i;
	}
	return -1;
}

static char *buffer_of(const struct relayed *relayed)
{
	return relayed->peer->head->relay_buffers[relayed->index];
}

bool relay_open(struct relayed *relayed, const struct dma *dma, const struct access *access,
		uint32_t requester_pd)
{
	struct peer *peer = dma->peer;
	int index = claim_ring(peer);

	if (index < 0)
		return false;
	*relayed = (struct relayed){ peer_hold(peer), .index = index };

	struct relay_ring *ring = relay_ring_of(relayed);

	ring->terms = (struct relay_terms){
		.qp_owner = dma->qp_owner ?: peer->id,
		.qp = dma->qp_owner ? dma->owners_qp : dma->qp,
		.state_word = dma->state_seen,
		.pd = access->pd,
		.qpn = access->qpn,
		.requester_pd = requester_pd,
		.compare_add = access->compare_add,
		.swap = access->swap,
		.head_address = (uintptr_t)peer->head,
		.one = 1,
	};
	store_relaxed(&ring->tail, 0);
	store_relaxed(&ring->popped, 0);
	store_relaxed(&ring->head, 0);
	store_relaxed(&ring->batch_is_done, 0);
	store_relaxed(&ring->result, 0);
	if (!(load_relaxed(&peer->head->relay_rings_used) & BIT(index)))
		peer->head->relay_rings_used |= BIT(index);
	/* Pairs with the owner's move to RUNNING. */
	store_release(&ring->state, relay_word(peer->local->id, RELAY_OPEN));
	return true;
}

static inline void publish(struct relayed *relayed, const struct access *access, uint64_t address,
			   uint32_t lkey)
{
	struct relay_ring *ring = relay_ring_of(relayed);

	ring->entries[relayed->tail % RELAY_ENTRIES] = (struct relay_entry){
		.iova = access->iova,
		.address = address,
		.key = access->key,
		.lkey = lkey,
		.length = access->length,
		.rights = access->rights,
		.op = access->op,
		.ordered = access->ordered,
	};
	/* Pairs with the owner's acquire: an entry and its bytes are written before being seen. */
	store_release(&ring->tail, ++relayed->tail);
	prefetch_for_write(&ring->entries[(relayed->tail + ENTRIES_AHEAD) % RELAY_ENTRIES]);
}

static bool is_full(const struct relayed *relayed)
{
	return relayed->tail - relayed->popped == RELAY_ENTRIES;
}

/*
 * Short payloads follow each other with no gap, so that the kernel pulls many in one piece. But it
 * must be able to move a write's last word whole. An iova has the page offset of its address,
 * unless the MR is zero-based; the owner looks again.
 */
static inline uint32_t place_payload(const struct relayed *relayed, const struct access *access)
{
	uint32_t at = relayed->payload_tail;
	size_t body = access_ordered_body(access, access->iova);

	if (access->length > KIB)
		at = align_up(at, CACHE_LINE);
	for (;; at += WORD) {
		if (at % RELAY_BUFFER + access->length > RELAY_BUFFER)
			at = align_up(at, RELAY_BUFFER);
		if (likely(word_moves_whole(access->iova + body, at + body, at + body)) ||
		    !access->ordered || !relay_ring_of(relayed)->terms.requester_pd)
			return at;
	}
}

int relay_push(struct relayed *relayed, const struct access *access, const struct iovec *data,
	       size_t offset)
{
	uint32_t at = place_payload(relayed, access);
	char *buffer = buffer_of(relayed);

	if (unlikely(is_full(relayed) ||
		     at + access->length - relayed->payload_popped > RELAY_BUFFER))
		return COPY_BUSY;
	if (access->op == ACCESS_WRITE && access->length >= STREAMED_MIN) {
		struct guard guard = guard_none();

		if (payload_stream(buffer + at % RELAY_BUFFER, data, offset, access->length,
				   &guard) != STEP_DONE)
			return COPY_LOCAL_FAULT;
	} else if (access->op == ACCESS_WRITE) {
		if (unlikely(!payload_gather(buffer + at % RELAY_BUFFER, data, offset,
					     access->length)))
			return COPY_LOCAL_FAULT;
		prefetch_for_write(buffer + (at + access->length + BYTES_AHEAD) % RELAY_BUFFER);
	}
	relayed->payload_tail = at + access->length;
	publish(relayed, access, at, 0);
	return 0;
}

int relay_push_reference(struct relayed *relayed, const struct access *access,
			 const struct ibv_sge *sge)
{
	if (unlikely(is_full(relayed)))
		return COPY_BUSY;
	publish(relayed, access, sge->addr, sge->lkey);
	return 0;
}

void relay_notify(struct peer *owner)
{
	/* The owner clears either flag and then looks, so it sees our entries or we see that. */
	fence_full();
	if (!owner->head->relay_is_watched && !owner->head->relay_is_ready &&
	    !atomic_exchange(&owner->head->relay_is_ready, true))
		client_wake(owner->local, owner->id);
}

void relay_invite(struct peer *owner)
{
	if (!load_relaxed(&owner->head->relay_is_invited))
		owner->head->relay_is_invited = true;
	relay_notify(owner);
}

bool relay_fetch(const struct relayed *relayed, struct relay_receipt receipt,
		 const struct iovec *data, size_t offset)
{
	uint32_t at = (receipt.payload_end - receipt.length) % RELAY_BUFFER;

	return payload_scatter(data, offset, buffer_of(relayed) + at, receipt.length);
}

static bool is_in(const struct relayed *relayed, enum relay_state state)
{
	return relay_ring_of(relayed)->state == relay_word(relayed->peer->local->id, state);
}

bool relay_has_halted(const struct relayed *relayed)
{
	return is_in(relayed, RELAY_HALTED) ||
	       client_is_gone(relayed->peer->local, relayed->peer->id);
}

bool relay_recall(struct relayed *relayed, uint32_t *done, uint32_t *part)
{
	struct relay_ring *ring = relay_ring_of(relayed);
	struct client *local = relayed->peer->local;

	while (is_in(relayed, RELAY_OPEN) || is_in(relayed, RELAY_RUNNING))
		if (!relay_move(ring, local->id, RELAY_OPEN, RELAY_HALTED))
			relay_move(ring, local->id, RELAY_RUNNING, RELAY_RECALLED);
	/* An owner pulls under a DMA slot of ours, which is good only while the ring is RUNNING. */
	if (!is_in(relayed, RELAY_HALTED) && ring->terms.requester_pd && !split_is_over(local))
		return false;

	bool has_halted = is_in(relayed, RELAY_HALTED);
	uint32_t batch = load_acquire(&ring->batch_is_done) ? ring->batch_end - relayed->popped : 0;

	*done = relay_count_done(relayed);
	if (batch <= relayed->tail - relayed->popped)
		*done = MAX(*done, batch);
	*part = has_halted ? MAX(load_relaxed(&ring->result), 0) : 0;
	return true;
}

void relay_abandon(struct relayed *relayed)
{
	if (!relayed->peer)
		return;

	struct relay_ring *ring = relay_ring_of(relayed);
	uint32_t id = relayed->peer->local->id;
	uint64_t word = ring->state;

	while (word >> 32 == id &&
	       !atomic_compare_exchange_weak(
		       &ring->state, &word,
		       (uint32_t)word < RELAY_RUNNING ? 0 : relay_word(id, RELAY_ABANDONED)))
		;
	peer_put(relayed->peer);
	relayed->peer = NULL;
}

/* ---- One access ---- */

static int submit(struct relayed *relayed, const struct dma *dma, const struct access *access,
		  const struct iovec *data, size_t offset)
{
	if (!relay_open(relayed, dma, access, 0))
		return COPY_BUSY;

	int err = relay_push(relayed, access, data, offset);

	if (err)
		relay_abandon(relayed);
	else
		relay_notify(relayed->peer);
	return err;
}

int relay_submit(struct relayed *relayed, const struct dma *dma, const struct access *access,
		 const struct iovec *data, size_t offset)
{
	struct dma at_owner = *dma;
	struct access part = *access;

	access_limit(&part, RELAY_BUFFER);

	int err = likely(!peer_is_sharer(dma->peer)) ? -ENOKEY : foreign_forward(&at_owner, &part);

	if (err)
		return err == -ENOKEY ? submit(relayed, dma, &part, data, offset) : COPY_BUSY;
	err = submit(relayed, &at_owner, &part, data, offset);
	peer_put(at_owner.peer);
	return err;
}

bool relay_is_over(const struct relayed *relayed)
{
	return relay_count_done(relayed) || relay_has_halted(relayed);
}

int relay_collect(struct relayed *relayed, const struct iovec *data, size_t offset)
{
	int n = is_in(relayed, RELAY_HALTED) ? load_relaxed(&relay_ring_of(relayed)->result) :
					       COPY_STALE;

	if (relay_count_done(relayed))
		n = relayed->payload_tail;
	if (n > (int)relayed->payload_tail)
		n = COPY_FAULT;
	if (n > 0) {
		add_relaxed(&relayed->peer->local->entry->moved[METHOD_RELAY], n);
		if (relay_ring_of(relayed)->entries[0].op != ACCESS_WRITE &&
		    !relay_fetch(relayed, (struct relay_receipt){ n, n }, data, offset))
			n = COPY_LOCAL_FAULT;
	}
	relay_abandon(relayed);
	return n;
}
